//===- Call.cpp - Calling a compiled function -----------------------------===//

#include "ABI.h"
#include "CoarseClock.h"
#include "SparseGrad/Runtime/ABIVersion.h"

#include <algorithm>

namespace sgrad::runtime {

void Context::askHostIfDue() {
  // Asking may be slow: Python has to take its interpreter lock.
  constexpr std::chrono::milliseconds kInterval(100);
  if (getCoarseTime() < nextQuestion)
    return;
  if (nextQuestion.count() != 0 && options.isInterrupted())
    fail("the call was interrupted");
  nextQuestion = getCoarseTime() + kInterval;
}

void CostScope::begin() {
  context.device.synchronize();
  allocated = context.device.getMemoryUse().total;
  start = std::chrono::steady_clock::now();
}

void CostScope::end() {
  context.device.synchronize();
  std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  SiteCost &cost = (*context.options.profile)[context.site];
  cost.seconds += elapsed.count();
  cost.allocatedBytes += context.device.getMemoryUse().total - allocated;
  ++cost.kernels;
}

SgradType getType(const Tensor &tensor) {
  if (tensor.rulebook)
    return {SGRAD_RULEBOOK, {}, 0, 0, {}, nullptr};
  Shape shape = tensor.getShape();
  checkRank(shape);
  SgradType type{tensor.layout,
                 tensor.values.getElement(),
                 int32_t(shape.size()),
                 tensor.pattern ? tensor.pattern->getRank() : 0,
                 {},
                 nullptr};
  std::copy(shape.begin(), shape.end(), type.shape);
  return type;
}

static bool isWhole(const Tensor &tensor) {
  const Buffer &values = tensor.values;
  if (tensor.layout == SGRAD_RULEBOOK || tensor.rulebook)
    return tensor.layout == SGRAD_RULEBOOK && tensor.rulebook;
  if (tensor.layout == SGRAD_SCALAR || tensor.layout == SGRAD_DENSE)
    return values && !tensor.pattern;
  return values && tensor.pattern &&
         tensor.pattern->getDeviceKind() == tensor.deviceKind &&
         values.getRank() > 0 &&
         values.getSize(0) == tensor.pattern->getNumEntries();
}

static bool fits(const SgradType &actual, const SgradType &wanted) {
  // COO and CSR share their patterns.
  auto getOrder = [](SgradLayout layout) {
    return layout == SGRAD_COO ? SGRAD_CSR : layout;
  };
  return getOrder(actual.layout) == getOrder(wanted.layout) &&
         actual.element == wanted.element && actual.rank == wanted.rank &&
         actual.sparseRank == wanted.sparseRank &&
         std::equal(actual.shape, actual.shape + actual.rank, wanted.shape,
                    [](int64_t size, int64_t expected) {
                      return expected < 0 || size == expected;
                    });
}

// Generated code has these layouts built in.
static_assert(sizeof(SgradBuffer) == 120 && sizeof(SgradLaunch) == 56 &&
                  sizeof(SgradType) == 120 && sizeof(SgradFunction) == 48 &&
                  SGRAD_ABI_REVISION == 1,
              "a change of these structs needs a new SGRAD_ABI_REVISION");

void checkAbiVersion(const SgradFunction &function) {
  if (function.abiVersion != kAbiVersion)
    fail("'", function.name,
         "' was compiled for another version of the "
         "SparseGrad runtime (ABI version ",
         function.abiVersion, ", not ", kAbiVersion,
         "); recompile it with this runtime's sgrad-compile");
}

static const char *getPlaceName(bool cuda) {
  return cuda ? "a GPU" : "the CPU";
}

void checkTensor(const Tensor &tensor, const SgradType &wanted,
                 const Device &device, const char *role, size_t index,
                 const char *function) {
  if (!isWhole(tensor))
    fail("the values of ", role, " ", index, " do not belong to its pattern");
  if (SgradType type = getType(tensor); !fits(type, wanted))
    fail(role, " ", index, " of '", function, "' is ", formatType(type),
         ", but must be ", formatType(wanted));
  if (tensor.layout == SGRAD_SCALAR)
    return;
  DeviceKind kind = device.getOptions().kind;
  if (bool cuda = kind == DeviceKind::CUDA; tensor.deviceKind != kind)
    fail(role, " ", index, " is on ", getPlaceName(!cuda),
         ", but the call runs on ", getPlaceName(cuda));
  device.checkPlace(tensor.values, tensor.rulebook
                                       ? tensor.rulebook->input.get()
                                       : tensor.pattern.get());
}

static void checkArguments(const SgradFunction &function, const Device &device,
                           const std::vector<Tensor> &arguments) {
  bool cuda = device.getOptions().kind == DeviceKind::CUDA;
  if (cuda != bool(function.cuda))
    fail("'", function.name, "' was compiled for ", getPlaceName(function.cuda),
         ", but is called on ", getPlaceName(cuda));
  if (arguments.size() != size_t(function.numParameters))
    fail("'", function.name, "' takes ", function.numParameters,
         " arguments, but got ", arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index)
    checkTensor(arguments[index], function.types[index], device, "argument",
                index, function.name);
}

static void runChecked(const SgradFunction &function, Context &context) {
  const Device &device = context.device;
  const CallOptions &options = context.options;
  bool asserts =
      options.isSteady || (!options.stamps.empty() && device.isCapturing());
  if (asserts && context.checks)
    context.checks->turnIntoAssertions();
  try {
    function.entry(&context);
  } catch (const std::exception &) {
    // A failed range check comes first, and may be the cause.
    if (!device.isCapturing())
      context.settleChecks();
    throw;
  }
  if (!asserts && !device.getOptions().checksLate && !device.isCapturing())
    context.settleChecks();
}

std::vector<Tensor> call(const SgradFunction &function, Device &device,
                         const std::vector<Tensor> &arguments,
                         const CallOptions &options) {
  Context context(device, arguments, options);
  context.site = function.site;
  try {
    checkAbiVersion(function);
    checkArguments(function, device, arguments);
    runChecked(function, context);
  } catch (const LocatedError &) {
    throw;
  } catch (const std::bad_alloc &) {
    fail(context.site, ": error: out of memory");
  } catch (const std::exception &error) {
    fail(context.site, ": error: ", error.what());
  }
  for (int32_t index = 0; index < function.numResults; ++index)
    context.results[index].layout =
        function.types[function.numParameters + index].layout;
  return std::move(context.results);
}

} // namespace sgrad::runtime
