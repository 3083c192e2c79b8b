//===- Interop.cpp - Tensors from and to a host's own arrays --------------===//

#include "SparseGrad/Runtime/Interop.h"
#include "Checks.h"

#include <algorithm>

namespace sgrad::runtime {

/// The sizes of the sparse dimensions, which `values` [count, block...] leaves.
static Shape getLevels(const Shape &shape, int64_t count,
                       const Buffer &values) {
  Shape sizes = values ? values.getShape() : Shape();
  if (sizes.empty() || sizes[0] != count)
    fail("expected values for ", count, " entries, but they have the shape ",
         formatShape(sizes));
  if (sizes.size() > shape.size() || shape.size() > SGRAD_MAX_RANK ||
      !std::equal(sizes.rbegin(), sizes.rend() - 1, shape.rbegin()))
    fail("values of shape ", formatShape(sizes),
         " do not fit a sparse tensor of shape ", formatShape(shape));
  checkSizes(shape);
  return {shape.begin(), shape.end() - (values.getRank() - 1)};
}

static void checkIndices(const char *name, const Buffer &indices, int rank) {
  if (indices.getRank() != rank)
    fail("the ", name, " must have rank ", rank, ", but have rank ",
         indices.getRank());
  dispatchIndex(indices.getElement(), [](auto) {});
}

static const Pattern &getPattern(const Tensor &tensor) {
  if (!tensor.pattern)
    fail("expected a sparse tensor, but got a ",
         tensor.rulebook ? "rulebook" : "dense one");
  return *tensor.pattern;
}

static const Pattern &getPattern(const Tensor &tensor, const Device &device) {
  if (tensor.deviceKind != device.getOptions().kind)
    fail("the tensor is on another kind of device");
  device.checkPlace({}, &getPattern(tensor));
  return *tensor.pattern;
}

Tensor makeDense(Device &device, const Buffer &values) {
  if (!values)
    fail("a dense tensor needs values");
  getNumElements(values.getShape());
  return {SGRAD_DENSE, device.getOptions().kind, nullptr, values};
}

Tensor makeCoo(Device &device, const Shape &shape, const Buffer &indices,
               const Buffer &values) {
  checkIndices("indices", indices, 2);
  Shape levels = getLevels(shape, indices.getSize(1), values);

  return makeSparse(device, SGRAD_COO, device.fromCoordinates(indices, levels),
                    values);
}

Coalesced coalesceRows(Device &device, const Shape &levels,
                       const Buffer &offsets, const Buffer &columns) {
  checkIndices("offsets", offsets, 1);
  checkIndices("indices", columns, 1);

  return device.fromOffsets(offsets, columns, levels);
}

static Tensor makeCompressed(Device &device, SgradLayout layout,
                             const Shape &shape, const Buffer &offsets,
                             const Buffer &indices, const Buffer &values) {
  checkIndices("indices", indices, 1);
  Shape levels = getLevels(shape, indices.getSize(0), values);
  if (layout == SGRAD_CSC) {
    if (levels.size() != 2)
      fail("CSC has two sparse dimensions, but got ", levels.size());
    std::swap(levels[0], levels[1]);
  }
  return makeSparse(device, layout,
                    coalesceRows(device, levels, offsets, indices), values);
}

Tensor makeCsr(Device &device, const Shape &shape, const Buffer &offsets,
               const Buffer &columns, const Buffer &values) {
  return makeCompressed(device, SGRAD_CSR, shape, offsets, columns, values);
}

Tensor makeCsc(Device &device, const Shape &shape, const Buffer &offsets,
               const Buffer &rows, const Buffer &values) {
  return makeCompressed(device, SGRAD_CSC, shape, offsets, rows, values);
}

Tensor withValues(const Tensor &tensor, const Buffer &values) {
  int64_t count = getPattern(tensor).getNumEntries();
  if (values.getRank() < 1 || values.getSize(0) != count)
    fail("expected values for ", count, " entries, but they have the shape ",
         formatShape(values ? values.getShape() : Shape()));
  return {tensor.layout, tensor.deviceKind, tensor.pattern, values};
}

Buffer getIndices(const Tensor &tensor, Device &device) {
  const Pattern &pattern = getPattern(tensor, device);
  int64_t count = pattern.getNumEntries();
  Buffer indices = device.allocate(SGRAD_I64, {pattern.getRank(), count});
  for (int dim = 0; dim < pattern.getRank(); ++dim) {
    Buffer level = device.getCoordinates(
        pattern, tensor.layout == SGRAD_CSC ? 1 - dim : dim);
    device.copy(indices.getData<int64_t>() + dim * count, level.getData(),
                level.getBytes());
  }
  return indices;
}

Buffer getOffsets(const Tensor &tensor, Device &device) {
  const Pattern &pattern = getPattern(tensor, device);
  Shape outer(pattern.getShape().begin(), pattern.getShape().end() - 1);
  int64_t numRows = getNumElements(outer);
  checkedProduct(numRows, sizeof(int64_t));
  return runKernel(device, RowOffsetsArgs{pattern, numRows});
}

} // namespace sgrad::runtime
