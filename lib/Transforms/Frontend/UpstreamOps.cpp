//===- UpstreamOps.cpp - Upstream tensor ops as loop nests ----------------===//

#include "UpstreamOps.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace sgrad {

void convertTensorElementwise(Operation *op) {
  Emitter b(op);
  auto types = llvm::map_to_vector(op->getResultTypes(), [](Type type) {
    return getElementTypeOrSelf(type);
  });
  Values results;
  for (OpResult result : op->getResults()) {
    Value mapped = b.map(op->getOperands(), [&](Exprs in) {
      Values operands;
      for (Expr element : in)
        operands.push_back(b.materialize(element));
      return b.wrap(
          clone(b, op, types, operands)->getResult(result.getResultNumber()));
    });
    results.push_back(b.cast(mapped, result.getType()));
  }
  replaceOp(op, results);
}

/// Scattered at run time, since the tensor may be far larger than its list.
static Value buildListedConstant(Emitter &b, SparseElementsAttr listed,
                                 Exprs sizes) {
  SmallVector<int64_t> positions;
  SmallVector<Attribute> values;
  DenseSet<int64_t> seen;
  auto index = listed.getIndices().value_begin<int64_t>();
  for (Attribute value : listed.getValues().getValues<Attribute>()) {
    int64_t position = 0;
    for (int64_t size : listed.getType().getShape())
      position = position * size + *index++;
    // As upstream, the first of a repeated index counts.
    if (!seen.insert(position).second)
      continue;
    positions.push_back(position);
    values.push_back(value);
  }
  if (values.empty())
    return b.fill(sizes, listed.getElementType(), 0);
  Sizes count{values.size()};
  auto copy = [&](ElementsAttr list) -> Value {
    return rt::ConstantOp::create(b, list.getType(),
                                  b.materializeIndices(count), list);
  };
  Value indices = copy(b.getI64TensorAttr(positions));
  Value updates = copy(DenseElementsAttr::get(
      getTensorType(count, listed.getElementType()), values));
  return b.view(b.scatter(indices, updates, product(sizes)), sizes);
}

void convertTensorConstants(Operation *root) {
  for (arith::ConstantOp op : collect<arith::ConstantOp>(root)) {
    auto elements = dyn_cast<ElementsAttr>(op.getValue());
    if (!elements)
      continue;
    Emitter b(op);
    Sizes sizes = b.getSizes(op);
    Type element = elements.getElementType();
    if (elements.empty()) {
      replaceOp(op, b.empty(sizes, element));
    } else if (auto splat = dyn_cast<SplatElementsAttr>(elements)) {
      Value scalar =
          arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>());
      replaceOp(op, b.fill(sizes, element, b.wrap(scalar)));
    } else if (auto listed = dyn_cast<SparseElementsAttr>(elements)) {
      replaceOp(op, buildListedConstant(b, listed, sizes));
    } else {
      replaceOp(op, rt::ConstantOp::create(
                        b, op.getType(), b.materializeIndices(sizes), elements)
                        .getResult());
    }
  }
}

Sizes getReshapedSizes(Emitter &b, Operation *op) {
  Sizes sizes;
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    for (OpFoldResult size : expand.getMixedOutputShape())
      sizes.push_back(b.wrapMixed(size));
  } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    Sizes parts = b.getSizes(collapse.getSrc());
    for (const ReassociationIndices &group : collapse.getReassociationIndices())
      sizes.push_back(product(Exprs(parts).slice(group.front(), group.size())));
  } else {
    auto reshape = cast<tensor::ReshapeOp>(op);
    for (auto [dim, size] : llvm::enumerate(reshape.getType().getShape()))
      sizes.push_back(
          ShapedType::isStatic(size)
              ? size
              : convert(b,
                        b.wrap(b.createOrFold<tensor::ExtractOp>(
                            reshape.getShape(), b.materialize(dim))),
                        b.getIndexType()));
  }
  return sizes;
}

/// Upstream cannot lower a dimension that expands into two dynamic ones.
static void convertReshape(Operation *op) {
  Emitter b(op);
  replaceOp(op, b.cast(b.view(op->getOperand(0), getReshapedSizes(b, op)),
                       op->getResult(0).getType()));
}

/// Upstream's expansion has the bounds the wrong way round.
static void convertClamp(math::ClampFOp op) {
  Emitter b(op);
  Sizes in = b.wrap(op.getOperands());
  replaceOp(op, min(max(in[0], in[1]), in[2]).getValue());
}

static void convertUpstreamOp(Operation *op) {
  if (isTensorElementwise(op))
    return convertTensorElementwise(op);
  if (auto named = dyn_cast<linalg::LinalgOp>(op);
      named && !isa<linalg::GenericOp>(op)) {
    IRRewriter rewriter(op);
    (void)linalg::generalizeNamedOp(rewriter, named);
  } else if (isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op)) {
    convertReshape(op);
  } else if (isa<tensor::FromElementsOp>(op) && op->getNumOperands() == 1) {
    // As a fill, the scalar goes straight into the kernel that uses it.
    Emitter b(op);
    Value scalar = op->getOperand(0);
    replaceOp(op, b.fill(b.getSizes(op->getResult(0)), scalar.getType(),
                         b.wrap(scalar)));
  }
}

void convertUpstreamOps(Operation *root) {
  llvm::for_each(collect(root), convertUpstreamOp);
  llvm::for_each(collect<math::ClampFOp>(root), convertClamp);
  convertTensorConstants(root);
}

} // namespace sgrad
