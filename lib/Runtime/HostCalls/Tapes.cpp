//===- Tapes.cpp - The calls that save a loop's values --------------------===//

#include "Generated/HostCalls.h"

namespace sgrad::runtime {

Tape::~Tape() {
  // In a loop, since recursion would overflow the stack on a long tape.
  while (rest && rest->hasOneReference())
    rest = Ref<Tape>(rest->rest);
}

Ref<Tape> host::emptyTape(Context &, const EmptyTapeArgs &) { return {}; }

Ref<Tape> host::push(Context &context, const PushArgs &args) {
  Device &device = context.device;
  auto tape = makeRef<Tape>();
  tape->rest = args.tape;
  if (args.tape)
    tape->length += args.tape->length;
  // Counted, or a long loop over scalars would outgrow the memory limit unseen.
  tape->descriptors =
      device.allocateOnHost(args.values.size() * sizeof(SgradBuffer));
  for (int64_t index = 0; index < args.values.size(); ++index) {
    SgradBuffer saved = args.values[index];
    Buffer copy;
    if (saved.rank == SGRAD_SCALAR_RANK) {
      saved.owner = nullptr;
    } else if (saved.rank != SGRAD_HANDLE_RANK) {
      // The next iteration may overwrite the buffer in place.
      copy = device.allocate(saved.element, Buffer(&saved).getShape());
      device.copy(copy.getData(), saved.data, copy.getBytes());
      saved = copy.getView();
    }
    tape->descriptors.getData<SgradBuffer>()[index] = saved;
    tape->owners.emplace_back(saved.owner);
  }
  return tape;
}

PopResults host::pop(Context &, const PopArgs &args) {
  if (!args.tape)
    fail("a tape is empty");
  const auto *saved = args.tape->descriptors.getData<SgradBuffer>();
  return {args.tape->rest, {saved, saved + args.tape->owners.size()}};
}

int64_t host::tapeLength(Context &, const TapeLengthArgs &args) {
  return args.tape ? args.tape->length : 0;
}

} // namespace sgrad::runtime
