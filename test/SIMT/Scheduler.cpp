//===- Scheduler.cpp - Runs a grid of threads on fibers -------------------===//

#include "Scheduler.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

namespace {
/// Kept poisoned past a block's shared memory, to see writes there.
constexpr size_t kSharedMargin = 1024;
} // namespace

namespace sgrad::runtime::cuda {
alignas(32) unsigned char sharedMemory[simt::kMaxSharedBytes + kSharedMargin];
} // namespace sgrad::runtime::cuda

namespace simt {

Extent threadIdx, blockIdx, blockDim, gridDim;
const char *currentInstruction = nullptr;

namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = size_t(128) << 10;

/// Runs one thread after another, until one of them has to wait.
struct Worker {
  context::fiber self, scheduler;
};

struct Lane {
  Worker *worker;
  uint32_t mask, source;
  uint64_t value, result;
};

struct Warp {
  std::array<Lane, kWarpSize> lanes;
  /// The lanes that wait in a shuffle.
  uint32_t waiting = 0;
};

class Scheduler {
public:
  void runGrid(unsigned blocks, unsigned threads, size_t sharedBytes,
               const std::function<void()> &thread);
  void runWarps(unsigned blocks, unsigned threads,
                const std::function<void(unsigned)> &warp);
  void meetBlock();
  uint64_t shuffle(uint32_t mask, uint64_t value, unsigned source);

private:
  static unsigned readSeed() {
    const char *text = std::getenv("SGRAD_SIMT_SEED");
    return text ? std::strtoul(text, nullptr, 10) : 1;
  }
  void drawThreadOrder(unsigned threads);
  void forEachBlock(unsigned blocks, unsigned threads,
                    const std::function<void()> &run);
  void runBlock();
  Worker *getIdleWorker();
  void resume(Worker *worker) {
    current = worker;
    worker->self = std::move(worker->self).resume();
  }
  void suspend() {
    Worker *worker = current;
    unsigned thread = threadIdx.x;
    worker->scheduler = std::move(worker->scheduler).resume();
    threadIdx.x = thread;
  }

