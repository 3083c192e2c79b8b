//===- Calls.cpp - Devices, patterns and calls for Python -----------------===//
//
// A dense tensor or a scalar is an array here, and a sparse tensor is a pair of
// a Plan and an array.
//
//===----------------------------------------------------------------------===//

#include "Calls.h"
#include "Arrays.h"
#include "Interpreter.h"
#include "TorchAllocator.h"

#include "SparseGrad/Runtime/Call.h"
#include "SparseGrad/Runtime/Interop.h"
#include "SparseGrad/Runtime/Seeds.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace sgrad::python {

using namespace runtime;
using Tensors = std::vector<Tensor>;

namespace {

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

struct AllocatorHandle {
  Ref<const Allocator> allocator;
};

/// Borrowed from the caller of `record_costs`, or null.
nb::handle costs;

/// `sparsegrad.Error`, which the module keeps alive.
nb::handle errorType;

/// Hands the costs of one call to `costs`. It is made and destroyed with the
/// GIL held.
class CostReport {
public:
  CostReport() : sink(nb::borrow(costs)) {}
  CostReport(const CostReport &) = delete;
  CostReport &operator=(const CostReport &) = delete;
  ~CostReport() {
    for (const auto &[site, cost] : profile)
      nb::borrow<nb::list>(sink).append(nb::make_tuple(
          site, cost.seconds, cost.allocatedBytes, cost.kernels));
  }

  Profile *getProfile() { return sink ? &profile : nullptr; }

private:
  nb::object sink;
  Profile profile;
};

} // namespace

static Tensor importSparse(const Plan &plan, const Buffer &values,
                           SgradLayout layout, Device &device) {
  device.checkPlace(values, plan.coalesced.pattern.get());
  if (!plan.coalesced.wasCanonical)
    return withoutGil(
        [&] { return makeSparse(device, layout, plan.coalesced, values); });
  Tensor tensor = withValues(plan.getTensor(), values);
  tensor.layout = layout;
  return tensor;
}

static Tensor importTensor(nb::handle value, const SgradType &type,
                           Device &device) {
  SgradLayout layout = type.layout;
  bool wantsBFloat16 = type.element == SGRAD_BF16;
  if (nb::isinstance<Handle>(value))
    return nb::cast<const Handle &>(value).box;
  if (layout == SGRAD_SCALAR)
    return {layout, DeviceKind::CPU, nullptr,
            importArray(value, nullptr, wantsBFloat16)};
  if (layout == SGRAD_DENSE)
    return makeDense(device, importArray(value, &device, wantsBFloat16));
  auto pair = nb::cast<nb::tuple>(value);
  if (layout == SGRAD_RULEBOOK)
    return makeRulebook(nb::cast<const RulebookHandle &>(pair[0]).rulebook);
  return importSparse(nb::cast<const Plan &>(pair[0]),
                      importArray(pair[1], &device, wantsBFloat16), layout,
                      device);
}

/// Whether `owner` has one holder besides the `tensors` from `firstSaved` on.
static bool isUnshared(const Object *owner, Tensors &tensors,
                       size_t firstSaved) {
  std::vector<std::pair<Buffer *, SgradBuffer>> released;
  for (size_t i = firstSaved; i < tensors.size(); ++i)
    if (Buffer &values = tensors[i].values; values.getView().owner == owner)
      released.emplace_back(&values, values.getView());
  for (auto &[buffer, view] : released)
    *buffer = Buffer();
  bool unshared = owner->hasOneReference();
  for (auto &[buffer, view] : released)
    *buffer = Buffer(&view);
  return unshared;
}

/// The donated argument whose storage the result `index` takes over, if any.
static const Tensor *findDonor(const Tensors &arguments, const Tensors &results,
                               size_t index) {
  for (const Tensor &argument : arguments) {
    auto takesOver = [&](const Tensor &result) {
      return result.layout == SGRAD_DENSE &&
             result.values.getView().owner == argument.values.getView().owner &&
             result.values.getBytes() == argument.values.getBytes();
    };
    if (argument.isDonated && !isAllocated(argument.values) &&
        std::find_if(results.begin(), results.end(), takesOver) ==
            results.begin() + index)
      return &argument;
  }
  return nullptr;
}

