//===- ForkGuard.cpp - Work that a fork must wait for ---------------------===//

#include "SparseGrad/Runtime/ForkGuard.h"

#include <pthread.h>

namespace sgrad::runtime {

/// Guards are its readers. It prefers the writer, or busy threads could put a
/// fork off for ever.
static pthread_rwlock_t gate =
    PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static thread_local int depth = 0;
static bool forked = false;

static void enter(int (*lock)(pthread_rwlock_t *)) {
  if (depth++ == 0)
    lock(&gate);
}

static void leave() {
  if (--depth == 0)
    pthread_rwlock_unlock(&gate);
}

ForkGuard::ForkGuard() { enter(pthread_rwlock_rdlock); }
ForkGuard::~ForkGuard() { leave(); }

void ForkGuard::excludeOthers() { enter(pthread_rwlock_wrlock); }
void ForkGuard::resumeInParent() { leave(); }

void ForkGuard::resumeInChild() {
  forked = true;
  // The old lock counts waiting threads that the child does not have.
  gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  if (--depth > 0)
    pthread_rwlock_rdlock(&gate);
}

bool isForkedChild() { return forked; }

} // namespace sgrad::runtime
