//===- Module.cpp - sparsegrad._native ------------------------------------===//
//
// Internal. A dense tensor or a scalar is an array here, and a sparse tensor is
// a pair of a Plan and an array. _native.pyi describes the interface.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Builder.h"
#include "Inspection.h"
#include "Interpreter.h"

#include "SparseGrad/JIT/Cache.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/JIT/Frameworks.h"
#include "SparseGrad/Runtime/Interop.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

using namespace sgrad;
using namespace sgrad::python;
using namespace sgrad::runtime;

namespace {

struct DeviceHandle {
  Ref<Device> device;
};

/// A pattern, and how the entries that it was made from map to it. A result's
/// has no positions.
struct Plan {
  Ref<Device> device;
  Coalesced coalesced;

  int64_t getNumListed() const {
    return coalesced.wasCanonical ? coalesced.pattern->getNumEntries()
                                  : coalesced.positions.getSize(0);
  }
  Tensor getTensor() const {
    return {SGRAD_COO, device->getOptions().kind, coalesced.pattern, {}};
  }
};

/// A saved value that is no array, and that must be handed back as it is.
struct Handle {
  Tensor box;
};

/// A result that is a donated argument's array, in a shape of its own.
struct Reused {
  int64_t argument;
  Shape shape;
};

/// It crosses as a Plan does, in a pair with an array, which is empty.
struct RulebookHandle {
  Ref<const Rulebook> rulebook;
};

struct Function {
  const SgradFunction *function;
};

} // namespace

static Tensor importSparse(const Plan &plan, nb::handle array,
                           SgradLayout layout, Device &device) {
  Buffer values = importArray(array, &device);
  if (!plan.coalesced.wasCanonical)
    return withoutGil(
        [&] { return makeSparse(device, layout, plan.coalesced, values); });
  Tensor tensor = withValues(plan.getTensor(), values);
  tensor.layout = layout;
  return tensor;
}

static Tensor importTensor(nb::handle value, SgradLayout layout,
                           Device &device) {
  if (nb::isinstance<Handle>(value))
    return nb::cast<const Handle &>(value).box;
  if (layout == SGRAD_SCALAR)
    return {layout, DeviceKind::CPU, nullptr, importArray(value, nullptr)};
  if (layout == SGRAD_DENSE)
    return makeDense(device, importArray(value, &device));
  auto pair = nb::cast<nb::tuple>(value);
  if (layout == SGRAD_RULEBOOK)
    return makeRulebook(nb::cast<const RulebookHandle &>(pair[0]).rulebook);
  return importSparse(nb::cast<const Plan &>(pair[0]), pair[1], layout, device);
}

/// Whether `owner` has one holder besides the values of `saved`.
static bool isUnshared(const Object *owner,
                       llvm::MutableArrayRef<Tensor> saved) {
  std::vector<std::pair<Buffer *, SgradBuffer>> released;
  for (Tensor &tensor : saved)
    if (tensor.values.getView().owner == owner)
      released.emplace_back(&tensor.values, tensor.values.getView());
  for (auto &[buffer, view] : released)
    *buffer = Buffer();
  bool unshared = owner->hasOneReference();
  for (auto &[buffer, view] : released)
    *buffer = Buffer(&view);
  return unshared;
}

/// The donated argument whose storage the result `index` takes over, if any.
static const Tensor *findDonor(llvm::ArrayRef<Tensor> arguments,
                               llvm::ArrayRef<Tensor> results, size_t index) {
  for (const Tensor &argument : arguments) {
    auto takesOver = [&](const Tensor &result) {
      return result.layout == SGRAD_DENSE &&
             result.values.getView().owner == argument.values.getView().owner &&
             result.values.getBytes() == argument.values.getBytes();
    };
    if (argument.isDonated && !isAllocated(argument.values) &&
        llvm::find_if(results, takesOver) == &results[index])
      return &argument;
  }
  return nullptr;
}

