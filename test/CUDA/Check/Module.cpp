//===- Module.cpp - The Python module, without the compiler ---------------===//

#include "Calls.h"

// NOLINTNEXTLINE
NB_MODULE(_calls, module) {
  sgrad::python::bindCalls(module);
  module.def("function_at", [](uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return sgrad::python::Function{reinterpret_cast<SgradFunction *>(address)};
  });
}
