//===- Window.cpp - Sliding windows, for pooling and convolution ----------===//

#include "Window.h"

using namespace mlir;

namespace sgrad {

Window::Window(Operation *op, unsigned rank, DefaultStride defaultStride)
    : op(op), rank(rank), size(getList("kernel_size", 1)),
      stride(getList("stride", 1)), padding(getList("padding", 0)),
      dilation(getList("dilation", 1)) {
  if (defaultStride == DefaultStride::Size && !op->getAttr("stride"))
    stride = size;
  auto ceil = op->getAttrOfType<BoolAttr>("ceil_mode");
  ceilMode = ceil && ceil.getValue();
}

SmallVector<int64_t> Window::getList(StringRef name, int64_t fallback) const {
  auto attr = op->getAttrOfType<DenseI64ArrayAttr>(name);
  if (attr && attr.size() == rank)
    return llvm::to_vector(attr.asArrayRef());
  return SmallVector<int64_t>(rank, attr && !attr.empty() ? attr[0] : fallback);
}

bool Window::check(ShapeRule &rule, StringRef mayCut) const {
  // Small enough that no position's arithmetic overflows.
  constexpr int64_t kLargest = 1 << 30;
  for (NamedAttribute attr : op->getAttrDictionary()) {
    auto list = dyn_cast<DenseI64ArrayAttr>(attr.getValue());
    StringRef name = attr.getName();
    if (!list || name.contains('.'))
      continue;
    rule.require(list.size() == 1 || list.size() == rank,
                 "'" + name + "' has {} elements, but must have 1 or {}",
                 {list.size(), rank});
    int64_t least = name == mayCut              ? -kLargest
                    : name.ends_with("padding") ? 0
                                                : 1;
    for (int64_t element : list.asArrayRef())
      rule.require(element >= least && element <= kLargest,
                   "'" + name + "' holds {}, which is outside [{}, {}]",
                   {element, least, kLargest});
  }
  return !rule.failed();
}

Sizes Window::count(ShapeRule &rule, Exprs extents, Exprs sizes) const {
  Sizes counts;
  for (unsigned dim : llvm::seq(rank)) {
    Expr padded = extents[dim] + 2 * padding[dim];
    Expr span = getSpan(dim, sizes[dim]);
    Expr room = padded - span + (ceilMode ? stride[dim] - 1 : 0);
    rule.require(sizes[dim] > 0, "the window is empty in spatial dimension {}",
                 {dim});
    rule.require(room >= 0,
                 "the window spans {}, but spatial dimension {} has only {} "
                 "positions with its padding",
                 {span, dim, padded});
    counts.push_back(room / stride[dim] + 1);
  }
  return counts;
}

} // namespace sgrad
