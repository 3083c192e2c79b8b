//===- Parallel.cpp - Loops on OpenMP's threads ---------------------------===//
//
// Each thread starts on its own share of the tasks, so that successive kernels
// find their data in the same core's cache, and then helps with the others'.
//
//===----------------------------------------------------------------------===//

#include "CPU/Parallel.h"

#include "CPU/Array.h"

#include <algorithm>
#include <mutex>
#include <omp.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <thread>
#define SGRAD_PLAIN_THREADS
#endif

namespace sgrad::runtime::cpu {
namespace {

/// Less work than this does not repay waking a thread.
constexpr double kMinWorkPerThread = 1 << 15;
constexpr int64_t kMaxRangesPerThread = 32;

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

template <typename Fn>
void runOnThreads(int threads, const Fn &fn) {
#ifdef SGRAD_PLAIN_THREADS
  // ThreadSanitizer does not see how libgomp synchronises.
  std::vector<std::thread> team;
  for (int thread = 0; thread < threads; ++thread)
    team.emplace_back(fn, thread);
  for (std::thread &member : team)
    member.join();
#else
#pragma omp parallel num_threads(threads)
  fn(omp_get_thread_num());
#endif
}

} // namespace

void parallelFor(int threads, int64_t tasks, double work, TaskRange body) {
  if (tasks <= 0)
    return;
  double useful = std::min(work / kMinWorkPerThread, double(tasks));
  if (threads < 2 || useful < 2)
    return body(0, tasks);

  // The team keeps its size, since libgomp ends the threads that one leaves
  // out.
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
  runOnThreads(threads, [&](int thread) {
    for (int i = 0; thread < numShares && i < numShares; ++i)
      drain(shares[(thread + i) % numShares]);
  });
  if (error)
    std::rethrow_exception(error);
}

} // namespace sgrad::runtime::cpu
