//===- Zip.h - Zip archives in memory, over libzip --------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_IO_ZIP_H
#define SPARSEGRAD_LIB_IO_ZIP_H

#include "Formats.h"

#include "llvm/ADT/ArrayRef.h"

struct zip;

namespace sgrad::io {

class ZipReader {
public:
  /// `bytes` must outlive the reader.
  explicit ZipReader(StringRef bytes);

  /// They live as long as the reader.
  std::vector<StringRef> getNames() const;
  bool contains(const std::string &name) const;
  /// The size that the member claims, if its compressed size makes that
  /// possible.
  uint64_t getSize(const std::string &name) const;
  /// Inflates the first `count` bytes. If that is all of them, also checks
  /// their checksum and that no more follow.
  void read(const std::string &name, char *data, uint64_t count) const;

private:
  uint64_t archiveBytes;
  std::unique_ptr<zip, void (*)(zip *)> archive;
};

struct ZipMember {
  std::string name;
  /// The content is these two in a row.
  std::string head;
  Buffer body;
};

/// Uncompressed, and the same bytes at any time.
void writeZip(llvm::raw_ostream &out, llvm::ArrayRef<ZipMember> members);

} // namespace sgrad::io

#endif // SPARSEGRAD_LIB_IO_ZIP_H
