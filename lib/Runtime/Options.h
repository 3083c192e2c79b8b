//===- Options.h - What related kernels have in common ----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_OPTIONS_H
#define SPARSEGRAD_RUNTIME_OPTIONS_H

#include "SparseGrad/Runtime/Buffer.h"

namespace sgrad::runtime {

enum class Activation { None, Relu, LeakyRelu };

inline Activation getActivation(bool relu, double negativeSlope) {
  return !relu                ? Activation::None
         : negativeSlope == 0 ? Activation::Relu
                              : Activation::LeakyRelu;
}

/// What `scatter` and `put` do with the updates of one index.
enum class ScatterMode { Sum, Max, Last };

/// The scalars of `attention` and of `attention_backward`.
struct AttentionOptions {
  template <typename Args>
  explicit AttentionOptions(const Args &args)
      : additive(args.additive), scale(args.scale),
        negativeSlope(args.negativeSlope), dropout(args.dropout),
        seed(args.seed) {}

  bool additive;
  double scale, negativeSlope, dropout;
  int64_t seed;
};

/// The attributes of `conv` and of its two gradients.
struct ConvOptions {
  template <typename Args>
  explicit ConvOptions(const Args &args)
      : stride(args.stride), padding(args.padding), dilation(args.dilation),
        depthwise(args.depthwise) {}

  const Shape &stride, &padding, &dilation;
  bool depthwise;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_OPTIONS_H
