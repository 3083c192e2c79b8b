//===- Parallel.h - Loops on OpenMP's threads -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_PARALLEL_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_PARALLEL_H

#include <cstdint>

namespace sgrad::runtime::cpu {

/// Refers to a callable that runs the tasks [begin, end).
class TaskRange {
public:
  template <typename Fn>
  TaskRange(const Fn &fn)
      : callable(&fn), run([](const void *fn, int64_t begin, int64_t end) {
          (*static_cast<const Fn *>(fn))(begin, end);
        }) {}

  void operator()(int64_t begin, int64_t end) const {
    run(callable, begin, end);
  }

private:
  const void *callable;
  void (*run)(const void *, int64_t, int64_t);
};

/// Runs `tasks` independent tasks, of about `work` scalar operations in all, on
/// up to `threads` threads. How they are grouped into ranges varies, so no
/// result may depend on it. Rethrows the exception of the earliest range.
void parallelFor(int threads, int64_t tasks, double work, TaskRange body);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_PARALLEL_H
