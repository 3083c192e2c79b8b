//===- sgrad-compile.cpp - Writes an object file and its header -----------===//

#include "SparseGrad/IO/OutputFiles.h"
#include "SparseGrad/IO/Tool.h"
#include "SparseGrad/JIT/ObjectFile.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Signals.h"

#include <dlfcn.h>

using namespace llvm;
using sgrad::runtime::DeviceKind;
using sgrad::runtime::fail;

static cl::OptionCategory category("sgrad-compile options");
static const cl::cat own(category);
static cl::opt<std::string> input(cl::Positional, cl::Required, own,
                                  cl::desc("<program.mlir>"));
static cl::opt<std::string> output(
    "o", cl::Required, own, cl::value_desc("file"),
    cl::desc("The object file, or the shared library if it ends in .so"));
static cl::opt<std::string>
    header("header", own, cl::value_desc("file"),
           cl::desc("The C header: by default the output's name, with .h"));
static cl::opt<std::string>
    prefix("prefix", own, cl::value_desc("name"),
           cl::desc("What symbols start with: by default the output's name"));
static cl::list<std::string> vjps("vjp", own, cl::value_desc("f:0,1"),
                                  cl::desc("Add f_vjp"));
static cl::list<std::string> splits("split", own, cl::value_desc("f:0,1"),
                                    cl::desc("Add f_forward and f_backward"));
static cl::opt<std::string>
    cpu("mcpu", own, cl::value_desc("name"),
        cl::desc("The processor to assume, or native: by default, any"));
static cl::opt<DeviceKind> device(
    "device", own, cl::desc("Where the code is to run"),
    cl::init(DeviceKind::CPU),
    cl::values(clEnumValN(DeviceKind::CPU, "cpu", "The processor (default)"),
               clEnumValN(DeviceKind::CUDA, "cuda", "An NVIDIA GPU")));
static cl::opt<bool> unoptimized("O0", own,
                                 cl::desc("Turn the optimisations off"));
static cl::opt<bool> checkFinite(
    "check-finite", own,
    cl::desc("Fail at the first op that gives a NaN or an infinity"));

static sgrad::Derivative parseDerivative(StringRef text, bool isSplit) {
  auto [name, list] = text.rsplit(':');
  sgrad::Derivative derivative{name.str(), {}, isSplit};
  SmallVector<StringRef> positions;
  list.split(positions, ',');
  for (StringRef position : positions)
    if (position.getAsInteger(10, derivative.wrt.emplace_back()))
      fail("expected a function and parameters as in 'f:0,1', but got '",
           text.str(), "'");
  return derivative;
}

static sgrad::CompileOptions getOptions() {
  sgrad::CompileOptions options;
  options.device = device;
  options.optimize = !unoptimized;
  options.checkFinite = checkFinite;
  for (const std::string &text : vjps)
    options.derivatives.push_back(parseDerivative(text, /*isSplit=*/false));
  for (const std::string &text : splits)
    options.derivatives.push_back(parseDerivative(text, /*isSplit=*/true));
  return options;
}

static std::unique_ptr<MemoryBuffer> readFile(const std::string &path) {
  auto file = MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    fail(path, ": cannot read the file: ", file.getError().message());
  return std::move(*file);
}

namespace {
struct TemporaryFile {
  explicit TemporaryFile(StringRef extension) {
    if (std::error_code error =
            sys::fs::createTemporaryFile("sgrad", extension, path))
      fail("cannot create a temporary file: ", error.message());
    remover.setFile(path);
    sys::RemoveFileOnSignal(path);
  }

  SmallString<256> path;
  FileRemover remover;
};
} // namespace

/// The library finds the runtime beside itself, or where this tool found it.
static std::unique_ptr<MemoryBuffer> linkLibrary(ArrayRef<char> object) {
  Dl_info info;
  dladdr(reinterpret_cast<void *>(&sgrad::runtime::call), &info);
  SmallString<256> folder;
  std::ignore =
      sys::fs::real_path(sys::path::parent_path(info.dli_fname), folder);
  std::string name = sys::Process::GetEnv("CC").value_or("cc");
  ErrorOr<std::string> linker = sys::findProgramByName(name);
  if (!linker)
    fail("a shared library needs the C compiler '", name, "'; set CC");

  TemporaryFile from("o"), to("so");
  if (Error error = writeToOutput(from.path, [&](raw_ostream &out) {
        out.write(object.data(), object.size());
        return Error::success();
      }))
    fail(toString(std::move(error)));
  if (sys::ExecuteAndWait(
          *linker, {*linker, "-shared", from.path, "-o", to.path, "-L", folder,
                    "-lSparseGradRuntime", "-lm", "-Xlinker", "-soname",
                    "-Xlinker", sys::path::filename(output), "-Xlinker",
                    "-rpath", "-Xlinker", ("$ORIGIN:" + folder).str()}) != 0)
    fail(output, ": ", *linker, " could not link the library");
  return readFile(to.path.c_str());
}

/// Empty for a device such as /dev/null, beside which no header belongs.
static std::string getHeaderPath() {
  if (!header.empty())
    return header;
  if (sgrad::io::isStream(output) && !sys::path::has_extension(output))
    return "";
  SmallString<256> path(output);
  sys::path::replace_extension(path, "h");
  return std::string(path);
}

static void compile() {
  bool isLibrary = StringRef(output).ends_with(".so");
  StringRef stem = sys::path::stem(output);
  if (isLibrary)
    stem.consume_front("lib");
  std::string headerPath = getHeaderPath();
  for (const std::string &path : {output.getValue(), headerPath})
    if (sys::fs::is_regular_file(path) && sys::fs::equivalent(input, path))
      fail(input, " and ", path, " must be different files");

  sgrad::ObjectFile object = sgrad::orThrow(
      sgrad::compileToObject(readFile(input)->getBuffer(), input, getOptions(),
                             prefix.empty() ? stem : StringRef(prefix), cpu));
  sgrad::io::OutputFiles files;
  files.add(output, [&](raw_ostream &out) {
    if (isLibrary)
      out << linkLibrary(object.bytes)->getBuffer();
    else
      out << object.bytes;
  });
  if (!headerPath.empty())
    files.add(headerPath, [&](raw_ostream &out) { out << object.header; });
  files.commit();
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::HideUnrelatedOptions(category);
  return sgrad::io::runTool([&] {
    if (!cl::ParseCommandLineOptions(
            argc, argv, "Compiles a module ahead of time\n", &errs()))
      fail("the command line is not valid; see --help");
    compile();
  });
}
