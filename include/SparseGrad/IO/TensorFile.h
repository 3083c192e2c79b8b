//===- TensorFile.h - Tensors in .npy, .npz and .mtx files ------*- C++ -*-===//
//
// Internal to the tools. Tensors are on the host, `device` is a CPU device, and
// a failure throws a `runtime::Error` that names the file.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_IO_TENSORFILE_H
#define SPARSEGRAD_IO_TENSORFILE_H

#include "SparseGrad/Runtime/Tensor.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace sgrad::io {

struct TensorSource {
  /// From "PATH" or "PATH:MEMBER". The longest path that exists is taken.
  static TensorSource parse(llvm::StringRef text);

  std::string path;
  /// Which tensor of an archive to read. It may be empty if only one fits.
  std::string member = {};
};

/// Reads a NumPy array or archive, a SciPy sparse array or a Matrix Market
/// file, told apart by content and perhaps compressed by gzip, and converts it
/// to the layout and elements of `type`.
runtime::Tensor readTensor(const TensorSource &source, const SgradType &type,
                           runtime::Device &device);
/// The same, given the file's content.
runtime::Tensor parseTensor(llvm::StringRef bytes, const TensorSource &source,
                            const SgradType &type, runtime::Device &device);

/// A number, `true` or `false` as a value of the rank-0 `type`, or nothing if
/// `text` is none of those.
std::optional<runtime::Tensor> parseLiteral(llvm::StringRef text,
                                            const SgradType &type,
                                            runtime::Device &device);

struct NamedTensor {
  std::string name;
  runtime::Tensor tensor;
  /// If the pattern is made of whole blocks, their size in each level.
  runtime::Shape block = {};
};

/// Creates `directory`, and fails unless tensors called `names` can be saved
/// there. This spares a long run whose results would be lost.
void prepareDirectory(const std::string &directory,
                      llvm::ArrayRef<std::string> names);

/// Saves each tensor as `name.npy`, or as `name.npz` if it is sparse. No file
/// appears or changes until all are on the disk.
void writeTensors(const std::string &directory,
                  llvm::ArrayRef<NamedTensor> tensors, runtime::Device &device);

} // namespace sgrad::io

#endif // SPARSEGRAD_IO_TENSORFILE_H