/// Python may write to its results, so one that shares storage with a constant,
/// a pattern, another result or an argument that is not donated is copied. The
/// tensors from `numResults` on are saved values, which are only read.
static void unshareResults(const Tensors &arguments,
                           std::vector<Tensor> &tensors, size_t numResults,
                           Device &device) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    Buffer &values = tensors[i].values;
    if (tensors[i].layout == SGRAD_SCALAR || tensors[i].rulebook ||
        findDonor(arguments, tensors, i))
      continue;
    const Object *owner = values.getView().owner;
    if (i >= numResults
            ? owner != nullptr
            : isAllocated(values) && isUnshared(owner, tensors, numResults))
      continue;
    Buffer copy = device.allocate(values.getElement(), values.getShape());
    device.copy(copy.getData(), values.getData(), values.getBytes());
    values = copy;
  }
}

static nb::object exportTensor(const Tensor &tensor, Device &device,
                               bool toHost) {
  if (tensor.rulebook)
    return nb::make_tuple(
        RulebookHandle{tensor.rulebook},
        exportArray(device.allocate(SGRAD_I1, {0}), &device, toHost));
  if (!toHost && isBox(tensor.values))
    return nb::cast(Handle{tensor});
  nb::object array = exportArray(
      tensor.values, tensor.layout == SGRAD_SCALAR ? nullptr : &device, toHost);
  if (!tensor.pattern)
    return array;
  return nb::make_tuple(Plan{&device, {tensor.pattern, {}, true}}, array);
}

static auto describeTypes(const SgradType *types, int count) {
  static constexpr const char *kLayouts[] = {"scalar", "dense", "coo",
                                             "csr",    "csc",   "rulebook"};
  std::vector<std::tuple<const char *, const char *, std::string,
                         std::optional<std::string>>>
      described;
  for (const SgradType *type = types; type != types + count; ++type)
    described.emplace_back(kLayouts[type->layout],
                           getElementName(type->element), formatType(*type),
                           type->name ? std::optional(type->name)
                                      : std::nullopt);
  return described;
}

/// Leaves an exception of `function` in `cause`, and fails with its text.
static Tensors callExternal(nb::handle function, const ExternalCall &call,
                            std::optional<nb::python_error> &cause) {
  auto describe = [](const std::vector<SgradType> &types) {
    return describeTypes(types.data(), int(types.size()));
  };
  try {
    nb::list arguments;
    for (const Tensor &argument : call.arguments)
      arguments.append(exportTensor(argument, call.device, /*toHost=*/true));
    Tensors results;
    for (nb::handle result :
         function(arguments, describe(call.parameterTypes),
                  describe(call.resultTypes), call.device.getOptions().ordinal))
      results.push_back(importTensor(
          result, call.resultTypes.at(results.size()), call.device));
    return results;
  } catch (nb::python_error &error) {
    cause.emplace(std::move(error));
  }
  fail(nb::str(cause->type().attr("__name__")).c_str(), ": ",
       nb::str(cause->value()).c_str());
}

static Tensors callWithoutGil(const SgradFunction &function, Device &device,
                              const Tensors &arguments, size_t numResults,
                              CallOptions options, const nb::dict &externals) {
  std::optional<nb::python_error> cause;
  GilRelease *released = nullptr;
  for (auto [name, external] : externals)
    options.externals[nb::cast<std::string>(name)] =
        [&, external = external](const ExternalCall &call) {
          return released->withGil(
              [&] { return callExternal(external, call, cause); });
        };
  try {
    CostReport report;
    GilRelease release;
    released = &release;
    options.profile = report.getProfile();
    options.isInterrupted = [&] { return release.handleSignals(); };
    Tensors results = call(function, device, arguments, options);
    unshareResults(arguments, results, numResults, device);
    return results;
  } catch (const Error &error) {
    if (cause && cause->matches(PyExc_Exception))
      nb::raise_from(*cause, errorType, "%s", error.what());
    // Ctrl-C and `sys.exit` are no failures of the function.
    if (cause)
      cause->restore();
    if (PyErr_Occurred())
      throw nb::python_error();
    throw;
  }
}

