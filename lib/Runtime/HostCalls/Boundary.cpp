//===- Boundary.cpp - Tensors that pass between the code and its host -----===//
//
// To generated code, a sparse tensor is its pattern and then its values.
//
//===----------------------------------------------------------------------===//

#include "Generated/HostCalls.h"

namespace sgrad::runtime {

static SgradBuffer describeHandle(const Object *handle) {
  return {
      const_cast<Object *>(handle), nullptr, SGRAD_I64, SGRAD_HANDLE_RANK, {}};
}

static void describe(const Tensor &tensor,
                     std::vector<SgradBuffer> &descriptors) {
  const Buffer &values = tensor.values;
  if (tensor.pattern)
    descriptors.push_back(describeHandle(tensor.pattern.get()));
  if (tensor.rulebook) {
    descriptors.push_back(describeHandle(tensor.rulebook.get()));
  } else if (tensor.layout == SGRAD_SCALAR) {
    descriptors.push_back(
        {nullptr, nullptr, values.getElement(), SGRAD_SCALAR_RANK, {}});
    std::memcpy(descriptors.back().shape, values.getData(), values.getBytes());
  } else {
    descriptors.push_back(values.getView());
  }
}

/// A sparse one still lacks its layout.
static std::vector<Tensor> toTensors(const Device &device, Descriptors values) {
  std::vector<Tensor> tensors;
  for (int64_t index = 0; index < values.size(); ++index) {
    const SgradBuffer &first = values[index];
    if (first.rank == SGRAD_SCALAR_RANK) {
      tensors.push_back(makeScalar(first.element, first.shape));
      continue;
    }
    if (const auto *rulebook = dynamic_cast<const Rulebook *>(first.owner)) {
      tensors.push_back(makeRulebook(rulebook));
      continue;
    }
    Tensor &tensor = tensors.emplace_back();
    tensor.deviceKind = device.getOptions().kind;
    if (first.rank == SGRAD_HANDLE_RANK)
      tensor.pattern = readHandle<Pattern>(values[index++]);
    tensor.values = Buffer(&values[index]);
  }
  return tensors;
}

static Buffer duplicate(Device &device, const Buffer &values) {
  Buffer copy = device.allocate(values.getElement(), values.getShape());
  device.copy(copy.getData(), values.getData(), values.getBytes());
  return copy;
}

//===----------------------------------------------------------------------===//
// Entry points
//===----------------------------------------------------------------------===//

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
  Buffer copy = duplicate(context.device, values);
  context.retain(copy.getView().owner);
  return copy;
}

std::vector<SgradBuffer> host::arguments(Context &context,
                                         const ArgumentsArgs &args) {
  std::vector<SgradBuffer> descriptors;
  descriptors.reserve(2 * context.arguments.size());
  for (const Tensor &argument : context.arguments) {
    describe(argument, descriptors);
    if (argument.rulebook)
      continue;
    if (std::count(args.writable.begin(), args.writable.end(),
                   descriptors.size() - 1))
      descriptors.back() = claim(context, argument).getView();
    else if (argument.isDonated)
      fail("argument ", &argument - context.arguments.data(),
           " is donated, but its parameter lacks the attribute 'sgrad.donate'");
  }
  return descriptors;
}

void host::results(Context &context, const ResultsArgs &args) {
  context.results = toTensors(context.device, args.values);
}

//===----------------------------------------------------------------------===//
// External functions
//===----------------------------------------------------------------------===//

static std::vector<SgradType> decodeTypes(const Shape &list) {
  std::vector<SgradType> types;
  for (auto next = list.begin(); next != list.end();) {
    SgradType &type = types.emplace_back();
    type.layout = SgradLayout(*next++);
    type.element = SgradElement(*next++);
    type.rank = int32_t(*next++);
    type.sparseRank = int32_t(*next++);
    std::copy_n(next, type.rank, type.shape);
    next += type.rank;
  }
  return types;
}

static std::vector<Tensor> callHost(Context &context, const char *name,
                                    const ExternalCall &call) {
  auto found = context.options.externals.find(name);
  if (found == context.options.externals.end() || !found->second)
    fail("'", name, "' has no body, and the host has not registered it");
  if (context.device.isCapturing())
    fail("a CUDA graph cannot hold a call of the external function '", name,
         "'");
  context.settleChecks();
  context.device.synchronize();
  try {
    return found->second(call);
  } catch (const std::exception &error) {
    fail("'", name, "' failed: ", error.what());
  }
}

std::vector<SgradBuffer> host::external(Context &context,
                                        const ExternalArgs &args) {
  Device &device = context.device;
  ExternalCall call{device, toTensors(device, args.inputs),
                    decodeTypes(args.takes), decodeTypes(args.gives)};
  for (size_t index = 0; index < call.arguments.size(); ++index)
    call.arguments[index].layout = call.parameterTypes[index].layout;
  std::vector<Tensor> results = callHost(context, args.callee, call);
  if (results.size() != call.resultTypes.size())
    fail("'", args.callee, "' gave ", results.size(),
         " results, but must give ", call.resultTypes.size());

  std::vector<SgradBuffer> descriptors;
  for (size_t index = 0; index < results.size(); ++index) {
    Tensor result = results[index];
    checkTensor(result, call.resultTypes[index], device, "result", index,
                args.callee);
    // The host may reuse its storage, and the code may overwrite its own.
    if (result.layout != SGRAD_SCALAR && !result.rulebook)
      result.values = duplicate(device, result.values);
    size_t first = descriptors.size();
    describe(result, descriptors);
    for (size_t part = first; part < descriptors.size(); ++part)
      context.adopt(descriptors[part].owner);
  }
  // The copies still read what the host gave.
  device.synchronize();
  return descriptors;
}

} // namespace sgrad::runtime
