//===- Cusparse.h - The peer's products, ready to repeat --------*- C++ -*-===//
//
// Descriptors, workspaces and preprocessing are all made before any timing.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_BENCH_CUDA_CUSPARSE_H
#define SPARSEGRAD_BENCH_CUDA_CUSPARSE_H

#include "SparseGrad/Runtime/Device.h"

#include <cusparse.h>
#include <functional>

namespace sgrad::bench {

/// Square, with i32 indices and f32 values, on the GPU.
struct Matrix {
  int64_t getSize() const { return offsets.getSize(0) - 1; }

  runtime::Buffer offsets, rows, columns, values;
};

struct Algorithm {
  std::string name;
  /// Enqueues the product.
  std::function<void()> run;
};

class Cusparse {
public:
  /// Works in `device`'s stream, which is the caller's.
  explicit Cusparse(runtime::Device &device);

  /// Each algorithm that supports y = a * x.
  std::vector<Algorithm> prepareSpmm(const Matrix &a, const runtime::Buffer &x,
                                     const runtime::Buffer &y);
  /// Writes x * transpose(y), at the entries of `mask`, to its values.
  Algorithm prepareSddmm(const Matrix &mask, const runtime::Buffer &x,
                         const runtime::Buffer &y);

private:
  runtime::Device &device;
  std::shared_ptr<cusparseContext> handle;
};

} // namespace sgrad::bench

#endif // SPARSEGRAD_BENCH_CUDA_CUSPARSE_H
