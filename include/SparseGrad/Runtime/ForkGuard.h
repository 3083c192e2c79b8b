//===- ForkGuard.h - Work that a fork must wait for -------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_FORKGUARD_H
#define SPARSEGRAD_RUNTIME_FORKGUARD_H

namespace sgrad::runtime {

/// A forked child has only the thread that forked, so a lock that another
/// thread held stays locked in it for ever. Code that takes locks, its own or a
/// library's, therefore runs under a guard, and `fork` waits until no other
/// thread has one. Guards nest, and any number of threads may have one.
///
/// Guarded code must not wait for another thread that opens a guard.
class ForkGuard {
public:
  ForkGuard();
  ForkGuard(const ForkGuard &) = delete;
  ForkGuard &operator=(const ForkGuard &) = delete;
  ~ForkGuard();

  /// Waits for the guards of other threads, and makes new ones wait in turn.
  static void excludeOthers();
  /// Each of these undoes `excludeOthers` on its side of a fork.
  static void resumeInParent();
  static void resumeInChild();
};

/// Whether this process is a fork of another. GNU OpenMP could then wait for
/// threads that were not copied.
bool isForkedChild();

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_FORKGUARD_H
