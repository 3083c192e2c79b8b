//===- OtherFormats.cpp - Advice on files that are not read ---------------===//

#include "Number.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace sgrad::io {

static bool isBinary(StringRef bytes) {
  return llvm::any_of(bytes, [](unsigned char c) {
    return c < ' ' && c != '\x1B' && !llvm::isSpace(char(c));
  });
}

/// Whether `line` is two node numbers, perhaps with a weight or a time.
static bool isEdge(StringRef line) {
  llvm::SmallVector<StringRef> fields;
  llvm::SplitString(line, fields, " \t,;");
  return fields.size() >= 2 && fields.size() <= 4 &&
         llvm::all_of(fields, parseNumber) &&
         llvm::all_of(llvm::ArrayRef(fields).take_front(2),
                      [](StringRef field) {
                        Number number = parseNumber(field).value_or(-1);
                        return number >= 0 && number == std::trunc(number);
                      });
}

static bool isEdgeList(StringRef text) {
  llvm::SmallVector<StringRef> lines;
  llvm::SplitString(text, lines, "\r\n");
  llvm::erase_if(lines, [](StringRef line) {
    line = line.ltrim();
    return line.empty() || line.front() == '#' || line.front() == '%';
  });
  // The first line may name the columns.
  return llvm::any_of(llvm::ArrayRef(lines).take_front(2), isEdge);
}

void refuseOtherFormat(StringRef bytes) {
  constexpr size_t kSampleBytes = 1 << 14, kTarMagicOffset = 257;
  constexpr const char *kFormats =
      "tensors are read from .npy and .npz files, and from Matrix Market text, "
      "which starts with '%%MatrixMarket'";
  StringRef start = bytes.take_front(kSampleBytes);
  if (start.substr(kTarMagicOffset).starts_with("ustar"))
    fail("this is a tar archive; unpack it, and name the file inside");
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
    fail("this is UTF-16 text; save it as ASCII or UTF-8");
  if (isBinary(start))
    fail("this is a binary file of another format, or is compressed by another "
         "program than gzip; ",
         kFormats);
  if (isEdgeList(start))
    fail("this looks like a plain edge list, which gives no shape; ", kFormats,
         ". For nodes that count from 0, convert it in Python (a .csv needs "
         "delimiter=',', and a header skiprows=1):\n"
         "  i, j = numpy.loadtxt(FILE, int, usecols=(0, 1), ndmin=2).T\n"
         "  n = max(i.max(), j.max()) + 1\n"
         "  a = scipy.sparse.coo_array((numpy.ones(len(i)), (i, j)), (n, n))\n"
         "  scipy.sparse.save_npz('graph.npz', a)");
  fail("the file starts with ", quote(start.ltrim().take_until([](char c) {
         return c == '\r' || c == '\n';
       })),
       "; ", kFormats);
}

} // namespace sgrad::io
