//===- Tapes.cpp - The calls that save a loop's values --------------------===//

#include "Generated/HostCalls.h"

namespace sgrad::runtime {

Tape::~Tape() {
  // In a loop, since recursion would overflow the stack on a long tape.
  while (rest && rest->hasOneReference())
    rest = Ref<Tape>(rest->rest);
}

Ref<Tape> host::emptyTape(Context &, const EmptyTapeArgs &) { return {}; }

Ref<Tape> record(Device &device, Descriptors values,
                 const std::function<bool(const SgradBuffer &)> &needsCopy) {
  auto tape = makeRef<Tape>();
  // Counted, or a long loop over scalars would outgrow the memory limit unseen.
  tape->descriptors =
      device.allocateOnHost(values.size() * sizeof(SgradBuffer));
  for (int64_t index = 0; index < values.size(); ++index) {
    SgradBuffer saved = values[index];
    Buffer copy;
    if (saved.rank == SGRAD_SCALAR_RANK) {
      saved.owner = nullptr;
    } else if (saved.rank != SGRAD_HANDLE_RANK && needsCopy(saved)) {
      copy = device.allocate(saved.element, Buffer(&saved).getShape());
      device.copy(copy.getData(), saved.data, copy.getBytes());
      saved = copy.getView();
    }
    tape->descriptors.getData<SgradBuffer>()[index] = saved;
    tape->owners.emplace_back(saved.owner);
  }
  return tape;
}

Ref<Tape> host::push(Context &context, const PushArgs &args) {
  // The next iteration may overwrite any buffer in place.
  Ref<Tape> tape = record(context.device, args.values,
                          [](const SgradBuffer &) { return true; });
  tape->rest = args.tape;
  if (args.tape)
    tape->length += args.tape->length;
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
