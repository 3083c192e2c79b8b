//===- OpenBlas.h - Single-threaded calls of OpenBLAS -----------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_OPENBLAS_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_OPENBLAS_H

#include <cblas.h>

namespace sgrad::runtime::cpu {

/// While one exists, its thread may call OpenBLAS, and the call stays on that
/// thread. The constructor waits if OpenBLAS has as many callers as it allows.
class BlasScope {
public:
  BlasScope();
  BlasScope(const BlasScope &) = delete;
  BlasScope &operator=(const BlasScope &) = delete;
  ~BlasScope();

  /// OpenBLAS's own `cblas_sgemm` or `cblas_dgemm`, by the argument's type.
  static decltype(&cblas_sgemm) getGemm(float);
  static decltype(&cblas_dgemm) getGemm(double);

private:
  int openMpThreads;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_OPENBLAS_H
