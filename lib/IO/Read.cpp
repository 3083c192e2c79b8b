//===- Read.cpp - Reading a tensor from a file or a literal ---------------===//

#include "Npy.h"
#include "Number.h"

#include "SparseGrad/IO/TensorFile.h"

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

static Listing parseAnyFormat(StringRef bytes, SgradElement element,
                              Device &device) {
  Buffer inflated;
  if (bytes.starts_with("\x1F\x8B")) {
    inflated = gunzip(bytes, device);
    bytes = StringRef(inflated.getData<char>(), inflated.getBytes());
  }
  if (bytes.empty())
    fail("the file is empty");
  if (bytes.starts_with(kNpyMagic))
    return parseNpy(bytes, element, device);
  if (bytes.starts_with("PK"))
    return parseNpz(bytes, element, device);
  bytes.consume_front("\xEF\xBB\xBF");
  if (!isMatrixMarket(bytes))
    refuseOtherFormat(bytes);
  return parseMatrixMarket(bytes, element, device);
}

Tensor parseTensor(llvm::MemoryBufferRef file, const SgradType &type,
                   Device &device) {
  return withContext(file.getBufferIdentifier().str(), [&] {
    // Duplicates are summed before anything is rounded to a half type.
    SgradType wide = type;
    if (runtime::isHalf(type.element))
      wide.element = SGRAD_F32;
    Listing listing = parseAnyFormat(file.getBuffer(), wide.element, device);
    checkShape(listing, type);
    Tensor tensor = toTensor(std::move(listing), wide, device);
    tensor.values = convertFloats(tensor.values, type.element, device);
    return tensor;
  });
}

Tensor readTensor(const std::string &path, const SgradType &type,
                  Device &device) {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    fail(path, ": cannot read the file: ", file.getError().message());
  return parseTensor(**file, type, device);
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
