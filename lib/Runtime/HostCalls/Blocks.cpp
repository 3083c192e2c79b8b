//===- Blocks.cpp - Patterns that are made of whole blocks ----------------===//
//
// This runs once for a pattern. So the host lists the coordinates for every
// device, and leaves only the sorting to it.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Runtime/Blocks.h"
#include "Generated/HostCalls.h"

namespace sgrad::runtime {

/// A pattern of `shape` with `copies` entries for each of `source`'s. `place`
/// takes a level, a coordinate of `source` and a copy, and gives a coordinate.
template <typename Place>
static PatternRef mapEntries(Device &device, const Pattern &source,
                             int64_t copies, const Shape &shape, Place place) {
  int64_t count = checkedProduct(source.getNumEntries(), copies);
  checkNumEntries(count);
  Buffer coordinates = device.allocate(SGRAD_I64, {source.getRank(), count});
  Buffer staged = device.allocateOnHost(count * int64_t(sizeof(int64_t)));
  auto *list = static_cast<int64_t *>(staged.getData());
  for (int level = 0; count && level < source.getRank(); ++level) {
    Buffer from = device.getCoordinates(source, level);
    device.copyToHost(list, from.getData(), from.getBytes());
    for (int64_t i = count; i--;)
      list[i] = place(level, list[i / copies], i % copies);
    device.copyFromHost(coordinates.getData<int64_t>() + level * count, list,
                        staged.getBytes());
  }
  return device.fromCoordinates(coordinates, shape).pattern;
}

namespace {
/// Null if that is the pattern which remembers it, where it would be a cycle.
struct Filled {
  PatternRef pattern;
};
} // namespace

static Filled buildFilled(Device &device, const Pattern &pattern,
                          const Shape &block) {
  Shape grid = pattern.getShape(), strides(block.size());
  int64_t size = 1;
  for (size_t level = block.size(); level--;) {
    grid[level] /= block[level];
    strides[level] = std::exchange(size, checkedProduct(size, block[level]));
  }
  PatternRef blocks = mapEntries(
      device, pattern, 1, grid,
      [&](int level, int64_t index, int64_t) { return index / block[level]; });
  if (checkedProduct(blocks->getNumEntries(), size) == pattern.getNumEntries())
    return {};
  return {mapEntries(device, *blocks, size, pattern.getShape(),
                     [&](int level, int64_t index, int64_t element) {
                       return index * block[level] +
                              element / strides[level] % block[level];
                     })};
}

PatternRef fillBlocks(Device &device, const Pattern &pattern, Shape block) {
  const Shape &shape = pattern.getShape();
  if (block.size() != shape.size())
    fail("a block of rank ", block.size(), " does not fit a pattern of rank ",
         shape.size());
  for (size_t level = 0; level < shape.size(); ++level) {
    if (!block[level])
      block[level] = std::max<int64_t>(shape[level], 1);
    if (block[level] < 0 || shape[level] % block[level])
      fail("blocks of size ", block[level], " do not tile a dimension of size ",
           shape[level]);
  }
  const Filled &filled = pattern.memoize<Filled>(
      block, [&] { return buildFilled(device, pattern, block); });
  return filled.pattern ? filled.pattern : PatternRef(&pattern);
}

PatternRef host::fillBlocks(Context &context, const FillBlocksArgs &args) {
  return runtime::fillBlocks(context.device, args.pattern, args.block);
}

} // namespace sgrad::runtime
