//===- Module.cpp - sparsegrad._native ------------------------------------===//
//
// Internal. _native.pyi describes the interface.
//
//===----------------------------------------------------------------------===//

#include "Builder.h"
#include "Calls.h"
#include "Inspection.h"
#include "Interpreter.h"
#include "Sampling.h"

#include "SparseGrad/Conversion/GpuKernels.h"
#include "SparseGrad/JIT/Cache.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/JIT/Frameworks.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace sgrad;
using namespace sgrad::python;
using namespace sgrad::runtime;

static std::unique_ptr<Engine> compile(const nb::bytes &source,
                                       const std::string &name, bool cuda,
                                       bool optimize, bool checkFinite,
                                       const Derivative *derivative) {
  CompileOptions options;
  options.device = cuda ? DeviceKind::CUDA : DeviceKind::CPU;
  options.optimize = optimize;
  options.checkFinite = checkFinite;
  if (derivative) {
    options.derivatives = {*derivative};
    options.onlyDerivatives = true;
  }
  if (cuda) {
    nb::object find =
        nb::module_::import_("sparsegrad._nvidia").attr("find_libdevice");
    setPackagedLibdevice(nb::cast<nb::bytes>(find()).c_str());
  }
  llvm::StringRef text(source.c_str(), source.size());
  // Another thread may change the environment once it has the GIL.
  std::string folder = getCacheFolder();
  GilRelease release;
  return orThrow(
      Engine::load(orThrow(compileCached(folder, text, name, options))));
}

static void bindEngine(nb::module_ &module) {
  using Positions = std::vector<int64_t>;
  nb::class_<Derivative>(module, "Derivative")
      .def(nb::init<std::string, Positions, bool, Positions>());

  nb::class_<Engine>(module, "Engine")
      .def_static("compile", compile, nb::arg(), nb::arg(), nb::arg(),
                  nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("names",
                   [](const Engine &engine) {
                     std::vector<std::string> names;
                     for (const SgradFunction *function : engine.getFunctions())
                       names.emplace_back(function->name);
                     return names;
                   })
      .def(
          "lookup",
          [](const Engine &engine, const std::string &name) {
            return Function{&orThrow(engine.lookup(name))};
          },
          nb::keep_alive<0, 1>());
}

static void bindFrameworks(nb::module_ &module) {
  module.def("build_pullback", [](const nb::bytes &source,
                                  const std::string &name,
                                  const Derivative &derivative) {
    llvm::StringRef text(source.c_str(), source.size());
    auto [bytecode, function] = withoutGil(
        [&] { return orThrow(buildPullback(text, name, derivative)); });
    return std::tuple(nb::bytes(bytecode.data(), bytecode.size()), function);
  });
  module.def("infer_result_sizes",
             [](const nb::bytes &source, const std::string &name,
                const std::string &function) {
               llvm::StringRef text(source.c_str(), source.size());
               nb::list results;
               for (const auto &[pattern, values] : withoutGil([&] {
                      return orThrow(inferResultSizes(text, name, function));
                    }))
                 results.append(nb::make_tuple(pattern, values));
               return results;
             });
}

// NOLINTNEXTLINE
NB_MODULE(_native, module) {
  bindCalls(module);
  bindEngine(module);
  bindFrameworks(module);
  bindBuilder(module);
  bindInspection(module);
  bindSampling(module);
}
