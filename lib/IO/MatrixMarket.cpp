//===- MatrixMarket.cpp - The Matrix Market exchange format ---------------===//
//
// The body is cut into chunks at line ends. A first parallel pass counts each
// chunk's entries, so nothing is allocated on the header's word, and a second
// parses them into their final places.
//
//===----------------------------------------------------------------------===//

#include "Number.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <omp.h>

#include <charconv>
#include <numeric>

namespace sgrad::io {

static bool isBlank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static void skipBlanks(StringRef &text) {
  while (!text.empty() && isBlank(text.front()))
    text = text.drop_front();
}

static StringRef takeWord(StringRef &line) {
  skipBlanks(line);
  size_t length = 0;
  while (length < line.size() && !isBlank(line[length]))
    ++length;
  StringRef word = line.take_front(length);
  line = line.drop_front(length);
  return word;
}

static Number takeNumber(StringRef &line, const char *what) {
  StringRef word = takeWord(line);
  if (word.empty())
    fail("the line ends before its ", what);
  if (std::optional<Number> number = parseNumber(word))
    return *number;
  fail("the ", what, " ", quote(word), " is not a number",
       word.contains(',') ? "; write a decimal point, and blanks between fields"
                          : "");
}

static int64_t takeInteger(StringRef &line, const char *what) {
  skipBlanks(line);
  int64_t value = 0;
  auto [end, status] = std::from_chars(line.begin(), line.end(), value);
  if (status != std::errc() || (end != line.end() && !isBlank(*end)))
    return narrow<int64_t>(takeNumber(line, what));
  line = line.drop_front(end - line.begin());
  return value;
}

static void expectEnd(StringRef line) {
  skipBlanks(line);
  if (!line.empty() && line.front() != '%')
    fail("unexpected ", quote(line.rtrim()), " after the last field");
}

namespace {

enum class Symmetry { General, Symmetric, Skew };

class MatrixMarketReader {
public:
  MatrixMarketReader(StringRef text, Device &device)
      : text(text), newline(text.contains('\n') ? '\n' : '\r'), device(device) {
  }

  Listing read(SgradElement element) {
    StringRef rest = text;
    skipBlanks(rest);
    parseLine(rest.split(newline).first,
              [&](StringRef line) { parseBanner(line); });
    StringRef sizes = takeLine(rest);
    if (sizes.empty())
      fail("the file ends before the line that gives the sizes");
    parseLine(sizes, [&](StringRef line) { parseSizes(line); });
    countEntries(rest);

    listing.values = device.allocate(element, {count});
    if (coordinate)
      listing.coordinates =
          device.allocate(getIndexElement(listing.shape), {2, count});
    runtime::dispatchElement(element, [&](auto zero) {
      using T = decltype(zero);
      if (!coordinate)
        return readArray<T>();
      runtime::dispatchIndex(listing.coordinates.getElement(), [&](auto index) {
        readEntries<T, decltype(index)>();
      });
    });
    return listing;
  }

private:
  /// The next line that is neither blank nor a comment, or an empty one.
  StringRef takeLine(StringRef &rest) const {
    for (skipBlanks(rest); !rest.empty(); skipBlanks(rest)) {
      size_t length = rest.find(newline);
      StringRef line = rest.take_front(length);
      rest = rest.drop_front(line.size());
      if (line.front() != '%')
        return line;
    }
    return {};
  }

  template <typename Parse>
  void parseLine(StringRef line, Parse &&parse) const {
    try {
      parse(line);
    } catch (const runtime::Error &error) {
      fail("line ", 1 + std::count(text.begin(), line.begin(), newline), ", ",
           quote(line.rtrim()), ": ", error.what());
    }
  }

