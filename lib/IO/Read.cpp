//===- Read.cpp - Reading a tensor from a file or a literal ---------------===//

#include "Npy.h"
#include "Number.h"

#include "SparseGrad/IO/TensorFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

namespace sgrad::io {

std::string quote(StringRef text) {
  constexpr size_t kMaxLength = 72;
  std::string quoted;
  llvm::raw_string_ostream out(quoted);
  out << '\'';
  out.write_escaped(text.take_front(kMaxLength), /*UseHexEscapes=*/true);
  out << (text.size() > kMaxLength ? "...'" : "'");
  return quoted;
}

TensorSource TensorSource::parse(StringRef text) {
  for (size_t end = text.size(); end != StringRef::npos;
       end = text.rfind(':', end))
    if (llvm::sys::fs::exists(text.take_front(end)))
      return {text.take_front(end).str(), text.substr(end + 1).str()};
  return {text.str()};
}

static Listing parseAnyFormat(StringRef bytes, const TensorSource &source,
                              const SgradType &type, Device &device) {
  Buffer inflated;
  if (bytes.starts_with("\x1F\x8B")) {
    inflated = gunzip(bytes, device);
    bytes = StringRef(inflated.getData<char>(), inflated.getBytes());
  }
  if (bytes.empty())
    fail("the file is empty");
  if (bytes.starts_with("PK"))
    return parseNpz(bytes, source, type, device);
  if (!source.member.empty())
    fail("the file is no .npz archive, so it has no member ",
         quote(source.member));
  if (bytes.starts_with(kNpyMagic))
    return parseNpy(bytes, type.element, device);
  bytes.consume_front("\xEF\xBB\xBF");
  if (!isMatrixMarket(bytes))
    refuseOtherFormat(bytes);
  return parseMatrixMarket(bytes, type.element, device);
}

Tensor parseTensor(StringRef bytes, const TensorSource &source,
                   const SgradType &type, Device &device) {
  return withContext(source.path, [&] {
    // Duplicates are summed before anything is rounded to a half type.
    SgradType wide = type;
    if (runtime::isHalf(type.element))
      wide.element = SGRAD_F32;
    Listing listing = parseAnyFormat(bytes, source, wide, device);
    checkShape(listing, type);
    Tensor tensor = toTensor(std::move(listing), wide, device);
    tensor.values = convertFloats(tensor.values, type.element, device);
    return tensor;
  });
}

Tensor readTensor(const TensorSource &source, const SgradType &type,
                  Device &device) {
  auto file = llvm::MemoryBuffer::getFile(source.path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    fail(source.path, ": cannot read the file: ", file.getError().message());
  return parseTensor((*file)->getBuffer(), source, type, device);
}

std::optional<Tensor> parseLiteral(StringRef text, const SgradType &type,
                                   Device &device) {
  std::optional<Number> number = text.equals_insensitive("true") ? 1
                                 : text.equals_insensitive("false")
                                     ? 0
                                     : parseNumber(text);
  if (!number)
    return std::nullopt;
  Buffer value = device.allocate(type.element, {});
  runtime::dispatchElement(type.element, [&](auto zero) {
    *value.getData<decltype(zero)>() = narrow<decltype(zero)>(*number);
  });
  return toTensor({{}, Buffer(), value}, type, device);
}

} // namespace sgrad::io
