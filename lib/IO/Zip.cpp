//===- Zip.cpp - Zip archives in memory, over libzip ----------------------===//

#include "Zip.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/raw_ostream.h"

#include <zip.h>

namespace sgrad::io {

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t *)>;
using Archive = std::unique_ptr<zip_t, void (*)(zip_t *)>;

static Source own(zip_source_t *source) {
  if (!source)
    fail("out of memory for a zip archive");
  return {source, zip_source_free};
}

static Archive open(const Source &source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  llvm::scope_exit finish([&] { zip_error_fini(&error); });
  zip_t *archive = zip_open_from_source(source.get(), flags, &error);
  if (!archive)
    fail("the zip archive is damaged or cut short: ",
         zip_error_strerror(&error));
  // The archive has taken over one reference.
  zip_source_keep(source.get());
  return {archive, zip_discard};
}

ZipReader::ZipReader(StringRef bytes)
    : archiveBytes(bytes.size()),
      archive(open(own(zip_source_buffer_create(bytes.data(), bytes.size(),
                                                /*freep=*/0, nullptr)),
                   ZIP_RDONLY)) {}

std::vector<StringRef> ZipReader::getNames() const {
  std::vector<StringRef> names(zip_get_num_entries(archive.get(), 0));
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = zip_get_name(archive.get(), i, 0);
  return names;
}

bool ZipReader::contains(const std::string &name) const {
  return zip_name_locate(archive.get(), name.c_str(), 0) >= 0;
}

uint64_t ZipReader::getSize(const std::string &name) const {
  constexpr uint64_t kMaxDeflateRatio = 1032;
  zip_stat_t stat;
  if (zip_stat(archive.get(), name.c_str(), 0, &stat) != 0)
    fail("the archive has no such member");
  if (stat.size / kMaxDeflateRatio > archiveBytes)
    fail("it claims ", stat.size, " bytes, more than an archive of ",
         archiveBytes, " bytes can hold");
  return stat.size;
}

void ZipReader::read(const std::string &name, char *data,
                     uint64_t count) const {
  std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> file(
      zip_fopen(archive.get(), name.c_str(), 0), zip_fclose);
  if (!file)
    fail("cannot open it: ", zip_strerror(archive.get()));
  auto readSome = [&](char *to, uint64_t wanted) -> uint64_t {
    int64_t got =
        zip_fread(file.get(), to, std::min<uint64_t>(wanted, 1 << 30));
    if (got < 0)
      fail("cannot read it: ", zip_file_strerror(file.get()));
    return got;
  };
  for (uint64_t done = 0; done < count;) {
    uint64_t got = readSome(data + done, count - done);
    if (got == 0)
      fail("it ends after ", done, " of ", getSize(name), " bytes");
    done += got;
  }
  char extra = 0;
  if (count == getSize(name) && readSome(&extra, 1) != 0)
    fail("it expands beyond its declared ", count, " bytes");
}

static void addMember(zip_t *archive, const ZipMember &member) {
  // libzip takes mutable pointers, but only reads.
  std::vector<zip_buffer_fragment_t> fragments = {
      {reinterpret_cast<uint8_t *>(const_cast<char *>(member.head.data())),
       member.head.size()}};
  if (member.body && member.body.getBytes() > 0)
    fragments.push_back(
        {member.body.getData<uint8_t>(), uint64_t(member.body.getBytes())});
  Source content = own(zip_source_buffer_fragment(
      archive, fragments.data(), fragments.size(), /*freep=*/0));
  int64_t index = zip_file_add(archive, member.name.c_str(), content.get(), 0);
  if (index >= 0)
    zip_source_keep(content.get());
  constexpr time_t kYear2000 = 946684800;
  if (index < 0 || zip_file_set_mtime(archive, index, kYear2000, 0) != 0 ||
      zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0)
    fail("cannot add '", member.name, "': ", zip_strerror(archive));
}

void writeZip(llvm::raw_ostream &out, llvm::ArrayRef<ZipMember> members) {
  Source memory = own(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  Archive archive = open(memory, ZIP_TRUNCATE);
  for (const ZipMember &member : members)
    addMember(archive.get(), member);
  if (zip_close(archive.get()) != 0)
    fail("cannot build the archive: ", zip_strerror(archive.get()));
  std::ignore = archive.release();

  std::vector<char> chunk(1 << 20);
  int64_t got = zip_source_open(memory.get());
  while (got >= 0 &&
         (got = zip_source_read(memory.get(), chunk.data(), chunk.size())) > 0)
    out.write(chunk.data(), got);
  if (got < 0)
    fail("cannot build the archive: ",
         zip_error_strerror(zip_source_error(memory.get())));
}

} // namespace sgrad::io