  void parseBanner(StringRef line) {
    std::string lower = line.lower();
    StringRef words = StringRef(lower).ltrim('%');
    if (takeWord(words) != "matrixmarket")
      fail("expected a plain space after '%%MatrixMarket'");
    auto choose = [&](std::initializer_list<StringRef> choices) {
      StringRef word = takeWord(words);
      if (word == "complex")
        fail("complex values are not supported");
      if (!llvm::is_contained(choices, word))
        fail("expected ", llvm::join(choices, " or "), ", but got ",
             quote(word));
      return word;
    };
    choose({"matrix"});
    coordinate = choose({"coordinate", "array"}) == "coordinate";
    valued = choose({"real", "double", "integer", "unsigned-integer",
                     "pattern"}) != "pattern";
    StringRef kind =
        choose({"general", "symmetric", "skew-symmetric", "hermitian"});
    symmetry = kind == "general"          ? Symmetry::General
               : kind == "skew-symmetric" ? Symmetry::Skew
                                          : Symmetry::Symmetric;
    if (!coordinate && !valued)
      fail("an array lists values, so it cannot be a pattern");
  }

  void parseSizes(StringRef line) {
    int64_t rows = takeInteger(line, "row count");
    int64_t columns = takeInteger(line, "column count");
    count = coordinate ? takeInteger(line, "entry count") : 0;
    expectEnd(line);
    if (rows < 0 || columns < 0 || count < 0)
      fail("a size must not be negative");
    if (symmetry != Symmetry::General && rows != columns)
      fail("a symmetric matrix must be square");
    listing.shape = {rows, columns};
    if (coordinate)
      return;
    count = runtime::checkedProduct(rows, columns);
    if (symmetry != Symmetry::General)
      count = (count - rows) / 2 + (symmetry == Symmetry::Skew ? 0 : rows);
  }

  /// Throws the failure that comes first in the file.
  void forEachChunk(llvm::function_ref<void(size_t)> fn) const {
    std::vector<std::exception_ptr> failures(chunks.size());
    int threads = device.getOptions().threads;
    bool isParallel = chunks.size() > 1 && !runtime::isForkedChild();
#pragma omp parallel for schedule(dynamic) if (isParallel)                     \
    num_threads(threads ? threads : omp_get_max_threads())
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      try {
        fn(chunk);
      } catch (...) {
        failures[chunk] = std::current_exception();
      }
    }
    for (const std::exception_ptr &failure : failures)
      if (failure)
        std::rethrow_exception(failure);
  }

  /// Calls `parse` with each entry's line and number.
  template <typename Parse>
  void forEachEntry(Parse &&parse) const {
    forEachChunk([&](size_t chunk) {
      StringRef rest = chunks[chunk];
      for (int64_t entry = starts[chunk]; entry < starts[chunk + 1]; ++entry)
        parseLine(takeLine(rest), [&](StringRef line) { parse(line, entry); });
    });
  }

