//===- OpenBlas.cpp - Single-threaded calls of OpenBLAS -------------------===//
//
// The library that answers may not be the one that was linked: all builds of
// OpenBLAS have one SONAME, and the first that a process loads wins. So its
// threading model and its limits are asked for at run time.
//
//===----------------------------------------------------------------------===//

#include "CPU/OpenBlas.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <hwy/targets.h>
#include <mutex>
#include <omp.h>
#include <strings.h>

namespace sgrad::runtime::cpu {
namespace {

/// A host such as PyTorch may export another BLAS, which would take the place
/// of `linked`, with its own speed, threads and rounding.
template <typename Fn>
Fn *findInOpenBlas(Fn *linked, const char *name) {
  Dl_info info;
  void *library = dladdr(reinterpret_cast<void *>(openblas_get_config), &info)
                      ? dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD)
                      : nullptr;
  void *own = library ? dlsym(library, name) : nullptr;
  return own ? reinterpret_cast<Fn *>(own) : linked;
}

/// Older releases, such as Debian 12's, take an Intel processor that they do
/// not know for a Pentium 4.
void warnOfOldKernels() {
  if (strcasecmp(openblas_get_corename(), "Prescott") == 0 &&
      (hwy::SupportedTargets() & HWY_AVX2))
    std::fprintf(stderr,
                 "warning: OpenBLAS uses its SSE3 kernels on this processor, "
                 "so dense products are several times slower than they could "
                 "be; set OPENBLAS_CORETYPE=%s, or upgrade OpenBLAS\n",
                 hwy::SupportedTargets() & HWY_AVX3 ? "SkylakeX" : "Haswell");
}

/// OpenBLAS has a fixed number of work buffers, and ends the process when they
/// run out. A build without threads may not even lock them.
int getMaxCallers() {
  constexpr char kKey[] = "MAX_THREADS=";
  const char *found = std::strstr(openblas_get_config(), kKey);
  long count = found ? std::strtol(found + std::strlen(kKey), nullptr, 10) : 1;
  return int(std::max(count, 1L));
}

/// The threads that are inside OpenBLAS.
class Callers {
public:
  static Callers &get() {
    static Callers &callers = *new Callers;
    return callers;
  }

  void enter() {
    std::unique_lock<std::mutex> lock(mutex);
    hasRoom.wait(lock, [&] { return count < limit; });
    if (count++ == 0 && hasOwnThreads) {
      hostsThreads = openblas_get_num_threads();
      openblas_set_num_threads(1);
    }
  }

  void leave() {
    std::lock_guard<std::mutex> lock(mutex);
    if (--count == 0 && hasOwnThreads)
      openblas_set_num_threads(hostsThreads);
    hasRoom.notify_one();
  }

private:
  Callers() { warnOfOldKernels(); }

  const int limit = getMaxCallers();
  /// The pthread build ignores OpenMP, and has one setting for the process.
  const bool hasOwnThreads = openblas_get_parallel() == OPENBLAS_THREAD;
  int count = 0, hostsThreads = 1;
  std::mutex mutex;
  std::condition_variable hasRoom;
};

} // namespace

BlasScope::BlasScope() : openMpThreads(omp_get_max_threads()) {
  Callers::get().enter();
  // The OpenMP build takes as many threads as OpenMP would give this one.
  omp_set_num_threads(1);
}

BlasScope::~BlasScope() {
  omp_set_num_threads(openMpThreads);
  Callers::get().leave();
}

decltype(&cblas_sgemm) BlasScope::getGemm(float) {
  static const auto gemm = findInOpenBlas(cblas_sgemm, "cblas_sgemm");
  return gemm;
}

decltype(&cblas_dgemm) BlasScope::getGemm(double) {
  static const auto gemm = findInOpenBlas(cblas_dgemm, "cblas_dgemm");
  return gemm;
}

} // namespace sgrad::runtime::cpu
