//===- Target.h - The device that code is generated for ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_TARGET_H
#define SPARSEGRAD_TRANSFORMS_TARGET_H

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

  /// Whether kernels go on while a range check has yet to fail, so that they
  /// must not trust an index.
  bool checksLate;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_TARGET_H
