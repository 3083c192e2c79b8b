//===- Listing.cpp - Any file's entries in any layout ---------------------===//

#include "Number.h"

#include "SparseGrad/Runtime/Call.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace sgrad::io {

SgradElement getIndexElement(const Shape &shape) {
  bool wide = llvm::any_of(shape, [](int64_t size) {
    return size > std::numeric_limits<int32_t>::max();
  });
  return wide ? SGRAD_I64 : SGRAD_I32;
}

static int getSparseRank(const Listing &listing) {
  return listing.coordinates ? int(listing.coordinates.getSize(0)) : 0;
}

static int64_t getCoordinate(const Listing &listing, int dim, int64_t entry) {
  const Buffer &coordinates = listing.coordinates;
  int64_t position = dim * coordinates.getSize(1) + entry;
  return coordinates.getElement() == SGRAD_I32
             ? coordinates.getData<int32_t>()[position]
             : coordinates.getData<int64_t>()[position];
}

/// [count, the sizes from dimension `sparseRank` on].
static Shape getValuesShape(int64_t count, const Shape &shape, int sparseRank) {
  Shape values{count};
  values.insert(values.end(), shape.begin() + sparseRank, shape.end());
  return values;
}

/// Cuts the blocks into those of a tensor with more sparse dimensions. A dense
/// tensor is one block, and loses its parts that are all zero.
template <typename T>
static Listing splitBlocks(const Listing &listing, int sparseRank,
                           Device &device) {
  const Shape &shape = listing.shape;
  int oldRank = getSparseRank(listing);
  int64_t partsPerBlock = runtime::getNumElements(
      {shape.begin() + oldRank, shape.begin() + sparseRank});
  int64_t partSize =
      runtime::getNumElements({shape.begin() + sparseRank, shape.end()});
  int64_t parts = partSize ? listing.values.getNumElements() / partSize : 0;
  const T *values = listing.values.getData<T>();
  auto isKept = [&](int64_t part) {
    return oldRank > 0 ||
           llvm::any_of(llvm::ArrayRef(values + part * partSize, partSize),
                        [](T value) { return value != T(); });
  };
  int64_t count = llvm::count_if(llvm::seq(parts), isKept);

  Listing split{shape, device.allocate(SGRAD_I64, {sparseRank, count}),
                device.allocate(listing.values.getElement(),
                                getValuesShape(count, shape, sparseRank))};
  auto *coordinates = split.coordinates.getData<int64_t>();
  for (int64_t part = 0, entry = 0; part < parts; ++part) {
    if (!isKept(part))
      continue;
    for (int dim = 0; dim < oldRank; ++dim)
      coordinates[dim * count + entry] =
          getCoordinate(listing, dim, part / partsPerBlock);
    int64_t rest = part;
    for (int dim = sparseRank; dim-- > oldRank; rest /= shape[dim])
      coordinates[dim * count + entry] = rest % shape[dim];
    std::copy_n(values + part * partSize, partSize,
                split.values.getData<T>() + entry++ * partSize);
  }
  return split;
}

/// Adds each entry to its place in a block of `result`, which covers the
/// dimensions from `sparseRank` on. Without `blocks` there is only one.
template <typename T>
static void sumIntoBlocks(const Listing &listing, int sparseRank,
                          const int64_t *blocks, const Buffer &result) {
  T *sums = result.getData<T>();
  std::fill_n(sums, result.getNumElements(), T());
  if (result.getNumElements() == 0)
    return;
  const T *values = listing.values.getData<T>();
  int64_t size = listing.values.getNumElements(1, listing.values.getRank());
  for (int64_t entry = 0; entry < listing.values.getSize(0); ++entry) {
    int64_t place = blocks ? blocks[entry] : 0;
    for (int dim = sparseRank; dim < getSparseRank(listing); ++dim)
      place = place * listing.shape[dim] + getCoordinate(listing, dim, entry);
    for (T *sum = sums + place * size, *end = sum + size; sum < end; ++sum)
      *sum = narrow<T>(Number(*sum) + Number(*values++));
  }
}

template <typename T>
static Tensor toDense(const Listing &listing, SgradLayout layout,
                      Device &device) {
  Tensor tensor;
  tensor.layout = layout;
  tensor.values = listing.values;
  if (listing.coordinates) {
    tensor.values = device.allocate(listing.values.getElement(), listing.shape);
    sumIntoBlocks<T>(listing, 0, nullptr, tensor.values);
  }
  return tensor;
}

template <typename T>
static Tensor toSparse(Listing listing, const SgradType &type, Device &device) {
  int sparseRank = type.sparseRank;
  if (getSparseRank(listing) < sparseRank)
    listing = splitBlocks<T>(listing, sparseRank, device);

  Shape levels(listing.shape.begin(), listing.shape.begin() + sparseRank);
  int64_t count = listing.values.getSize(0);
  Buffer leading = listing.coordinates.reshape({sparseRank, count});
  if (type.layout == SGRAD_CSC) {
    char *rows = leading.getData<char>();
    char *columns = rows + leading.getBytes() / 2;
    std::swap_ranges(rows, columns, columns);
    std::swap(levels[0], levels[1]);
  }
  runtime::Coalesced coalesced = device.fromCoordinates(leading, levels);
  if (getSparseRank(listing) == sparseRank)
    return runtime::makeSparse(device, type.layout, coalesced, listing.values);

  Buffer values = device.allocate(
      type.element, getValuesShape(coalesced.pattern->getNumEntries(),
                                   listing.shape, sparseRank));
  sumIntoBlocks<T>(listing, sparseRank, coalesced.positions.getData<int64_t>(),
                   values);
  return {type.layout, runtime::DeviceKind::CPU, coalesced.pattern, values};
}

bool fitsShape(const Shape &shape, const SgradType &type) {
  return std::equal(type.shape, type.shape + type.rank, shape.begin(),
                    shape.end(), [](int64_t wanted, int64_t found) {
                      return wanted < 0 || wanted == found;
                    });
}

void checkShape(const Listing &listing, const SgradType &type) {
  if (!fitsShape(listing.shape, type))
    fail("its shape ", runtime::formatShape(listing.shape),
         " does not fit the type ", runtime::formatType(type));
}

Buffer convertFloats(const Buffer &values, SgradElement element,
                     Device &device) {
  if (values.getElement() == element)
    return values;
  Buffer result = device.allocate(element, values.getShape());
  runtime::dispatchAnyFloat(values.getElement(), [&](auto from) {
    runtime::dispatchAnyFloat(element, [&](auto to) {
      std::transform(values.getData<decltype(from)>(),
                     values.getData<decltype(from)>() + values.getNumElements(),
                     result.getData<decltype(to)>(),
                     [](double value) { return decltype(to)(value); });
    });
  });
  return result;
}

Tensor toTensor(Listing listing, const SgradType &type, Device &device) {
  checkShape(listing, type);
  return runtime::dispatchElement(type.element, [&](auto zero) {
    using T = decltype(zero);
    return type.sparseRank == 0 ? toDense<T>(listing, type.layout, device)
                                : toSparse<T>(std::move(listing), type, device);
  });
}

} // namespace sgrad::io
