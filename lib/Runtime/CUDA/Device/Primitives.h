//===- Primitives.h - Sort and scan -----------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_PRIMITIVES_H
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_PRIMITIVES_H

#include "Stream.h"

namespace sgrad::runtime::cuda {

/// 0, 1, ..., count - 1.
Array<int64_t> iota(Stream &stream, int64_t count);

/// A stable sort by the low `bits` bits of the keys. Either array may be
/// replaced, and neither may be shared.
void sortPairs(Stream &stream, Array<uint64_t> &keys, Array<int32_t> &values,
               int bits);

/// Replaces each element by the sum of those before it.
void scanInPlace(Stream &stream, const Array<int64_t> &counts);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_PRIMITIVES_H
