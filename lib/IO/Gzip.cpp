//===- Gzip.cpp - Files compressed by gzip, over zlib ---------------------===//

#include "Formats.h"

#include "llvm/ADT/ScopeExit.h"

#include <algorithm>

#define ZLIB_CONST
#include <zlib.h>

namespace sgrad::io {

Buffer gunzip(StringRef bytes, Device &device) {
  constexpr int kGzipHeader = 16;
  // zlib counts in 32 bits.
  constexpr int64_t kMaxStep = 1 << 30;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kGzipHeader) != Z_OK)
    fail("out of memory for zlib");
  llvm::scope_exit end([&] { inflateEnd(&stream); });

  // The size in the file's last bytes may be wrong, so the buffer grows.
  Buffer out = device.allocate(SGRAD_I8, {2 * int64_t(bytes.size())});
  int64_t size = 0;
  for (int status = Z_OK; status != Z_STREAM_END || !bytes.empty();) {
    // A file may hold several streams in a row, as bgzip writes it.
    if (status == Z_STREAM_END)
      inflateReset(&stream);
    if (size == out.getBytes()) {
      Buffer larger = device.allocate(SGRAD_I8, {2 * size});
      device.copy(larger.getData(), out.getData(), size);
      out = larger;
    }
    stream.next_in = bytes.bytes_begin();
    stream.avail_in = std::min<int64_t>(bytes.size(), kMaxStep);
    stream.next_out = out.getData<Bytef>() + size;
    stream.avail_out = std::min(out.getBytes() - size, kMaxStep);
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR)
      fail("the gzip file is cut short");
    if (status != Z_OK && status != Z_STREAM_END)
      fail("the gzip file is damaged: ",
           stream.msg ? stream.msg : zError(status));
    bytes = bytes.drop_front(stream.next_in - bytes.bytes_begin());
    size = stream.next_out - out.getData<Bytef>();
  }
  return out.reshape({size});
}

} // namespace sgrad::io