  std::mt19937 random{readSeed()};
  const std::function<void()> *body = nullptr;
  std::vector<unsigned> threadOrder;
  size_t started = 0, ended = 0;
  std::array<Warp, 32> warps;
  std::deque<Worker> workers;
  std::vector<Worker *> idle, ready, atBarrier;
  Worker *current = nullptr;
};

/// Never destroyed: a buffer may be freed while the process exits.
Scheduler &scheduler = *new Scheduler;

Worker *Scheduler::getIdleWorker() {
  if (!idle.empty()) {
    Worker *worker = idle.back();
    idle.pop_back();
    return worker;
  }
  Worker *worker = &workers.emplace_back();
  auto serve = [this, worker](context::fiber &&caller) -> context::fiber {
    worker->scheduler = std::move(caller);
    while (true) {
      while (started < threadOrder.size() && ready.empty()) {
        threadIdx.x = threadOrder[started++];
        (*body)();
        ++ended;
      }
      idle.push_back(worker);
      suspend();
    }
  };
  worker->self =
      context::fiber(std::allocator_arg,
                     context::protected_fixedsize_stack(kStackBytes), serve);
  return worker;
}

void Scheduler::drawThreadOrder(unsigned threads) {
  std::vector<unsigned> warpOrder((threads + kWarpSize - 1) / kWarpSize);
  std::iota(warpOrder.begin(), warpOrder.end(), 0);
  std::shuffle(warpOrder.begin(), warpOrder.end(), random);
  threadOrder.clear();
  for (unsigned warp : warpOrder) {
    unsigned lanes = std::min(kWarpSize, threads - warp * kWarpSize);
    for (unsigned lane = 0; lane < lanes; ++lane)
      threadOrder.push_back(warp * kWarpSize + lane);
    std::shuffle(threadOrder.end() - lanes, threadOrder.end(), random);
  }
}

void Scheduler::runBlock() {
  started = ended = 0;
  while (ended < threadOrder.size()) {
    if (!ready.empty()) {
      Worker *worker = ready.back();
      ready.pop_back();
      resume(worker);
    } else if (started < threadOrder.size()) {
      resume(getIdleWorker());
    } else if (atBarrier.size() + ended == threadOrder.size()) {
      ready.swap(atBarrier);
    } else {
      fault("deadlock: a shuffle's mask names a lane that never joins it with "
            "the same mask");
    }
  }
}

void Scheduler::forEachBlock(unsigned blocks, unsigned threads,
                             const std::function<void()> &run) {
  gridDim = blocks;
  blockDim = threads;
  drawThreadOrder(threads);
  uint64_t block = random() % blocks, step = 0;
  do
    step = random() % blocks + 1;
  while (std::gcd(step, blocks) != 1);
  for (unsigned i = 0; i < blocks; ++i, block = (block + step) % blocks) {
    blockIdx = unsigned(block);
    run();
  }
}

void Scheduler::runGrid(unsigned blocks, unsigned threads, size_t sharedBytes,
                        const std::function<void()> &thread) {
  using sgrad::runtime::cuda::sharedMemory;
  body = &thread;
  forEachBlock(blocks, threads, [&] {
    poison(sharedMemory, sharedBytes + kSharedMargin);
    runBlock();
    if (!isPoisoned(sharedMemory + sharedBytes, kSharedMargin))
      fault("out-of-bounds write to shared memory");
  });
}

void Scheduler::runWarps(unsigned blocks, unsigned threads,
                         const std::function<void(unsigned)> &warp) {
  forEachBlock(blocks, threads, [&] {
    for (size_t i = 0; i < threads;
         i += std::min(kWarpSize, threads - threadIdx.x)) {
      threadIdx = threadOrder[i] & -kWarpSize;
      warp(threadOrder[i] % kWarpSize);
    }
  });
}

void Scheduler::meetBlock() {
  atBarrier.push_back(current);
  suspend();
}

uint64_t Scheduler::shuffle(uint32_t mask, uint64_t value, unsigned source) {
  unsigned id = threadIdx.x % kWarpSize;
  if (!(mask >> id & 1))
    fault("a shuffle's mask leaves out the calling lane");
  if (!(mask >> source & 1))
    fault("a shuffle reads a lane that its mask leaves out");
  Warp &warp = warps[threadIdx.x / kWarpSize];
  Lane &self = warp.lanes[id];
  self = {current, mask, source, value, 0};
  warp.waiting |= 1U << id;

  bool complete = (warp.waiting & mask) == mask;
  for (uint32_t rest = mask; complete && rest; rest &= rest - 1)
    complete = warp.lanes[__builtin_ctz(rest)].mask == mask;
  if (!complete) {
    suspend();
    return self.result;
  }
  warp.waiting &= ~mask;
  for (uint32_t rest = mask; rest; rest &= rest - 1) {
    Lane &lane = warp.lanes[__builtin_ctz(rest)];
    lane.result = warp.lanes[lane.source].value;
    if (&lane != &self)
      ready.push_back(lane.worker);
  }
  return self.result;
}

const std::array<uint32_t, 256> kPoisonBlock = [] {
  std::array<uint32_t, 256> block{};
  block.fill(kPoison);
  return block;
}();

} // namespace

void fault(const char *message) {
  std::fprintf(stderr, "SIMT fault: %s (last in block %u, thread %u)\n",
               message, blockIdx.x, threadIdx.x);
  if (currentInstruction)
    std::fprintf(stderr, "  at: %.*s\n",
                 int(std::strcspn(currentInstruction, "\n")),
                 currentInstruction);
  std::abort();
}

void poison(void *data, size_t bytes) {
  for (size_t done = 0; done < bytes; done += sizeof(kPoisonBlock))
    std::memcpy(static_cast<char *>(data) + done, kPoisonBlock.data(),
                std::min(sizeof(kPoisonBlock), bytes - done));
}

bool isPoisoned(const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes; done += sizeof(kPoisonBlock))
    if (std::memcmp(static_cast<const char *>(data) + done, kPoisonBlock.data(),
                    std::min(sizeof(kPoisonBlock), bytes - done)) != 0)
      return false;
  return true;
}

void runGrid(unsigned blocks, unsigned threads, size_t sharedBytes,
             const std::function<void()> &thread) {
  scheduler.runGrid(blocks, threads, sharedBytes, thread);
}

void runWarps(unsigned blocks, unsigned threads,
              const std::function<void(unsigned)> &warp) {
  scheduler.runWarps(blocks, threads, warp);
}

void meetBlock() { scheduler.meetBlock(); }

uint64_t shuffle(uint32_t mask, uint64_t value, int lane, int width) {
  if (width < 1 || width > int(kWarpSize) || (width & (width - 1)) != 0)
    fault("a shuffle's width is not a power of two up to 32");
  unsigned section = threadIdx.x % kWarpSize & -width;
  return scheduler.shuffle(mask, value, section | (lane & (width - 1)));
}

} // namespace simt
