//===- Shapes.h - Sizes that all devices work out alike ---------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_SHAPES_H
#define SPARSEGRAD_RUNTIME_SHAPES_H

#include "SparseGrad/Runtime/Kernel.h"

namespace sgrad::runtime {

/// How many bits hold every number below `size`.
inline int countBits(int64_t size) {
  return size < 2 ? 0 : 64 - __builtin_clzll(size - 1);
}

/// The rows or the columns of a matrix pattern's `shape`, over all batches.
inline int64_t countLines(const Shape &shape, bool columns) {
  SGRAD_ASSERT(shape.size() >= 2 && "not a matrix");
  Shape sizes(shape.begin(), shape.end() - 2);
  sizes.push_back(shape.end()[columns ? -1 : -2]);
  int64_t count = getNumElements(sizes);
  if (count > kMaxEntries)
    fail("a sparse product takes at most ", kMaxEntries,
         columns ? " columns" : " rows", ", but its ", formatShape(shape),
         " matrix has ", count);
  return count;
}

/// Of `pattern`, or its transpose, times `dense`.
inline Shape getProductShape(const Pattern &pattern, const Buffer &dense,
                             bool transposed = false) {
  SGRAD_ASSERT(pattern.getRank() >= 2 && dense.getRank() >= pattern.getRank() &&
               dense.getSize(pattern.getRank() - 2) ==
                   pattern.getShape().end()[transposed ? -2 : -1] &&
               "the operands of a product do not fit");
  Shape shape = dense.getShape();
  shape[pattern.getRank() - 2] = pattern.getShape().end()[transposed ? -1 : -2];
  return shape;
}

/// [entries, H], for a dense operand [B, rows, H, K].
inline Shape getSddmmShape(const Pattern &pattern, const Buffer &dense) {
  Shape shape{pattern.getNumEntries()};
  for (int dim = pattern.getRank() - 1; dim + 1 < dense.getRank(); ++dim)
    shape.push_back(dense.getSize(dim));
  return shape;
}

/// The element type of a product of `factor`.
inline SgradElement getProductElement(const Buffer &factor, bool widens) {
  return widens ? getAccumulatorElement(factor.getElement())
                : factor.getElement();
}

/// For a kernel, or a form of one, that cannot round its result.
inline void requireWidening(const char *kernel, const Buffer &factor,
                            bool widens) {
  if (isHalf(factor.getElement()) && !widens)
    fail("on ", getElementName(factor.getElement()), ", this '", kernel,
         "' needs 'widens'");
}

/// How many windows fit along one axis, with a partial last one if `roundUp`.
inline int64_t countWindows(int64_t inputs, int64_t taps, int64_t stride,
                            int64_t padding, int64_t dilation,
                            bool roundUp = false) {
  int64_t room = inputs + checkedProduct(2, padding) -
                 checkedProduct(dilation, taps - 1) - 1 +
                 (roundUp ? stride - 1 : 0);
  return room < 0 ? 0 : room / stride + 1;
}

/// The window that the arguments of `sgrad_rt.rulebook` describe.
template <typename Args>
SiteWindow getSiteWindow(const Args &args) {
  SiteWindow window{};
  window.submanifold = args.subm;
  window.ceilMode = args.ceilMode;
  for (int dim = 0; dim < 3; ++dim) {
    window.size[dim] = args.window[dim];
    window.stride[dim] = args.stride[dim];
    window.dilation[dim] = args.dilation[dim];
    window.padding[dim] =
        args.subm ? checkedProduct(args.dilation[dim], args.window[dim] / 2)
                  : args.padding[dim];
  }
  return window;
}

/// The same for `sgrad_rt.generative_rulebook`.
template <typename Args>
SiteWindow getGenerativeWindow(const Args &args) {
  SiteWindow window{};
  window.generative = true;
  for (int dim = 0; dim < 3; ++dim) {
    window.size[dim] = args.sizes[dim];
    window.extents[dim] = args.sizes[3 + dim];
    window.stride[dim] = args.stride[dim];
    window.dilation[dim] = args.dilation[dim];
    window.padding[dim] = args.padding[dim];
  }
  return window;
}

/// [N, D, H, W] of the sites that `window` makes of those in `grid`.
inline Shape getOutputGrid(const Shape &grid, const SiteWindow &window) {
  if (window.generative)
    return {grid[0], window.extents[0], window.extents[1], window.extents[2]};
  Shape output = grid;
  for (int axis = 0; axis < 3 && !window.submanifold; ++axis)
    output[axis + 1] = countWindows(grid[axis + 1], window.size[axis],
                                    window.stride[axis], window.padding[axis],
                                    window.dilation[axis], window.ceilMode);
  return output;
}

/// What a search with `window` is memoised under.
inline Shape getMemoKey(const SiteWindow &window) {
  Shape key{window.submanifold, window.ceilMode, window.generative};
  for (const auto &list : {window.size, window.stride, window.padding,
                           window.dilation, window.extents})
    key.insert(key.end(), list.begin(), list.end());
  return key;
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_SHAPES_H
