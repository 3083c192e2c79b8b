//===- Boxes.cpp - Tapes that cross entry points --------------------------===//
//
// A box is a tensor of one element whose storage owns a tape. It is recognised
// by its address, which survives a trip through DLPack.
//
//===----------------------------------------------------------------------===//

#include "Generated/HostCalls.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include <mutex>

namespace sgrad::runtime {
namespace {

/// The tape of each box that is alive, by the address of its element.
using Boxes = std::unordered_map<const void *, Tape *>;

void withBoxes(const std::function<void(Boxes &)> &fn) {
  // Never destroyed, since a host may free its tensors at any point of its
  // exit.
  static auto &mutex = *new std::mutex;
  static auto &boxes = *new Boxes;
  ForkGuard guard;
  std::lock_guard<std::mutex> lock(mutex);
  fn(boxes);
}

struct Box : Object {
  ~Box() override {
    withBoxes([&](Boxes &boxes) { boxes.erase(cell.getData()); });
  }

  Buffer cell;
  Ref<Tape> tape;
};

} // namespace

bool isBox(const Buffer &buffer) {
  return dynamic_cast<const Box *>(buffer.getView().owner);
}

Buffer host::box(Context &context, const BoxArgs &args) {
  auto box = makeRef<Box>();
  box->cell = context.device.allocate(SGRAD_I1, {1});
  box->tape = args.tape;
  const bool content = true;
  context.device.copyFromHost(box->cell.getData(), &content, sizeof(content));
  withBoxes([&](Boxes &boxes) { boxes[box->cell.getData()] = args.tape; });
  return {box, box->cell.getData(), SGRAD_I1, {1}};
}

Ref<Tape> host::unbox(Context &, const UnboxArgs &args) {
  Ref<Tape> tape;
  withBoxes([&](Boxes &boxes) {
    if (auto found = boxes.find(args.box.getData()); found != boxes.end())
      tape = found->second;
  });
  if (!tape)
    fail("the last saved value is not what the forward function gave; pass it "
         "on without copying it");
  return tape;
}

} // namespace sgrad::runtime
