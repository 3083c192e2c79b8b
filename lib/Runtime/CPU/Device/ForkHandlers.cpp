//===- ForkHandlers.cpp - Leaves a forked child no held lock --------------===//

#include "MemoryPool.h"

#include "SparseGrad/Runtime/ForkGuard.h"

#include <omp.h>
#include <pthread.h>

namespace sgrad::runtime::cpu {

static void beforeFork() {
  // In this order, since guarded code allocates.
  ForkGuard::excludeOthers();
  MemoryPool::getMutex().lock();
}

static void inParent() {
  MemoryPool::getMutex().unlock();
  ForkGuard::resumeInParent();
}

static void inChild() {
  MemoryPool::getMutex().unlock();
  ForkGuard::resumeInChild();
}

[[gnu::constructor]] static void registerForkHandlers() {
  // LLVM's OpenMP registers a handler on first use, which takes locks that
  // guarded code needs. The handler that is registered last runs first.
  omp_get_max_threads();
  pthread_atfork(beforeFork, inParent, inChild);
}

} // namespace sgrad::runtime::cpu
