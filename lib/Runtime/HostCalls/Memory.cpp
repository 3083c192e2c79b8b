//===- Memory.cpp - The calls for buffers ---------------------------------===//

#include "Generated/HostCalls.h"

namespace sgrad::runtime {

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
  SgradBuffer value{
      nullptr, nullptr, args.cell.getElement(), SGRAD_SCALAR_RANK, {}};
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

} // namespace sgrad::runtime
