//===- Memory.cpp - The calls for buffers and entry points ----------------===//

#include "Generated/HostCalls.h"

namespace sgrad::runtime {

static SgradBuffer describeScalar(SgradElement element) {
  return {nullptr, nullptr, element, SGRAD_SCALAR_RANK, {}};
}

static SgradBuffer describeHandle(const Object *handle) {
  return {
      const_cast<Object *>(handle), nullptr, SGRAD_I64, SGRAD_HANDLE_RANK, {}};
}

Buffer host::allocate(Context &context, const AllocateArgs &args) {
  Buffer buffer =
      context.device.allocate(args.resultElement, args.sizes.toShape());
  if (Profile *profile = context.options.profile)
    (*profile)[context.site].allocatedBytes += buffer.getBytes();
  return buffer;
}

// Always a copy, so that a result can outlive the code that it came from.
Buffer host::constant(Context &context, const ConstantArgs &args) {
  Buffer buffer =
      context.device.allocate(args.resultElement, args.sizes.toShape());
  context.device.copyFromHost(buffer.getData(), args.value, buffer.getBytes());
  return buffer;
}

SgradBuffer host::load(Context &context, const LoadArgs &args) {
  SgradBuffer value = describeScalar(args.cell.getElement());
  context.device.copyToHost(value.shape, args.cell.getData(),
                            args.cell.getBytes());
  // The copy has waited for the checks before it.
  if (context.checks)
    context.checks->report(/*waits=*/false);
  return value;
}

void host::store(Context &context, const StoreArgs &args) {
  context.device.copyFromHost(args.cell.getData(), args.value.shape,
                              args.cell.getBytes());
}

static bool overlap(const Buffer &lhs, const Buffer &rhs) {
  auto left = uintptr_t(lhs.getData()), right = uintptr_t(rhs.getData());
  return left < right + rhs.getBytes() && right < left + lhs.getBytes();
}

/// The values of `argument` if the code may overwrite them, or else a copy that
/// lasts for the call.
static Buffer claim(Context &context, const Tensor &argument) {
  const Buffer &values = argument.values;
  if (argument.isDonated &&
      std::none_of(context.arguments.begin(), context.arguments.end(),
                   [&](const Tensor &other) {
                     return &other != &argument &&
                            overlap(values, other.values);
                   }))
    return values;
  CostScope cost(context);
  Buffer copy = context.device.allocate(values.getElement(), values.getShape());
  context.device.copy(copy.getData(), values.getData(), values.getBytes());
  context.retain(copy.getView().owner);
  return copy;
}

// In these two, a sparse tensor is its pattern and then its values.

std::vector<SgradBuffer> host::arguments(Context &context,
                                         const ArgumentsArgs &args) {
  std::vector<SgradBuffer> descriptors;
  descriptors.reserve(2 * context.arguments.size());
  for (const Tensor &argument : context.arguments) {
    const Buffer &values = argument.values;
    if (argument.pattern)
      descriptors.push_back(describeHandle(argument.pattern.get()));
    if (argument.rulebook) {
      descriptors.push_back(describeHandle(argument.rulebook.get()));
    } else if (std::count(args.writable.begin(), args.writable.end(),
                          descriptors.size())) {
      descriptors.push_back(claim(context, argument).getView());
    } else if (argument.isDonated) {
      fail("argument ", &argument - context.arguments.data(),
           " is donated, but its parameter lacks the attribute 'sgrad.donate'");
    } else if (argument.layout == SGRAD_SCALAR) {
      descriptors.push_back(describeScalar(values.getElement()));
      std::memcpy(descriptors.back().shape, values.getData(),
                  values.getBytes());
    } else {
      descriptors.push_back(values.getView());
    }
  }
  return descriptors;
}

void host::results(Context &context, const ResultsArgs &args) {
  for (int64_t index = 0; index < args.values.size(); ++index) {
    const SgradBuffer &first = args.values[index];
    if (first.rank == SGRAD_SCALAR_RANK) {
      context.results.push_back(makeScalar(first.element, first.shape));
      continue;
    }
    if (const auto *rulebook = dynamic_cast<const Rulebook *>(first.owner)) {
      context.results.push_back(makeRulebook(rulebook));
      continue;
    }
    Tensor &result = context.results.emplace_back();
    result.deviceKind = context.device.getOptions().kind;
    if (first.rank == SGRAD_HANDLE_RANK)
      result.pattern = readHandle<Pattern>(args.values[index++]);
    result.values = Buffer(&args.values[index]);
  }
}

} // namespace sgrad::runtime
