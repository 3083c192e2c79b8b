//===- FuzzFiles.cpp - A libFuzzer target for the tensor file readers -----===//

#include "Formats.h"
#include "Zip.h"

#include "SparseGrad/IO/TensorFile.h"

#include "llvm/Support/raw_ostream.h"

using namespace sgrad;

/// Checksums stop a fuzzer, so "ZIP\nname\ncontent|||name\ncontent" is packed
/// into a sound archive here.
static std::string pack(llvm::StringRef text) {
  std::map<std::string, std::string> contents;
  while (!text.empty()) {
    auto [member, rest] = text.split("|||");
    auto [name, content] = member.split('\n');
    contents[name.str() + ".npy"] = content.str();
    text = rest;
  }
  std::vector<io::ZipMember> members;
  members.reserve(contents.size());
  for (const auto &[name, content] : contents)
    members.push_back({name, content, {}});
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  io::writeZip(out, members);
  return bytes;
}

/// The first two bytes choose the type to read, and the member.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static runtime::Ref<runtime::Device> device =
      runtime::Device::open({runtime::DeviceKind::CPU, 1, 1 << 24});
  if (size < 2)
    return -1;
  SgradType type{};
  type.layout = SgradLayout(SGRAD_DENSE + data[0] % 4);
  type.rank = type.layout == SGRAD_DENSE ? data[1] % 4 : 2 + data[1] % 2;
  type.element = SgradElement(data[0] / 4 % 7);
  if (type.layout != SGRAD_DENSE) {
    type.element = data[0] / 4 % 2 ? SGRAD_F64 : SGRAD_F32;
    type.sparseRank =
        type.layout == SGRAD_COO ? 1 + data[1] / 4 % type.rank : 2;
  }
  std::fill_n(type.shape, type.rank, -1);

  llvm::StringRef bytes(reinterpret_cast<const char *>(data) + 2, size - 2);
  io::TensorSource source{"input", data[1] & 0x80 ? "adj" : ""};
  std::string archive;
  try {
    if (bytes.consume_front("ZIP\n"))
      bytes = archive = pack(bytes);
    runtime::Tensor tensor = io::parseTensor(bytes, source, type, *device);
    if (tensor.pattern)
      io::writeNpz(llvm::nulls(), tensor, {}, *device);
  } catch (const runtime::Error &) {
    return 0;
  }
  return 0;
}
