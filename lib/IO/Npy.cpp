//===- Npy.cpp - NumPy's array format -------------------------------------===//

#include "Npy.h"
#include "Number.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>
#include <cstring>

namespace sgrad::io {

namespace endian = llvm::support::endian;
static_assert(llvm::endianness::native == llvm::endianness::little);

/// What follows `key` in the Python dictionary `text`.
static StringRef findValue(StringRef text, StringRef key) {
  size_t position = text.find(key);
  if (position == StringRef::npos)
    fail("the header ", quote(text), " has no '", key.str(), "'");
  return text.substr(position).split(':').second.ltrim();
}

static void parseDescriptor(StringRef value, NpyHeader &header) {
  StringRef descriptor = value.ltrim("'\"").take_until(
      [](char c) { return c == '\'' || c == '"'; });
  header.bigEndian = descriptor.starts_with(">");
  StringRef type = descriptor.ltrim("<>|=");
  if (type.starts_with("O")) {
    header.kind = 'O';
    return;
  }
  if (type.starts_with("c"))
    fail("complex values (", quote(descriptor), ") are not supported");
  uint32_t count = 0;
  if (type.empty() || !StringRef("biufSU").contains(type[0]) ||
      type.drop_front().getAsInteger(10, count))
    fail("the dtype ", quote(value.split(", 'fortran").first),
         " is not supported");
  header.kind = type[0];
  header.itemBytes = int64_t(count) * (header.kind == 'U' ? 4 : 1);
}

static Shape parseShape(StringRef value) {
  StringRef sizes = value.split(')').first;
  if (!sizes.consume_front("(") || !value.contains(')'))
    fail("expected a shape, but got ", quote(value));
  Shape shape;
  while (!sizes.trim().empty()) {
    auto [size, rest] = sizes.split(',');
    // Python 2 wrote its long integers with an L.
    if (size.trim(" L").getAsInteger(10, shape.emplace_back()))
      fail("expected a size in the shape, but got ", quote(size.trim()));
    sizes = rest;
  }
  return shape;
}

NpyHeader parseNpyHeader(StringRef start, uint64_t fileBytes) {
  if (!start.starts_with(kNpyMagic) || start.size() < 12)
    fail("expected a NumPy header, but got ", quote(start));
  int version = uint8_t(start[6]);
  if (version < 1 || version > 3)
    fail("version ", version, " of the .npy format is not supported");
  size_t begin = version == 1 ? 10 : 12;
  size_t length = version == 1 ? endian::read16le(start.data() + 8)
                               : endian::read32le(start.data() + 8);
  StringRef text = start.substr(begin, length);
  if (text.size() != length)
    fail("the header of ", length, " bytes is cut short after ", quote(text));

  NpyHeader header;
  parseDescriptor(findValue(text, "descr"), header);
  StringRef order = findValue(text, "fortran_order");
  header.fortranOrder = order.starts_with("True");
  if (!header.fortranOrder && !order.starts_with("False"))
    fail("expected True or False for 'fortran_order', but got ", quote(order));
  header.shape = parseShape(findValue(text, "shape"));
  header.dataOffset = int64_t(begin + length);
  if (header.kind == 'O')
    return header;

  uint64_t wanted = runtime::checkedProduct(
      runtime::getNumElements(header.shape), header.itemBytes);
  if (uint64_t found = fileBytes - header.dataOffset; found != wanted)
    fail("an array of shape ", runtime::formatShape(header.shape), " takes ",
         wanted, " bytes, but ", found, " follow the header");
  return header;
}

template <typename T>
static Number load(const char *item, bool bigEndian) {
  std::array<char, sizeof(T)> bytes;
  std::memcpy(bytes.data(), item, sizeof(T));
  if (bigEndian)
    std::reverse(bytes.begin(), bytes.end());
  return Number(llvm::bit_cast<T>(bytes));
}

using Loader = Number (*)(const char *item, bool bigEndian);

static Loader getLoader(StringRef type) {
  static constexpr std::pair<llvm::StringLiteral, Loader> kLoaders[] = {
      {"b1", [](const char *item, bool) { return Number(*item != 0); }},
      {"i1", load<int8_t>},
      {"i2", load<int16_t>},
      {"i4", load<int32_t>},
      {"i8", load<int64_t>},
      {"u1", load<uint8_t>},
      {"u2", load<uint16_t>},
      {"u4", load<uint32_t>},
      {"u8", load<uint64_t>},
      {"f2", load<_Float16>},
      {"f4", load<float>},
      {"f8", load<double>}};
  for (auto [name, loader] : kLoaders)
    if (name == type)
      return loader;
  fail("the dtype ", quote(type), " is not a supported type of number");
}

Buffer decodeNpy(const NpyHeader &header, const char *data,
                 SgradElement element, Device &device) {
  if (header.kind == 'O')
    fail("the array holds pickled Python objects; save it with a numeric "
         "dtype, or with scipy.sparse.save_npz if it is sparse");
  std::string type = header.kind + std::to_string(header.itemBytes);
  Loader loader = getLoader(type);
  Buffer result = device.allocate(element, header.shape);
  // A bool's byte may hold any value, so it is never just copied.
  if (element != SGRAD_I1 && !header.bigEndian && !header.fortranOrder &&
      getDescriptor(element).substr(1) == type) {
    std::copy_n(data, result.getBytes(), result.getData<char>());
    return result;
  }

  runtime::dispatchElement(element, [&](auto zero) {
    using T = decltype(zero);
    T *out = result.getData<T>();
    for (int64_t i = 0, count = result.getNumElements(); i < count; ++i) {
      int64_t source = i;
      if (header.fortranOrder) {
        source = 0;
        for (int64_t dim = result.getRank(), rest = i; dim-- > 0;
             rest /= header.shape[dim])
          source = source * header.shape[dim] + rest % header.shape[dim];
      }
      out[i] =
          narrow<T>(loader(data + source * header.itemBytes, header.bigEndian));
    }
  });
  return result;
}

Listing parseNpy(StringRef bytes, SgradElement element, Device &device) {
  NpyHeader header = parseNpyHeader(bytes, bytes.size());
  return {header.shape, Buffer(),
          decodeNpy(header, bytes.data() + header.dataOffset, element, device)};
}

std::string getDescriptor(SgradElement element) {
  if (element == SGRAD_I1)
    return "|b1";
  bool real =
      runtime::getElementInfo(element).kind == runtime::ElementKind::Float;
  return (real ? "<f" : "<i") +
         std::to_string(runtime::getElementBytes(element));
}

std::string formatNpyHeader(StringRef descriptor, const Shape &shape) {
  std::string text = "{'descr': '" + descriptor.str() +
                     "', 'fortran_order': False, 'shape': (";
  for (int64_t size : shape)
    text += std::to_string(size) + ",";
  text += ")}";
  // The elements start at a multiple of 64 bytes.
  std::string prefix = kNpyMagic.str() + std::string{1, 0, 0, 0};
  text.resize(
      llvm::alignTo(prefix.size() + text.size() + 1, 64) - prefix.size(), ' ');
  text.back() = '\n';
  endian::write16le(&prefix[8], text.size());
  return prefix + text;
}

void writeNpy(llvm::raw_ostream &out, const Buffer &buffer) {
  out << formatNpyHeader(getDescriptor(buffer.getElement()), buffer.getShape())
      << StringRef(buffer.getData<char>(), buffer.getBytes());
}

} // namespace sgrad::io
