//===- MemoryCalls.cpp - The calls for buffers, tapes and entry points ----===//

#include "ABI.h"

using namespace sgrad::runtime;

namespace {
/// One iteration of a tape. The empty tape is a null pointer.
struct TapeNode : Object {
  ~TapeNode() override {
    // In a loop, since recursion would overflow the stack on a long tape.
    while (rest && rest->hasOneReference())
      rest = Ref<TapeNode>(rest->rest);
  }

  Ref<TapeNode> rest;
  int64_t length = 1;
  /// An `SgradBuffer` for each of `owners`.
  Buffer boxes;
  std::vector<Ref<Object>> owners;
};

struct HostStorage : Object {
  std::vector<SgradBuffer> boxes;
};
} // namespace

/// On the CPU they count towards the memory limit, or a long loop over scalars
/// would outgrow it unseen.
static Buffer allocateBoxes(Device &device, int64_t count) {
  Shape shape{count, sizeof(SgradBuffer)};
  if (device.getOptions().kind == DeviceKind::CPU)
    return device.allocate(SGRAD_I8, shape);
  auto storage = makeRef<HostStorage>();
  storage->boxes.resize(count);
  return {storage, storage->boxes.data(), SGRAD_I8, shape};
}

static TapeNode *getTape(const Frame &f) {
  return static_cast<TapeNode *>(f.getBox(0).owner);
}

extern "C" {

void sgrad_rt_retain(Context *context, const Object *object) {
  context->retain(object);
}

void sgrad_rt_release(Context *context, const Object *object) {
  context->release(object);
}

void sgrad_rt_allocate(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  Buffer buffer = f.device.allocate(f.getResultElement(), f.getSizes(0));
  if (Profile *profile = context->options.profile)
    (*profile)[context->site].allocatedBytes += buffer.getBytes();
  f.yield(buffer);
}

// Always a copy, so that a result can outlive the code that it came from.
void sgrad_rt_constant(SGRAD_CALL, const void *value) {
  KernelFrame f(SGRAD_FRAME);
  Buffer buffer = f.device.allocate(f.getResultElement(), f.getSizes(0));
  f.device.copyFromHost(buffer.getData(), value, buffer.getBytes());
  f.yield(buffer);
}

void sgrad_rt_load(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  int64_t bits = 0;
  f.device.copyToHost(&bits, f.getBox(0).data,
                      getElementBytes(f.getBox(0).element));
  f.yield(bits);
}

void sgrad_rt_store(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  f.device.copyFromHost(f.getBox(0).data, f.getBox(1).shape,
                        getElementBytes(f.getBox(0).element));
}

void sgrad_rt_empty_tape(SGRAD_CALL) {
  Frame(SGRAD_FRAME).yield(Ref<TapeNode>());
}

void sgrad_rt_push(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  auto node = makeRef<TapeNode>();
  node->rest = getTape(f);
  if (node->rest)
    node->length += node->rest->length;
  node->boxes = allocateBoxes(f.device, numOperands - 1);
  for (int64_t index = 1; index < numOperands; ++index) {
    SgradBuffer box = f.getBox(index);
    Buffer copy;
    if (box.rank == SGRAD_SCALAR_RANK) {
      box.owner = nullptr;
    } else if (box.rank != SGRAD_HANDLE_RANK) {
      // The next iteration may overwrite the buffer in place.
      copy = f.device.allocate(box.element, f.getBuffer(index).getShape());
      f.device.copy(copy.getData(), box.data, copy.getBytes());
      box = copy.getView();
    }
    node->boxes.getData<SgradBuffer>()[index - 1] = box;
    node->owners.emplace_back(box.owner);
  }
  f.yield(node);
}

void sgrad_rt_pop(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  const TapeNode *node = getTape(f);
  if (!node)
    fail("a tape is empty");
  f.yield(node->rest);
  for (size_t index = 0; index < node->owners.size(); ++index)
    f.yield(node->boxes.getData<SgradBuffer>()[index]);
}

void sgrad_rt_tape_length(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  f.yield(getTape(f) ? getTape(f)->length : 0);
}

void sgrad_rt_arguments(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  for (const Tensor &argument : context->arguments) {
    if (argument.pattern)
      f.yield(argument.pattern);
    if (argument.layout == SGRAD_SCALAR)
      f.yieldScalar(argument.values.getData(), argument.values.getBytes());
    else
      f.yield(argument.values);
  }
}

void sgrad_rt_results(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  for (int64_t index = 0; index < numOperands; ++index) {
    const SgradBuffer &box = f.getBox(index);
    if (box.rank == SGRAD_SCALAR_RANK) {
      context->results.push_back(makeScalar(box.element, box.shape));
      continue;
    }
    Tensor &result = context->results.emplace_back();
    result.deviceKind = f.device.getOptions().kind;
    if (box.rank == SGRAD_HANDLE_RANK)
      result.pattern = &f.getPattern(index++);
    result.values = f.getBuffer(index);
  }
}

} // extern "C"