/// Python may write to its results, so one that shares storage with a constant,
/// a pattern, another result or an argument that is not donated is copied. The
/// tensors from `numResults` on are saved values, which are only read.
static void unshareResults(llvm::ArrayRef<Tensor> arguments,
                           std::vector<Tensor> &tensors, size_t numResults,
                           Device &device) {
  auto saved = llvm::MutableArrayRef(tensors).drop_front(numResults);
  for (size_t i = 0; i < tensors.size(); ++i) {
    Buffer &values = tensors[i].values;
    if (tensors[i].layout == SGRAD_SCALAR || tensors[i].rulebook ||
        findDonor(arguments, tensors, i))
      continue;
    const Object *owner = values.getView().owner;
    if (i >= numResults ? owner != nullptr
                        : isAllocated(values) && isUnshared(owner, saved))
      continue;
    Buffer copy = device.allocate(values.getElement(), values.getShape());
    device.copy(copy.getData(), values.getData(), values.getBytes());
    values = copy;
  }
}

static std::vector<Tensor> callWithoutGil(const SgradFunction &function,
                                          Device &device,
                                          const std::vector<Tensor> &arguments,
                                          size_t numResults) {
  try {
    CostReport report;
    GilRelease release;
    CallOptions options;
    options.profile = report.getProfile();
    options.isInterrupted = [&] { return release.handleSignals(); };
    std::vector<Tensor> results = call(function, device, arguments, options);
    unshareResults(arguments, results, numResults, device);
    return results;
  } catch (const Error &) {
    if (PyErr_Occurred())
      throw nb::python_error();
    throw;
  }
}

static nb::list callFunction(const Function &callee, const DeviceHandle &handle,
                             const nb::list &values, size_t numResults,
                             bool toHost, const std::vector<size_t> &donated) {
  const SgradFunction &function = *callee.function;
  Device &device = *handle.device;
  std::vector<Tensor> arguments(function.numParameters);
  if (values.size() != arguments.size())
    fail("expected ", arguments.size(), " arguments, but got ", values.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = importTensor(values[i], function.types[i].layout, device);
  for (size_t i : donated)
    arguments.at(i) = donate(arguments.at(i));
  std::vector<Tensor> tensors =
      callWithoutGil(function, device, arguments, numResults);

  nb::list results;
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    // A new array would keep the old one alive, and that the one before it.
    if (const Tensor *donor = findDonor(arguments, tensors, index)) {
      results.append(Reused{donor - arguments.data(), tensor.getShape()});
      continue;
    }
    if (tensor.rulebook) {
      results.append(nb::make_tuple(
          RulebookHandle{tensor.rulebook},
          exportArray(device.allocate(SGRAD_I1, {0}), &device, toHost)));
      continue;
    }
    if (!toHost && isBox(tensor.values)) {
      results.append(Handle{tensor});
      continue;
    }
    nb::object array =
        exportArray(tensor.values,
                    tensor.layout == SGRAD_SCALAR ? nullptr : &device, toHost);
    if (tensor.pattern)
      array = nb::make_tuple(Plan{&device, {tensor.pattern, {}, true}}, array);
    results.append(array);
  }
  return results;
}

static auto describeTypes(const SgradType *types, int count) {
  static constexpr const char *kLayouts[] = {"scalar", "dense", "coo",
                                             "csr",    "csc",   "rulebook"};
  std::vector<std::tuple<const char *, const char *, std::string,
                         std::optional<std::string>>>
      described;
  for (const SgradType &type : llvm::ArrayRef(types, count))
    described.emplace_back(kLayouts[type.layout], getElementName(type.element),
                           formatType(type),
                           type.name ? std::optional(type.name) : std::nullopt);
  return described;
}

static Plan planCoordinates(const DeviceHandle &on, const Shape &shape,
                            nb::handle array) {
  Buffer indices = importArray(array, on.device.get());
  if (shape.empty())
    fail("a pattern needs a sparse dimension");
  GilRelease release;
  return {on.device, on.device->fromCoordinates(indices, shape)};
}

static Plan planOffsets(const DeviceHandle &on, const Shape &shape,
                        nb::handle outer, nb::handle inner) {
  Buffer offsets = importArray(outer, on.device.get());
  Buffer columns = importArray(inner, on.device.get());
  GilRelease release;
  return {on.device, coalesceRows(*on.device, shape, offsets, columns)};
}

