//===- ConvOps.cpp - Dense convolutions -----------------------------------===//

#include "SparseGrad/Dialect/Ops/ConvOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "Window.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Any of the seven convolutions.
class Convolution {
public:
  enum Kind { Plain, Depthwise, Transposed };

  Convolution(Operation *op, unsigned rank, Kind kind)
      : window(op, rank), kind(kind), x(op->getOperand(0)),
        weight(op->getOperand(1)),
        bias(op->getNumOperands() > 2 ? op->getOperand(2) : Value()),
        isBatched(getRank(x) != rank + 1),
        outputPadding(window.getList("output_padding", 0)) {}

  void check(ShapeRule &rule) const;
  Value build(Decomposer &b) const;

private:
  Sizes getTransposedExtents(ShapeRule &rule, Exprs extents, Exprs taps) const;

  Window window;
  Kind kind;
  Value x, weight, bias;
  bool isBatched;
  SmallVector<int64_t> outputPadding;
};

} // namespace

Sizes Convolution::getTransposedExtents(ShapeRule &rule, Exprs extents,
                                        Exprs taps) const {
  Sizes result;
  for (auto [dim, extra] : llvm::enumerate(outputPadding)) {
    rule.require(extra < std::max(window.stride[dim], window.dilation[dim]),
                 "'output_padding' {} must be below the stride or the dilation",
                 {extra});
    Expr extent = (extents[dim] - 1) * window.stride[dim] +
                  window.getSpan(dim, taps[dim]) +
                  (extra - 2 * window.padding[dim]);
    rule.require(
        extents[dim] > 0 && taps[dim] > 0 && extent > 0,
        "spatial dimension {} has {} positions and {} taps, which leave {}",
        {dim, extents[dim], taps[dim], extent});
    result.push_back(extent);
  }
  return result;
}

void Convolution::check(ShapeRule &rule) const {
  std::string spatial = window.rank == 2 ? " H W" : " D H W";
  std::string taps = window.rank == 2 ? " kH kW" : " kD kH kW";
  rule.match(x, (isBatched ? "N C" : "C") + spatial);
  rule.match(weight, (kind == Plain       ? "O C"
                      : kind == Depthwise ? "O 1"
                                          : "C O") +
                         taps);
  rule.match(bias, "O");
  if (!window.check(rule))
    return;
  if (kind == Depthwise)
    rule.require(
        rule["C"] > 0 && rule["O"] % max(rule["C"], 1) == 0,
        "'weight' has {} filters, which is not a multiple of the {} channels",
        {rule["O"], rule["C"]});
  Sizes sizes = rule.get(taps);
  if (window.op->getAttr("kernel_size"))
    for (auto [size, declared] : llvm::zip_equal(sizes, window.size))
      rule.require(size == declared,
                   "'kernel_size' says {}, but 'weight' has {}",
                   {declared, size});
  Sizes extents = kind == Transposed
                      ? getTransposedExtents(rule, rule.get(spatial), sizes)
                      : window.count(rule, rule.get(spatial), sizes);
  rule.yield(join({rule.get(isBatched ? "N O" : "O"), extents}));
}

Value Convolution::build(Decomposer &b) const {
  Sizes sizes(b.getResultSizes());
  Value input = x;
  if (!isBatched) {
    sizes.insert(sizes.begin(), 1);
    input = b.view(x, join({Expr(1), b.getSizes(x)}));
  }

  Type element = getElementType(x);
  auto apply = [&](auto kernel) -> Value {
    return decltype(kernel)::create(b, getTensorType(sizes, element), input,
                                    weight, b.materializeIndices(sizes),
                                    kind == Depthwise, window.dilation,
                                    window.padding, window.stride);
  };
  Value result =
      kind == Transposed ? apply(rt::ConvInputGradOp()) : apply(rt::ConvOp());
  if (bias)
    result = b.generate(
        sizes, [&](Exprs i) { return b.at(result, i) + b.at(bias, i[1]); });
  return b.view(result, b.getResultSizes());
}

void SgradDialect::addConvOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ConvOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ConvOps.cpp.inc"
