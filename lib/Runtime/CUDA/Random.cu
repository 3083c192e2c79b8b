//===- Random.cu - Random draws -------------------------------------------===//
//
// A thread generates one Philox block and stores its results as one vector.
//
//===----------------------------------------------------------------------===//

#include "CudaDevice.h"
#include "Launch.cuh"

#include "SparseGrad/Runtime/Philox.h"

namespace sgrad::runtime::cuda {

/// `convert(words, i)` gives element i of the N that a block makes.
template <int N, typename T, typename Convert>
static void draw(Stream &stream, int64_t seed, T *out, int64_t count,
                 Convert convert) {
  bool aligned = uintptr_t(out) % sizeof(Vector<T, N>) == 0;
  forEach(stream, divideUp(count, N), [=] __device__(int64_t counter) {
    philox::Block block = philox::generate(seed, counter);
    Vector<T, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i)
      values.at[i] = convert(block.words, i);
    if (aligned && (counter + 1) * N <= count)
      return values.store(out + counter * N);
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (counter * N + i < count)
        out[counter * N + i] = values.at[i];
  });
}

Buffer CudaDevice::uniform(int64_t seed, SgradElement element,
                           const Shape &shape) {
  Buffer result = stream.allocate(element, shape);
  int64_t count = result.getNumElements();
  if (element == SGRAD_F32)
    draw<4>(stream, seed, result.getData<float>(), count,
            [] __device__(const uint32_t *words, int i) {
              return philox::toUniform(words[i]);
            });
  else if (element == SGRAD_F64)
    draw<2>(stream, seed, result.getData<double>(), count,
            [] __device__(const uint32_t *words, int64_t i) {
              return philox::toUniform(words[2 * i], words[2 * i + 1]);
            });
  else
    fail("expected f32 or f64 elements, but got ", getElementName(element));
  return result;
}

Buffer CudaDevice::keepMask(int64_t seed, double dropProbability,
                            const Shape &shape) {
  Array<bool> result = stream.allocate<bool>(shape);
  uint32_t threshold = philox::getKeepThreshold(dropProbability);
  draw<4>(stream, seed, result.get(), result.getNumElements(),
          [=] __device__(const uint32_t *words, int i) {
            return words[i] >> 8 >= threshold;
          });
  return result;
}

} // namespace sgrad::runtime::cuda