static nb::object readAt(const Plan &plan, const Plan &source,
                         nb::handle array) {
  Device &device = *plan.device;
  const Pattern &pattern = *plan.coalesced.pattern;
  Tensor from = importSparse(source, array, SGRAD_COO, device);
  if (from.pattern->getShape() != pattern.getShape())
    fail("the cotangent has other sparse dimensions than its result");
  Buffer values = withoutGil(
      [&] { return device.align(from.values, *from.pattern, pattern); });
  return exportArray(values, &device, /*toHost=*/false);
}

static void bindPlan(nb::module_ &module) {
  auto exporter = [](Buffer (*get)(const Tensor &, Device &)) {
    return [get](const Plan &plan, bool toHost) {
      Buffer array =
          withoutGil([&] { return get(plan.getTensor(), *plan.device); });
      return exportArray(array, plan.device.get(), toHost);
    };
  };
  nb::class_<Plan>(module, "Plan")
      .def_static("from_coordinates", planCoordinates)
      .def_static("from_offsets", planOffsets)
      .def_prop_ro(
          "shape",
          [](const Plan &plan) { return plan.coalesced.pattern->getShape(); })
      .def_prop_ro("is_canonical",
                   [](const Plan &plan) { return plan.coalesced.wasCanonical; })
      .def_prop_ro("num_listed", &Plan::getNumListed)
      .def_prop_ro("num_stored",
                   [](const Plan &plan) {
                     return plan.coalesced.pattern->getNumEntries();
                   })
      .def("merged",
           [](const Plan &plan) {
             return Plan{plan.device, {plan.coalesced.pattern, {}, true}};
           })
      .def("indices", exporter(getIndices))
      .def("offsets", exporter(getOffsets))
      .def("read", readAt)
      .def("positions", [](const Plan &plan, bool toHost) {
        if (!plan.coalesced.positions)
          fail("a result's entries are in storage order already");
        return exportArray(plan.coalesced.positions, plan.device.get(), toHost);
      });
}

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
  llvm::StringRef text(source.c_str(), source.size());
  // Another thread may change the environment once it has the GIL.
  std::string folder = getCacheFolder();
  GilRelease release;
  return orThrow(
      Engine::load(orThrow(compileCached(folder, text, name, options))));
}

static void bindEngine(nb::module_ &module) {
  nb::class_<Function>(module, "Function")
      .def_prop_ro("parameters",
                   [](const Function &self) {
                     return describeTypes(self.function->types,
                                          self.function->numParameters);
                   })
      .def_prop_ro("results",
                   [](const Function &self) {
                     return describeTypes(self.function->types +
                                              self.function->numParameters,
                                          self.function->numResults);
                   })
      .def("call", callFunction);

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
  nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  // Daemon threads and cached modules may hold objects until the very end.
  nb::set_leak_warnings(false);
  stopThreadsAtExit();

  nb::class_<DeviceHandle>(module, "Device")
      .def(nb::new_([](bool cuda, int threads, int64_t limit, intptr_t stream) {
        return DeviceHandle{
            Device::open({cuda ? DeviceKind::CUDA : DeviceKind::CPU, threads,
                          limit, reinterpret_cast<void *>(stream)})};
      }))
      .def_prop_ro("peak_bytes", [](const DeviceHandle &self) {
        return self.device->getMemoryUse().peak;
      });
  nb::class_<Handle>(module, "Handle").doc() = "An opaque saved value";
  nb::class_<Reused>(module, "Reused")
      .def_ro("argument", &Reused::argument)
      .def_ro("shape", &Reused::shape);
  nb::class_<RulebookHandle>(module, "Rulebook").doc() =
      "The pairs of sites that a sparse convolution or pool joins. One call\n"
      "gives it, and any other on the same kind of device can take it.";
  bindPlan(module);
  bindEngine(module);
  bindFrameworks(module);
  bindBuilder(module);
  bindInspection(module);
}
