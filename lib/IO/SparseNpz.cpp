//===- SparseNpz.cpp - SciPy's sparse array format ------------------------===//

#include "Npz.h"

#include "SparseGrad/Runtime/Interop.h"

#include "llvm/ADT/STLExtras.h"

namespace sgrad::io {

using runtime::formatShape;

Shape readSparseShape(const NpzArchive &archive, const std::string &prefix) {
  std::string key = prefix + "shape";
  Buffer sizes = archive.readNumbers(key, SGRAD_I64);
  if (sizes.getRank() != 1 || sizes.getSize(0) > SGRAD_MAX_RANK)
    fail(quote(key), " must list at most ", int(SGRAD_MAX_RANK),
         " sizes, but has the shape ", formatShape(sizes.getShape()));
  Shape shape = llvm::ArrayRef(sizes.getData<int64_t>(), sizes.getSize(0));
  for (int64_t size : shape)
    if (size < 0)
      fail(quote(key), " holds the negative size ", size);
  return shape;
}

namespace {

class SparseReader {
public:
  SparseReader(const NpzArchive &archive, std::string prefix)
      : archive(archive), prefix(std::move(prefix)),
        device(archive.getDevice()) {}

  Listing read(SgradElement element) {
    std::string format = readFormat();
    if (!llvm::is_contained({"bsr", "coo", "csc", "csr", "dia"}, format))
      fail("the format ", quote(format),
           " is not supported; convert the array with tocsr() before saving");
    listing.shape = readSparseShape(archive, prefix);
    listing.values = readNumbers("data", element);
    if (format == "bsr")
      return readBlocks();
    if (format == "dia")
      return readDiagonals();
    Shape data = listing.values.getShape();
    sparseRank = int64_t(listing.shape.size() - data.size()) + 1;
    if (data.empty() || sparseRank < 1 ||
        !std::equal(data.begin() + 1, data.end(),
                    listing.shape.begin() + sparseRank))
      fail(name("data"), " of shape ", formatShape(data),
           " does not fit a tensor of shape ", formatShape(listing.shape));
    count = data[0];
    readCoordinates(format);
    return listing;
  }

private:
  bool has(const char *part) const { return archive.contains(prefix + part); }
  std::string name(const std::string &part) const {
    return quote(prefix + part);
  }

  std::string readFormat() const {
    if (has("format"))
      return archive.readText(prefix + "format");
    if (!has("indptr"))
      return "coo";
    // Graph data sets agree on CSR for their named arrays.
    if (prefix.empty())
      fail("the archive has no member 'format', which tells CSR from CSC; add "
           "format='csr' to numpy.savez, or use scipy.sparse.save_npz");
    return "csr";
  }

  Buffer readNumbers(const std::string &part, SgradElement element) const {
    return archive.readNumbers(prefix + part, element);
  }

  Buffer readIndices(const std::string &key, SgradElement element,
                     const Shape &shape) {
    Buffer indices = readNumbers(key, element);
    if (indices.getShape() != shape)
      fail(name(key), " has the shape ", formatShape(indices.getShape()),
           ", but ", name("shape"), " and ", name("data"), " call for ",
           formatShape(shape));
    return indices;
  }

  void readCoordinates(const std::string &format) {
    SgradElement index = getIndexElement(listing.shape);
    if (format == "coo" && has("coords")) {
      listing.coordinates = readIndices("coords", index, {sparseRank, count});
      for (int dim = 0; dim < sparseRank; ++dim)
        checkRange("coords", dim);
      return;
    }
    // SciPy stores a vector in CSR as a matrix of one row.
    bool vector = format == "csr" && sparseRank == 1;
    if (sparseRank != 2 && !vector)
      fail("a tensor of shape ", formatShape(listing.shape), " with ",
           sparseRank,
           " sparse dimensions needs the format 'coo' and 'coords'");
    listing.coordinates = device.allocate(index, {sparseRank, count});
    if (vector) {
      readOffsets(1);
      readDimension("indices", 0);
    } else if (format == "coo") {
      readDimension("row", 0);
      readDimension("col", 1);
    } else {
      int outer = format == "csc";
      expandOffsets(readOffsets(listing.shape[outer]), outer);
      readDimension("indices", 1 - outer);
    }
  }

