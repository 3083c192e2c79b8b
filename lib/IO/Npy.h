//===- Npy.h - NumPy's array format -----------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_IO_NPY_H
#define SPARSEGRAD_LIB_IO_NPY_H

#include "Formats.h"

namespace sgrad::io {

constexpr llvm::StringLiteral kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  /// NumPy's letter for the kind of element: b, i, u, f, S, U or O.
  char kind = 0;
  int64_t itemBytes = 0;
  bool bigEndian = false;
  bool fortranOrder = false;
  Shape shape;
  /// Where the elements start.
  int64_t dataOffset = 0;
};

/// `start` holds at least the header of a file of `fileBytes` bytes. Fails
/// unless the header accounts for exactly that many, or a pickle follows it.
NpyHeader parseNpyHeader(StringRef start, uint64_t fileBytes);

/// Converts the numbers at `data` to row-major `element`s.
Buffer decodeNpy(const NpyHeader &header, const char *data,
                 SgradElement element, Device &device);

/// NumPy's name for the type: "<f4".
std::string getDescriptor(SgradElement element);
std::string formatNpyHeader(StringRef descriptor, const Shape &shape);

} // namespace sgrad::io

#endif // SPARSEGRAD_LIB_IO_NPY_H
