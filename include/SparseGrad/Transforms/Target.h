//===- Target.h - The device that code is generated for ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_TARGET_H
#define SPARSEGRAD_TRANSFORMS_TARGET_H

#include <cstdint>

namespace sgrad {

/// What the passes know about a device. Each asks for the property that it
/// depends on, and not for the device's name.
struct Target {
  /// The target that a pass's or a pipeline's `cuda` option selects.
  static const Target &get(bool cuda);

  enum class KernelFormat { HostCode, Ptx };
  KernelFormat kernelFormat;

  /// Whether host code may load and store the elements of a buffer.
  bool sharesHostMemory;

  /// Whether a task is one element and neighbouring tasks run in lockstep, so
  /// that they should touch neighbouring addresses. Otherwise a task is a row,
  /// which one thread computes with vector instructions.
  bool isSimt;

  /// Whether kernels go on while a range check has yet to fail, so that they
  /// must not trust an index.
  bool checksLate;

  /// A long reduction is cut into chunks, whose results are reduced in turn.
  /// This many tasks keep the device busy meanwhile.
  int64_t reductionTasks;
  /// Fewer terms than this do not repay a task.
  int64_t minTermsPerTask;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_TARGET_H