  void readDimension(const std::string &key, int dim) {
    Buffer indices =
        readIndices(key, listing.coordinates.getElement(), {count});
    std::copy_n(indices.getData<char>(), indices.getBytes(),
                listing.coordinates.getData<char>() + dim * indices.getBytes());
    checkRange(key, dim);
  }

  void checkRange(const std::string &key, int dim) const {
    runtime::dispatchIndex(listing.coordinates.getElement(), [&](auto zero) {
      auto *indices =
          listing.coordinates.getData<decltype(zero)>() + dim * count;
      for (int64_t i = 0; i < count; ++i)
        if (indices[i] < 0 || indices[i] >= listing.shape[dim])
          fail(name(key), " holds the index ", indices[i], " at position ", i,
               ", but dimension ", dim, " has size ", listing.shape[dim]);
    });
  }

  Buffer readOffsets(int64_t rows) {
    if (rows == std::numeric_limits<int64_t>::max())
      fail(name("indptr"), " cannot describe ", rows, " rows");
    Buffer buffer = readIndices("indptr", SGRAD_I64, {rows + 1});
    const auto *offsets = buffer.getData<int64_t>();
    if (offsets[0] != 0 || offsets[rows] != count)
      fail(name("indptr"), " must run from 0 to ", count, ", but runs from ",
           offsets[0], " to ", offsets[rows]);
    const int64_t *end = offsets + rows + 1;
    if (const int64_t *drop = std::is_sorted_until(offsets, end); drop != end)
      fail(name("indptr"), " decreases from ", drop[-1], " to ", drop[0],
           " at position ", drop - offsets);
    return buffer;
  }

  void expandOffsets(const Buffer &buffer, int dim) const {
    const auto *offsets = buffer.getData<int64_t>();
    runtime::dispatchIndex(listing.coordinates.getElement(), [&](auto zero) {
      auto *rows = listing.coordinates.getData<decltype(zero)>() + dim * count;
      for (int64_t row = 0; row < listing.shape[dim]; ++row)
        std::fill(rows + offsets[row], rows + offsets[row + 1], row);
    });
  }

  void requireMatrix(const char *format, int dataRank) const {
    if (listing.shape.size() != 2 || listing.values.getRank() != dataRank)
      fail("the format '", format, "' needs a matrix and 'data' of rank ",
           dataRank, ", but their shapes are ", formatShape(listing.shape),
           " and ", formatShape(listing.values.getShape()));
  }

  /// BSR is CSR over dense blocks: 'data' is [blocks, height, width].
  Listing readBlocks() {
    requireMatrix("bsr", 3);
    Shape shape = listing.shape;
    int64_t height = listing.values.getSize(1),
            width = listing.values.getSize(2);
    if (!height || !width || shape[0] % height || shape[1] % width)
      fail("blocks of ", height, "x", width, " do not tile a matrix of shape ",
           formatShape(shape));
    listing.shape = {shape[0] / height, shape[1] / width};
    sparseRank = 2;
    count = listing.values.getSize(0);
    withContext("in units of blocks", [&] { readCoordinates("csr"); });

    int64_t total = listing.values.getNumElements();
    Buffer coordinates = device.allocate(SGRAD_I64, {2, total});
    int64_t *rows = coordinates.getData<int64_t>(), *columns = rows + total;
    runtime::dispatchIndex(listing.coordinates.getElement(), [&](auto zero) {
      const auto *blocks = listing.coordinates.getData<decltype(zero)>();
      for (int64_t i = 0; i < total; ++i) {
        int64_t block = i / (height * width);
        rows[i] = blocks[block] * height + i / width % height;
        columns[i] = blocks[count + block] * width + i % width;
      }
    });
    return {shape, coordinates, listing.values.reshape({total})};
  }

