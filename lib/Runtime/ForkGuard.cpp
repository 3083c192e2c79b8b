//===- ForkGuard.cpp - Work that a fork must wait for ---------------------===//

#include "SparseGrad/Runtime/ForkGuard.h"

#include <fstream>
#include <pthread.h>
#include <sstream>

namespace sgrad::runtime {

/// No handler sees a fork from before the runtime was loaded, but Linux flags a
/// process from its fork until it runs another program.
static bool wasForkedBeforeLoading() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string stat, skipped;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // The flags are the seventh field after the program's name, in parentheses.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  for (int i = 0; i < 6; ++i)
    fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

/// Guards are its readers. It prefers the writer, or busy threads could put a
/// fork off for ever.
static pthread_rwlock_t gate =
    PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static thread_local int depth = 0;
static bool forked = wasForkedBeforeLoading();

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