static nb::list callFunction(const Function &callee,
                             nb::pointer_and_handle<DeviceHandle> on,
                             const nb::list &values, size_t numResults,
                             bool toHost, const std::vector<size_t> &donated,
                             std::vector<int64_t> stamps, bool isSteady) {
  const SgradFunction &function = *callee.function;
  Device &device = *on.p->device;
  std::vector<Tensor> arguments(function.numParameters);
  if (values.size() != arguments.size())
    fail("expected ", arguments.size(), " arguments, but got ", values.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = importTensor(values[i], function.types[i], device);
  for (size_t i : donated)
    arguments.at(i) = donate(arguments.at(i));
  CallOptions options;
  options.keeper = on.p->keeper.get();
  options.stamps = std::move(stamps);
  options.isSteady = isSteady;
  Tensors tensors = callWithoutGil(function, device, arguments, numResults,
                                   std::move(options), on.h.attr("externals"));

  nb::list results;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Tensor &tensor = tensors[index];
    // A new array would keep the old one alive, and that the one before it.
    if (const Tensor *donor = findDonor(arguments, tensors, index))
      results.append(Reused{donor - arguments.data(), tensor.getShape()});
    else
      results.append(exportTensor(tensor, device, toHost));
  }
  return results;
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
  Tensor from =
      importSparse(source, importArray(array, &device), SGRAD_COO, device);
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
      .def_prop_ro(
          "gpu",
          [](const Plan &plan) { return plan.device->getOptions().ordinal; })
      .def("on",
           [](const Plan &plan, const DeviceHandle &handle) {
             return Plan{handle.device, plan.coalesced};
           })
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

static void bindDevice(nb::module_ &module) {
  nb::class_<AllocatorHandle>(module, "TorchAllocator")
      .def(nb::new_([](const std::string &library, const std::string &type) {
        return AllocatorHandle{makeRef<TorchAllocator>(library, type)};
      }));
  // As an attribute, `externals` is visible to the garbage collector.
  nb::class_<DeviceHandle>(module, "Device", nb::dynamic_attr())
      .def(nb::new_([](bool cuda, int threads, int64_t limit, intptr_t stream,
                       int ordinal, bool tf32, bool late,
                       std::optional<AllocatorHandle> source) {
             if (cuda)
               nb::module_::import_("sparsegrad._nvidia").attr("load_cublas")();
             return DeviceHandle{Device::open(
                 {cuda ? DeviceKind::CUDA : DeviceKind::CPU, threads, limit,
                  reinterpret_cast<void *>(stream), ordinal, tf32, late,
                  source ? source->allocator : nullptr})};
           }),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none())
      .def_prop_ro("gpu",
                   [](const DeviceHandle &self) {
                     return self.device->getOptions().ordinal;
                   })
      .def_prop_ro("peak_bytes",
                   [](const DeviceHandle &self) {
                     return self.device->getMemoryUse().peak;
                   })
      .def("keep_work_on",
           [](DeviceHandle &self, const DeviceHandle &other) {
             self.keeper = other.device;
           })
      .def("make_seed_placeholder",
           [](const DeviceHandle &self, nb::handle array) {
             Buffer word = importArray(array, self.device.get());
             GilRelease release;
             return makeSeedPlaceholder(*self.device, word);
           })
      .def("synchronize",
           [](const DeviceHandle &self) {
             GilRelease release;
             self.device->synchronize();
           })
      .attr("externals") = nb::dict();
}

void bindCalls(nb::module_ &module) {
  errorType = nb::exception<Error>(module, "Error", PyExc_RuntimeError);
  // Daemon threads and cached modules may hold objects until the very end.
  nb::set_leak_warnings(false);
  stopThreadsAtExit();

  bindDevice(module);
  bindArrays(module);
  nb::class_<Handle>(module, "Handle").doc() = "An opaque saved value";
  nb::class_<Reused>(module, "Reused")
      .def_ro("argument", &Reused::argument)
      .def_ro("shape", &Reused::shape);
  nb::class_<RulebookHandle>(module, "Rulebook").doc() =
      "The pairs of sites that a sparse convolution or pool joins. One call\n"
      "gives it, and any other on the same kind of device can take it.";
  bindPlan(module);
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
      .def("call", callFunction, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg("stamps") = nb::tuple(),
           nb::arg("is_steady") = false);

  module.def(
      "record_costs",
      [](nb::handle sink) {
        costs = nb::isinstance<nb::list>(sink) ? sink : nb::handle();
      },
      nb::arg().none());
}

} // namespace sgrad::python
