//===- Npz.h - NumPy's archives of named arrays -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_IO_NPZ_H
#define SPARSEGRAD_LIB_IO_NPZ_H

#include "Npy.h"
#include "Zip.h"

namespace sgrad::io {

/// A member's key is its name without ".npy". Only members that are asked for
/// are inflated.
class NpzArchive {
public:
  NpzArchive(StringRef bytes, Device &device) : zip(bytes), device(device) {}

  Device &getDevice() const { return device; }
  std::vector<std::string> getKeys() const;
  bool contains(const std::string &key) const;

  /// The member's first bytes, and the header among them.
  std::pair<NpyHeader, std::string> peek(const std::string &key) const;
  Buffer readNumbers(const std::string &key, SgradElement element) const;
  std::string readText(const std::string &key) const;

private:
  ZipReader zip;
  Device &device;
};

/// A sparse array is several members, whose keys are a common prefix and these.
constexpr const char *kSparseParts[] = {"format",  "shape",    "data", "indptr",
                                        "indices", "offsets",  "row",  "col",
                                        "coords",  "_is_array"};

Shape readSparseShape(const NpzArchive &archive, const std::string &prefix);
Listing readSparse(const NpzArchive &archive, const std::string &prefix,
                   SgradElement element);

} // namespace sgrad::io

#endif // SPARSEGRAD_LIB_IO_NPZ_H
