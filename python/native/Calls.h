//===- Calls.h - Devices, patterns and calls for Python ---------*- C++ -*-===//
//
// This half of the module needs the runtime alone, so that it can be built
// where there is no LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_PYTHON_CALLS_H
#define SPARSEGRAD_PYTHON_CALLS_H

#include "SparseGrad/Runtime/Device.h"

#include <nanobind/nanobind.h>

namespace sgrad::python {

struct DeviceHandle {
  runtime::Ref<runtime::Device> device;
  /// See `CallOptions::keeper`.
  runtime::Ref<runtime::Device> keeper = nullptr;
};

struct Function {
  const SgradFunction *function;
};

void bindCalls(nanobind::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_CALLS_H
