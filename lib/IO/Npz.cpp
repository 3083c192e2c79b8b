//===- Npz.cpp - NumPy's archives of named arrays -------------------------===//

#include "Npz.h"

#include "SparseGrad/Runtime/Call.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <optional>

namespace sgrad::io {

std::vector<std::string> NpzArchive::getKeys() const {
  std::vector<std::string> keys;
  for (StringRef name : zip.getNames())
    if (name.consume_back(".npy"))
      keys.push_back(name.str());
  return keys;
}

bool NpzArchive::contains(const std::string &key) const {
  return zip.contains(key + ".npy");
}

std::pair<NpyHeader, std::string>
NpzArchive::peek(const std::string &key) const {
  uint64_t size = zip.getSize(key + ".npy");
  std::string start(std::min<uint64_t>(size, 1 << 16), '\0');
  zip.read(key + ".npy", start.data(), start.size());
  return {parseNpyHeader(start, size), start};
}

Buffer NpzArchive::readNumbers(const std::string &key,
                               SgradElement element) const {
  return withContext("member " + quote(key), [&] {
    // The header has to account for the size before that much is inflated.
    NpyHeader header = peek(key).first;
    uint64_t size = zip.getSize(key + ".npy");
    Buffer bytes = device.allocate(SGRAD_I8, {int64_t(size)});
    zip.read(key + ".npy", bytes.getData<char>(), size);
    return decodeNpy(header, bytes.getData<char>() + header.dataOffset, element,
                     device);
  });
}

std::string NpzArchive::readText(const std::string &key) const {
  auto [header, start] =
      withContext("member " + quote(key), [&] { return peek(key); });
  std::string text = start.substr(header.dataOffset, 256);
  // This also narrows the 32-bit characters of a Python `str`.
  llvm::erase(text, '\0');
  return text;
}

namespace {

/// A tensor in an archive.
struct Choice {
  std::string name;
  /// Of its members' keys, if it is sparse.
  std::optional<std::string> prefix;
  /// Absent if it cannot be read. It may still be the one that the user means,
  /// so it counts as fitting any type.
  std::optional<Shape> shape;
};

} // namespace

static bool isSparse(const NpzArchive &archive, const std::string &prefix) {
  auto has = [&](const char *part) { return archive.contains(prefix + part); };
  return has("indptr") || (has("data") && (has("format") || has("row")));
}

/// Nothing for text and for Python objects, which accompany data sets.
static std::optional<Choice> describeDense(const NpzArchive &archive,
                                           const std::string &key) {
  try {
    auto [header, start] = archive.peek(key);
    if (!StringRef("OSU").contains(header.kind))
      return Choice{key, std::nullopt, header.shape};
    // `numpy.savez` pickles a sparse array without a word.
    if (header.kind != 'O' || !StringRef(start).contains("scipy.sparse"))
      return std::nullopt;
    return Choice{key, std::nullopt, std::nullopt};
  } catch (const runtime::Error &) {
    return Choice{key, std::nullopt, std::nullopt};
  }
}

static Choice describeSparse(const NpzArchive &archive,
                             const std::string &prefix) {
  std::string name = StringRef(prefix).rtrim("_.").str();
  try {
    return {name, prefix, readSparseShape(archive, prefix)};
  } catch (const runtime::Error &) {
    return {name, prefix, std::nullopt};
  }
}

static std::vector<Choice> listChoices(const NpzArchive &archive) {
  std::vector<Choice> choices;
  std::vector<std::string> keys = archive.getKeys();
  llvm::StringSet<> parts;
  for (StringRef prefix : keys) {
    if (!prefix.consume_back("shape") || !isSparse(archive, prefix.str()))
      continue;
    choices.push_back(describeSparse(archive, prefix.str()));
    for (const char *part : kSparseParts)
      parts.insert(prefix.str() + part);
  }
  for (const std::string &key : keys)
    if (!parts.contains(key))
      if (std::optional<Choice> dense = describeDense(archive, key))
        choices.push_back(*dense);
  return choices;
}

static std::string formatChoices(llvm::ArrayRef<Choice> choices) {
  auto format = [](const Choice &choice) {
    return (choice.name.empty() ? "a tensor without a name"
                                : quote(choice.name)) +
           " (" + (choice.prefix ? "sparse " : "") +
           (choice.shape ? runtime::formatShape(*choice.shape) : "unreadable") +
           ")";
  };
  return choices.empty() ? "no NumPy array of numbers"
                         : llvm::join(llvm::map_range(choices, format), ", ");
}

static Choice choose(const NpzArchive &archive, const TensorSource &source,
                     const SgradType &type) {
  std::vector<Choice> choices = listChoices(archive);
  // The array that `save_npz` writes has no name, so it is found by default.
  for (const Choice &choice : choices)
    if (choice.name == source.member)
      return choice;
  if (!source.member.empty()) {
    if (archive.contains(source.member))
      return {source.member, std::nullopt, std::nullopt};
    fail("the archive has no member ", quote(source.member), "; it holds ",
         formatChoices(choices));
  }

  auto fitting = llvm::filter_to_vector(choices, [&](const Choice &choice) {
    return !choice.shape || fitsShape(*choice.shape, type);
  });
  if (fitting.empty())
    fail("nothing in the archive fits the type ", runtime::formatType(type),
         "; it holds ", formatChoices(choices));
  if (fitting.size() > 1)
    fail("the archive holds ", formatChoices(choices),
         "; name the one to read after a colon, as in ", source.path, ":",
         fitting[0].name);
  return fitting[0];
}

Listing parseNpz(StringRef bytes, const TensorSource &source,
                 const SgradType &type, Device &device) {
  NpzArchive archive(bytes, device);
  Choice choice = choose(archive, source, type);
  if (choice.prefix)
    return readSparse(archive, *choice.prefix, type.element);
  Buffer values = archive.readNumbers(choice.name, type.element);
  return {values.getShape(), Buffer(), values};
}

} // namespace sgrad::io
