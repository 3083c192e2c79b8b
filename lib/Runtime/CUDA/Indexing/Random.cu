//===- Random.cu - Random draws -------------------------------------------===//
//
// A thread generates one Philox block and stores its results as one vector.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "CUDA/Device/Launch.cuh"

#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Seeds.h"

namespace sgrad::runtime::cuda {

/// `convert(words, i)` gives element i of the N that a block makes.
template <int N, typename T, typename Convert>
static void draw(Stream &stream, int64_t seed, T *out, int64_t count,
                 Convert convert) {
  GpuSeed key = GpuSeed::find(seed);
  bool aligned = uintptr_t(out) % sizeof(Vector<T, N>) == 0;
  forEach(stream, divideUp(count, N), [=] __device__(int64_t counter) {
    philox::Block block = philox::generate(key.get(), counter);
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

template <typename T>
static void drawUniform(Stream &stream, int64_t seed, const Buffer &result) {
  using Draw = philox::Uniform<T>;
  draw<4 / Draw::kWords>(stream, seed, result.getData<T>(),
                         result.getNumElements(),
                         [] __device__(const uint32_t *words, int i) {
                           return Draw::convert(words + i * Draw::kWords);
                         });
}

static Buffer uniform(CudaDevice &device, const UniformArgs &args) {
  Buffer result = device.allocate(args.resultElement, args.sizes);
  dispatchFloat(args.resultElement, [&](auto zero) {
    drawUniform<decltype(zero)>(device.getStream(), args.seed, result);
  });
  return result;
}

static Buffer keepMask(CudaDevice &device, const KeepMaskArgs &args) {
  Stream &stream = device.getStream();
  Array<bool> result = stream.allocate<bool>(args.sizes);
  uint32_t threshold = philox::getKeepThreshold(args.dropout);
  draw<4>(stream, args.seed, result.get(), result.getNumElements(),
          [=] __device__(const uint32_t *words, int i) {
            return words[i] >> 8 >= threshold;
          });
  return result;
}

static const RegisterKernels<uniform, keepMask> registration;

} // namespace sgrad::runtime::cuda
