//===- Parallel.cpp - Loops on OpenMP's threads ---------------------------===//
//
// Each thread starts on its own share of the tasks, so that successive kernels
// find their data in the same core's cache, and then helps with the others'.
// A forked child cannot use OpenMP, and starts new threads for each large loop.
//
//===----------------------------------------------------------------------===//

#include "Parallel.h"

#include "Array.h"

#include "SparseGrad/Runtime/ForkGuard.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <mutex>
#include <omp.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

namespace sgrad::runtime::cpu {
namespace {

/// Less work than this does not repay waking a thread.
constexpr double kMinWorkPerThread = 1 << 15;
/// Nor does less than this repay starting one.
constexpr double kMinWorkPerNewThread = 1 << 20;
constexpr int64_t kMaxRangesPerThread = 32;

/// ThreadSanitizer does not see how libgomp synchronises.
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
constexpr bool kSanitizesThreads = true;
#else
constexpr bool kSanitizesThreads = false;
#endif

using Clock = std::chrono::steady_clock;

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
  /// How long the thread that starts here has worked.
  Clock::duration busy;
};

/// While another process holds a core, OpenMP's barrier waits out a time slice
/// for the thread that shares it, which is a thousand times a small loop's
/// cost. Once such stalls take an eighth of the time, small loops stay on their
/// caller.
class Contention {
public:
  bool forbids(double work, Clock::time_point now) const {
    return work < kMaxSmallWork && now < until;
  }

  /// `lost` is how much longer a loop took than its slowest thread.
  void record(Clock::time_point now, Clock::duration lost) {
    if (lost > kMinStall)
      until = std::max(until, now - kAllowance) + 8 * std::min(lost, kMaxStall);
  }

private:
  using Milliseconds = std::chrono::milliseconds;
  static constexpr double kMaxSmallWork = 1 << 28;
  static constexpr Clock::duration kMinStall = Milliseconds(1);
  static constexpr Clock::duration kMaxStall = Milliseconds(8);
  /// Lets a few stalls in a row pass, as when the threads first start.
  static constexpr Clock::duration kAllowance = Milliseconds(200);

  Clock::time_point until = Clock::time_point::min();
};

/// Calls `fn` with each number below `count`, each on a thread of its own.
template <typename Fn>
void runOnThreads(int count, int teamSize, const Fn &fn) {
  if (kSanitizesThreads || isForkedChild()) {
    // Each future waits for its thread when it is destroyed.
    std::vector<std::future<void>> others;
    for (int thread = 1; thread < count; ++thread)
      others.push_back(std::async(std::launch::async, fn, thread));
    return fn(0);
  }
  // The team keeps its size, since libgomp ends the threads that one leaves
  // out.
#pragma omp parallel num_threads(teamSize)
  if (int thread = omp_get_thread_num(); thread < count)
    fn(thread);
}

} // namespace

void parallelFor(int threads, int64_t tasks, double work, TaskRange body) {
  if (tasks <= 0)
    return;
  double minWork = isForkedChild() ? kMinWorkPerNewThread : kMinWorkPerThread;
  double useful = std::min(work / minWork, double(tasks));
  if (threads < 2 || useful < 2)
    return body(0, tasks);
  static thread_local Contention contention;
  Clock::time_point start = Clock::now();
  if (contention.forbids(work, start))
    return body(0, tasks);

  int numShares = int(std::min<double>(threads, useful));
  int64_t grain = divideCeil(
      tasks,
      int64_t(std::min<double>(useful, numShares * kMaxRangesPerThread)));
  int64_t shareSize = divideCeil(tasks, numShares);
  std::vector<Share> shares(numShares);
  for (int i = 0; i < numShares; ++i) {
    shares[i].next.store(i * shareSize, std::memory_order_relaxed);
    shares[i].end = std::min(tasks, (i + 1) * shareSize);
  }

  std::mutex mutex;
  std::exception_ptr error;
  int64_t errorBegin = tasks;
  auto drain = [&](Share &share) {
    int64_t begin;
    while ((begin = share.next.fetch_add(grain)) < share.end) {
      try {
        body(begin, std::min(begin + grain, share.end));
      } catch (...) {
        std::lock_guard<std::mutex> lock(mutex);
        if (begin < errorBegin) {
          errorBegin = begin;
          error = std::current_exception();
        }
      }
    }
  };
  runOnThreads(numShares, threads, [&](int thread) {
    Clock::time_point joined = Clock::now();
    for (int i = 0; i < numShares; ++i)
      drain(shares[(thread + i) % numShares]);
    shares[thread].busy = Clock::now() - joined;
  });
  Clock::duration slowest{};
  for (const Share &share : shares)
    slowest = std::max(slowest, share.busy);
  Clock::time_point end = Clock::now();
  contention.record(end, end - start - slowest);
  if (error)
    std::rethrow_exception(error);
}

} // namespace sgrad::runtime::cpu
