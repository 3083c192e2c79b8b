//===- Products.cuh - What the sparse products share ------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_PRODUCTS_CUH
#define SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_PRODUCTS_CUH

#include "CUDA/Device/Launch.cuh"
#include "Options.h"
#include "RowPlan.h"

namespace sgrad::runtime::cuda {

/// activation(alpha * sum + beta * addend).
template <typename A>
struct Epilogue {
  /// `position` is within the result and `column` within its last dimension.
  template <int N>
  __device__ Vector<A, N> apply(Vector<A, N> sum, int64_t position,
                                int64_t column) const {
    sum.scale(alpha);
    if (addend)
      sum.addScaled(
          beta, Vector<A, N>::load(addend + (biasWidth ? column : position)));
    if (activation == Activation::None)
      return sum;
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (sum.at[i] < 0)
        sum.at[i] = activation == Activation::Relu ? 0 : sum.at[i] * slope;
    return sum;
  }

  __device__ A operator()(A sum, int64_t position) const {
    return apply<1>({{sum}}, position, biasWidth ? position % biasWidth : 0)
        .at[0];
  }

  A alpha, beta = 0, slope = 0;
  const A *addend = nullptr;
  /// Zero if the addend is shaped like the result.
  int64_t biasWidth = 0;
  Activation activation = Activation::None;
};

template <typename A>
Epilogue<A> getEpilogue(const SpmmArgs &args) {
  return {A(args.alpha),
          A(args.beta),
          A(args.negativeSlope),
          args.beta == 0 ? nullptr : args.addend.getData<A>(),
          args.addend.getRank() == 1 ? args.x.getSize(-1) : 0,
          getActivation(args.relu, args.negativeSlope)};
}

/// If tensor cores suit a product with the `dense` operand, this is how many
/// neighbouring rows have the same columns throughout. Otherwise it is 0.
int findBlockHeight(Stream &stream, const Pattern &pattern, bool transposed,
                    const Buffer &dense);

void multiplyBlocks(Stream &stream, const SpmmArgs &args, int height,
                    const Buffer &result);
void sampleBlocks(Stream &stream, const SddmmArgs &args, int height,
                  const Buffer &result);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_PRODUCTS_CUH