  /// In DIA, data[d, j] is the entry in column j of the diagonal `offsets[d]`.
  /// Zeros only fill the diagonals up, so they are left out, as SciPy does.
  Listing readDiagonals() {
    requireMatrix("dia", 2);
    const Buffer &data = listing.values;
    Buffer offsets = readIndices("offsets", SGRAD_I64, {data.getSize(0)});
    // Rounding to the parameter's type must not make more zeros.
    Buffer exact = readNumbers("data", SGRAD_F64);
    auto forEachEntry = [&](auto &&fn) {
      for (int64_t i = 0; i < data.getNumElements(); ++i) {
        int64_t offset = offsets.getData<int64_t>()[i / data.getSize(1)];
        int64_t column = i % data.getSize(1);
        if (column < listing.shape[1] && offset <= column &&
            offset > column - listing.shape[0] &&
            exact.getData<double>()[i] != 0)
          fn(i, column - offset, column);
      }
    };
    forEachEntry([&](int64_t, int64_t, int64_t) { ++count; });

    Listing entries{listing.shape, device.allocate(SGRAD_I64, {2, count}),
                    device.allocate(data.getElement(), {count})};
    int64_t bytes = runtime::getElementBytes(data.getElement()), entry = 0;
    forEachEntry([&](int64_t i, int64_t row, int64_t column) {
      entries.coordinates.getData<int64_t>()[entry] = row;
      entries.coordinates.getData<int64_t>()[count + entry] = column;
      std::copy_n(data.getData<char>() + i * bytes, bytes,
                  entries.values.getData<char>() + entry++ * bytes);
    });
    return entries;
  }

  const NpzArchive &archive;
  const std::string prefix;
  Device &device;
  Listing listing;
  int64_t sparseRank = 0, count = 0;
};

} // namespace

Listing readSparse(const NpzArchive &archive, const std::string &prefix,
                   SgradElement element) {
  return SparseReader(archive, prefix).read(element);
}

/// A CSR matrix of whole blocks as a hybrid one, with an entry for each block.
static Tensor gatherBlocks(const Tensor &matrix, int64_t height, int64_t width,
                           Device &device) {
  Shape shape = matrix.getShape();
  int64_t count = matrix.pattern->getNumEntries() / (height * width);
  Buffer rowStarts = runtime::getOffsets(matrix, device);
  Buffer columns = device.getCoordinates(*matrix.pattern, 1);
  Buffer indices = device.allocate(SGRAD_I64, {2, count});
  Buffer data =
      device.allocate(matrix.values.getElement(), {count, height, width});
  int64_t bytes = runtime::getElementBytes(data.getElement()), block = 0;
  char *next = data.getData<char>();
  for (int64_t row = 0; row < shape[0]; row += height) {
    const int64_t *starts = rowStarts.getData<int64_t>() + row;
    for (int64_t i = 0; i < starts[1] - starts[0]; i += width, ++block) {
      indices.getData<int64_t>()[block] = row / height;
      indices.getData<int64_t>()[count + block] =
          columns.getData<int64_t>()[starts[0] + i] / width;
      for (int64_t start : llvm::ArrayRef(starts, height))
        next = std::copy_n(matrix.values.getData<char>() + (start + i) * bytes,
                           width * bytes, next);
    }
  }
  return runtime::makeCoo(device,
                          {shape[0] / height, shape[1] / width, height, width},
                          indices, data);
}

void writeNpz(llvm::raw_ostream &out, const Tensor &given, const Shape &block,
              Device &device) {
  Shape shape = given.getShape();
  bool isBsr = given.layout == SGRAD_CSR && shape.size() == 2 &&
               block.size() == 2 && block[0] && block[1];
  Tensor tensor =
      isBsr ? gatherBlocks(given, block[0], block[1], device) : given;
  std::vector<ZipMember> members;
  auto add = [&](const std::string &key, const Buffer &array) {
    members.push_back(
        {key + ".npy",
         formatNpyHeader(getDescriptor(array.getElement()), array.getShape()),
         array});
  };
  const runtime::Pattern &pattern = *tensor.pattern;
  bool matrix = pattern.getRank() == 2;
  const char *format = isBsr                                   ? "bsr"
                       : !matrix || tensor.layout == SGRAD_COO ? "coo"
                       : tensor.layout == SGRAD_CSR            ? "csr"
                                                               : "csc";
  members.push_back({"format.npy", formatNpyHeader("|S3", {}) + format, {}});
  add("shape", runtime::borrow(shape.data(), {int64_t(shape.size())}));
  add("data", tensor.values);
  if (!matrix) {
    // Without it SciPy would load a `coo_matrix`, which has two dimensions.
    static constexpr bool kTrue = true;
    add("_is_array", runtime::borrow(&kTrue, {}));
    add("coords", runtime::getIndices(tensor, device));
  } else if (given.layout == SGRAD_COO) {
    add("row", device.getCoordinates(pattern, 0));
    add("col", device.getCoordinates(pattern, 1));
  } else {
    add("indptr", runtime::getOffsets(tensor, device));
    add("indices", device.getCoordinates(pattern, 1));
  }
  writeZip(out, members);
}

} // namespace sgrad::io