  void countEntries(StringRef body) {
    constexpr size_t kChunkBytes = 1 << 20;
    for (; !body.empty(); body = body.drop_front(chunks.back().size()))
      chunks.push_back(body.take_front(body.find(newline, kChunkBytes)));
    starts.resize(chunks.size() + 1);
    forEachChunk([&](size_t chunk) {
      int64_t lines = 0;
      for (StringRef rest = chunks[chunk]; !takeLine(rest).empty();)
        ++lines;
      starts[chunk + 1] = lines;
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    if (starts.back() < count)
      fail("the header promises ", count,
           " entries, one on each line, but the file ends after ",
           starts.back());
    if (starts.back() > count)
      forEachEntry([&](StringRef, int64_t entry) {
        if (entry == count)
          fail("the header promises ", count, " entries, but the file has ",
               starts.back());
      });
  }

  template <typename T>
  T mirror(T value) const {
    return symmetry == Symmetry::Skew ? narrow<T>(-Number(value)) : value;
  }

  /// The file lists the columns, or their parts in the lower triangle.
  template <typename T>
  void readArray() {
    T *listed = listing.values.getData<T>();
    forEachEntry([&](StringRef line, int64_t entry) {
      listed[entry] = narrow<T>(takeNumber(line, "value"));
      expectEnd(line);
    });
    Buffer dense = device.allocate(listing.values.getElement(), listing.shape);
    T *out = dense.getData<T>();
    int64_t rows = listing.shape[0], columns = listing.shape[1];
    bool general = symmetry == Symmetry::General;
    for (int64_t column = 0; column < columns && rows > 0; ++column) {
      for (int64_t row = general ? 0 : column; row < rows; ++row) {
        bool implied = symmetry == Symmetry::Skew && row == column;
        T value = out[row * columns + column] = implied ? T() : *listed++;
        if (!general && row != column)
          out[column * columns + row] = mirror(value);
      }
    }
    listing.values = dense;
  }

  int64_t takeIndex(StringRef &line, int dim) const {
    const char *what = dim == 0 ? "row" : "column";
    int64_t index = takeInteger(line, what);
    if (index < 1 || index > listing.shape[dim])
      fail("the ", what, " ", index, " is not between 1 and ",
           listing.shape[dim]);
    return index - 1;
  }

  template <typename T, typename Index>
  void readEntries() {
    T *values = listing.values.getData<T>();
    Index *rows = listing.coordinates.getData<Index>(), *columns = rows + count;
    forEachEntry([&](StringRef line, int64_t entry) {
      rows[entry] = takeIndex(line, 0);
      columns[entry] = takeIndex(line, 1);
      values[entry] = valued ? narrow<T>(takeNumber(line, "value")) : T(1);
      expectEnd(line);
      if (symmetry == Symmetry::Skew && rows[entry] == columns[entry] &&
          values[entry] != T())
        fail("a skew-symmetric matrix has zeros on its diagonal");
    });
    if (symmetry != Symmetry::General)
      addMirrorImages(rows, columns, values);
  }

  /// An entry listed with its mirror image would silently count twice.
  template <typename Index>
  void refuseMirrorImages(const Index *rows, const Index *columns) const {
    std::vector<std::pair<Index, Index>> upper;
    for (int64_t i = 0; i < count; ++i)
      if (rows[i] < columns[i])
        upper.emplace_back(columns[i], rows[i]);
    llvm::sort(upper);
    forEachEntry([&](StringRef, int64_t i) {
      if (llvm::binary_search(upper, std::pair(rows[i], columns[i])))
        fail("the entry's mirror image is listed too; keep one triangle, or "
             "call the matrix 'general'");
    });
  }

  template <typename T, typename Index>
  void addMirrorImages(const Index *rows, const Index *columns,
                       const T *values) {
    int64_t below = 0, above = 0;
    for (int64_t i = 0; i < count; ++i) {
      below += rows[i] > columns[i];
      above += rows[i] < columns[i];
    }
    if (below > 0 && above > 0)
      refuseMirrorImages(rows, columns);

    int64_t total = count + below + above;
    Listing whole{listing.shape,
                  device.allocate(listing.coordinates.getElement(), {2, total}),
                  device.allocate(listing.values.getElement(), {total})};
    Index *newRows = whole.coordinates.getData<Index>();
    Index *newColumns = newRows + total;
    T *newValues = whole.values.getData<T>();
    auto append = [&](Index row, Index column, T value) {
      *newRows++ = row;
      *newColumns++ = column;
      *newValues++ = value;
    };
    for (int64_t i = 0; i < count; ++i) {
      append(rows[i], columns[i], values[i]);
      if (rows[i] != columns[i])
        append(columns[i], rows[i], mirror(values[i]));
    }
    listing = whole;
  }

  StringRef text;
  char newline;
  Device &device;

  bool coordinate = false, valued = false;
  Symmetry symmetry = Symmetry::General;
  int64_t count = 0;

  std::vector<StringRef> chunks;
  /// The number of each chunk's first entry, then the total.
  std::vector<int64_t> starts;
  Listing listing;
};

} // namespace

bool isMatrixMarket(StringRef text) {
  skipBlanks(text);
  StringRef words = text.ltrim('%');
  skipBlanks(words);
  return text.starts_with("%") && words.starts_with_insensitive("matrixmarket");
}

Listing parseMatrixMarket(StringRef text, SgradElement element,
                          Device &device) {
  return MatrixMarketReader(text, device).read(element);
}

} // namespace sgrad::io
