//===- Formats.h - What the file formats have in common ---------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_IO_FORMATS_H
#define SPARSEGRAD_LIB_IO_FORMATS_H

#include "SparseGrad/IO/TensorFile.h"

#include "llvm/ADT/StringRef.h"

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace sgrad::io {

using llvm::StringRef;
using runtime::Buffer;
using runtime::Device;
using runtime::fail;
using runtime::Shape;
using runtime::Tensor;

/// A tensor as a file lists it. Every format is read into this, so that any
/// file feeds any layout.
struct Listing {
  Shape shape;
  /// [sparse dimensions, n]: in range, in any order, with duplicates. Absent if
  /// the tensor is dense.
  Buffer coordinates;
  /// [n, block...], or all elements of a dense tensor.
  Buffer values;
};

/// The narrowest index type for the coordinates of a tensor of `shape`.
SgradElement getIndexElement(const Shape &shape);

/// Checks the shape against `type` and changes to its layout. The values have
/// its element type already.
Tensor toTensor(Listing listing, const SgradType &type, Device &device);

bool fitsShape(const Shape &shape, const SgradType &type);
/// Fails unless the listing has a shape that `type` admits.
void checkShape(const Listing &listing, const SgradType &type);

/// Shares `values` if they are of that type already.
Buffer convertFloats(const Buffer &values, SgradElement element,
                     Device &device);

Listing parseNpy(StringRef bytes, SgradElement element, Device &device);
/// Reads the source's member, or else the only tensor that fits `type`.
Listing parseNpz(StringRef bytes, const TensorSource &source,
                 const SgradType &type, Device &device);
bool isMatrixMarket(StringRef text);
Listing parseMatrixMarket(StringRef text, SgradElement element, Device &device);
/// Says what a file of none of these formats is, and how to convert it.
[[noreturn]] void refuseOtherFormat(StringRef bytes);

/// The content of a gzip file, as i8.
Buffer gunzip(StringRef bytes, Device &device);

void writeNpy(llvm::raw_ostream &out, const Buffer &buffer);
/// A CSR matrix that is made of whole blocks of the shape `block` is saved as
/// BSR.
void writeNpz(llvm::raw_ostream &out, const Tensor &tensor, const Shape &block,
              Device &device);

/// `text` in quotes for a message: cut short, with unprintable bytes escaped.
std::string quote(StringRef text);

/// Runs `fn`, and starts the message of its failure with `context`.
template <typename Fn>
auto withContext(const std::string &context, Fn &&fn) {
  try {
    return fn();
  } catch (const runtime::Error &error) {
    fail(context, ": ", error.what());
  }
}

} // namespace sgrad::io

#endif // SPARSEGRAD_LIB_IO_FORMATS_H
