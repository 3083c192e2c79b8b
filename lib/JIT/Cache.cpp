//===- Cache.cpp - Keeps artifacts on disk --------------------------------===//
//
// An entry is one file, named after a hash of all that shapes the code. It
// holds a checksum and then the artifact. A file is renamed into place when it
// is whole, so nobody takes a lock, and two processes that miss both compile.
//
// LLVM's `localCache` and `TempFile` are not used, because they install signal
// handlers in the host's process.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/JIT/Cache.h"
#include "Libraries.h"

#include "SparseGrad/Conversion/GpuKernels.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LEB128.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/TargetParser/Host.h"

#include <unistd.h>

using namespace llvm;
namespace fs = llvm::sys::fs;

namespace sgrad {
namespace {

/// Numbers and strings, written so that no two sequences have the same bytes.
class Record {
public:
  void add(uint64_t number) {
    raw_string_ostream out(bytes);
    encodeULEB128(number, out);
  }
  void add(StringRef text) {
    add(text.size());
    bytes += text;
  }
  template <typename Range>
  void addAll(const Range &items) {
    add(items.size());
    for (const auto &item : items)
      add(item);
  }

  std::string bytes;
};

} // namespace

static std::string digest(StringRef bytes) {
  return toHex(BLAKE3::hash(arrayRefFromStringRef(bytes)), /*LowerCase=*/true);
}

static std::vector<std::string> getHostFeatures() {
  std::vector<std::string> features;
  for (const auto &[feature, isPresent] : sys::getHostCPUFeatures())
    if (isPresent)
      features.push_back(feature.str());
  sort(features);
  return features;
}

static std::string computeKey(StringRef source, StringRef name,
                              const CompileOptions &options) {
  Record key;
  key.addAll(identifyLibraries());
  key.add(sys::getHostCPUName());
  key.addAll(getHostFeatures());
  key.add(source);
  // The code's messages quote it.
  key.add(name);

  // These bindings stop compiling when a struct gains a field.
  const auto &[device, optimize, checkFinite, derivatives, onlyDerivatives,
               configurePasses] = options;
  key.add(static_cast<uint64_t>(device));
  key.add(optimize);
  key.add(checkFinite);
  key.add(onlyDerivatives);
  key.add(derivatives.size());
  for (const auto &[function, wrt, split, results] : derivatives) {
    key.add(function);
    key.addAll(wrt);
    key.add(split);
    key.addAll(results);
  }
  if (device == runtime::DeviceKind::CUDA)
    if (auto libdevice = MemoryBuffer::getFile(getLibdevicePath()))
      key.add((*libdevice)->getBuffer());
  return digest(key.bytes);
}

static std::string serialize(const Artifact &artifact) {
  const auto &[functions, objects] = artifact;
  Record record;
  record.add(functions.size());
  for (const auto &[name, symbol, signature] : functions)
    for (StringRef text : {name, symbol, signature})
      record.add(text);
  record.add(objects.size());
  for (ArrayRef<char> object : objects)
    record.add(StringRef(object.data(), object.size()));
  return std::move(record.bytes);
}

static Artifact deserialize(StringRef bytes) {
  DataExtractor data(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/0);
  uint64_t offset = 0;
  auto readNumber = [&] { return data.getULEB128(&offset); };
  auto readText = [&] { return data.getBytes(&offset, readNumber()); };
  Artifact artifact;
  artifact.functions.resize(readNumber());
  for (auto &[name, symbol, signature] : artifact.functions)
    for (std::string *text : {&name, &symbol, &signature})
      *text = readText();
  artifact.objects.resize(readNumber());
  for (SmallVector<char, 0> &object : artifact.objects)
    append_range(object, readText());
  return artifact;
}

/// It covers the key too, so an entry is of no use under another's name.
static std::string computeChecksum(StringRef key, StringRef payload) {
  return digest((key + payload).str());
}

/// `pruneCache` deletes only files with this prefix.
static std::string getEntryPath(StringRef folder, StringRef key) {
  return (folder + "/llvmcache-" + key).str();
}

static std::optional<Artifact> readEntry(StringRef folder, StringRef key) {
  int file = -1;
  if (fs::openFileForRead(getEntryPath(folder, key), file))
    return std::nullopt;
  scope_exit closer([&] { close(file); });
  // An entry is code to run, so nobody else may have written it.
  fs::file_status status;
  if (fs::status(file, status) || status.getUser() != geteuid() ||
      (status.permissions() & (fs::group_write | fs::others_write)))
    return std::nullopt;
  SmallString<0> bytes;
  if (errorToBool(fs::readNativeFileToEOF(file, bytes)))
    return std::nullopt;
  StringRef payload = bytes.substr(key.size());
  if (!bytes.starts_with(computeChecksum(key, payload)))
    return std::nullopt;
  // Pruning goes by the time of the last access, which a mount may not keep.
  std::ignore = fs::setLastAccessAndModificationTime(
      file, std::chrono::system_clock::now());
  return deserialize(payload);
}

static void writeEntry(StringRef folder, StringRef key,
                       const Artifact &artifact) {
  std::string path = getEntryPath(folder, key);
  // Only the suffix is a model: the folder's name may hold a '%' too.
  SmallString<16> suffix;
  fs::createUniquePath(".%%%%%%%%%%%%", suffix, /*MakeAbsolute=*/false);
  std::string draft = path + suffix.c_str();
  int file = -1;
  if (fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all) ||
      fs::openFileForWrite(draft, file, fs::CD_CreateNew, fs::OF_None,
                           fs::owner_read | fs::owner_write))
    return;
  std::string payload = serialize(artifact);
  raw_fd_ostream out(file, /*shouldClose=*/true);
  out << computeChecksum(key, payload) << payload;
  out.close();
  if (out.has_error() || fs::rename(draft, path))
    std::ignore = fs::remove(draft);
  out.clear_error();
}

static void prune(StringRef folder) {
  CachePruningPolicy policy;
  policy.Interval = std::chrono::seconds(0);
  policy.Expiration = std::chrono::hours(30 * 24);
  policy.MaxSizeBytes = 512 << 20;
  policy.MaxSizeFiles = 4096;
  pruneCache(folder, policy);
}

std::string getCacheFolder() {
  if (auto chosen = sys::Process::GetEnv("SPARSEGRAD_CACHE_DIR"))
    return *chosen;
  SmallString<128> folder;
  if (!sys::path::cache_directory(folder))
    return "";
  sys::path::append(folder, "sparsegrad");
  return std::string(folder);
}

Expected<Artifact> compileCached(StringRef folder, StringRef source,
                                 StringRef name,
                                 const CompileOptions &options) {
  if (folder.empty() || options.configurePasses)
    return compileArtifact(source, name, options);
  runtime::ForkGuard guard;
  std::string key = computeKey(source, name, options);
  if (std::optional<Artifact> cached = readEntry(folder, key))
    return std::move(*cached);
  Expected<Artifact> artifact = compileArtifact(source, name, options);
  if (artifact) {
    writeEntry(folder, key, *artifact);
    prune(folder);
  }
  return artifact;
}

} // namespace sgrad
