//===- Options.h - What related kernels have in common ----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_OPTIONS_H
#define SPARSEGRAD_RUNTIME_OPTIONS_H

#include "Shapes.h"
#include "SparseGrad/Runtime/Error.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime {

enum class Activation { None, Relu, LeakyRelu };

inline Activation getActivation(bool relu, double negativeSlope) {
  return !relu                ? Activation::None
         : negativeSlope == 0 ? Activation::Relu
                              : Activation::LeakyRelu;
}

inline SgradElement getProductElement(const SpmmArgs &args) {
  if (args.addend || args.relu || args.alpha != 1)
    requireWidening(SpmmArgs::kName, args.x, args.widens);
  return getProductElement(args.x, args.widens);
}

/// What `scatter` and `put` do with the updates of one index.
enum class ScatterMode { Sum, Max, Min, Product, Last };

inline ScatterMode getScatterMode(ScatterArgs::Kind kind) {
  switch (kind) {
  case ScatterArgs::Kind::Max:
    return ScatterMode::Max;
  case ScatterArgs::Kind::Min:
    return ScatterMode::Min;
  case ScatterArgs::Kind::Prod:
    return ScatterMode::Product;
  case ScatterArgs::Kind::Sum:
    break;
  }
  return ScatterMode::Sum;
}

/// Positions among the grouped indices take 32 bits.
inline void checkGroupable(int64_t count) {
  if (count > INT32_MAX)
    fail("cannot group ", count, " indices; the limit is ", INT32_MAX);
}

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
