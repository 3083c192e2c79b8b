//===- Arguments.cpp - Binds files and literals to parameters -------------===//

#include "Arguments.h"

#include "SparseGrad/IO/TensorFile.h"
#include "SparseGrad/Runtime/Blocks.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace sgrad::run {

using namespace runtime;
namespace fs = llvm::sys::fs;

/// The file called `name` in `directory`, or an empty path.
static std::string findFile(const std::string &directory,
                            const std::string &name) {
  std::string found;
  if (directory.empty() || name.empty() || llvm::is_contained(name, '/'))
    return found;
  for (const char *extension : {".npy", ".npz", ".mtx"}) {
    std::string path = llvm::join_items("", directory, "/", name, extension);
    if (!fs::exists(path))
      continue;
    if (!found.empty())
      fail("both ", found, " and ", path, " could be '", name, "'; remove one");
    found = path;
  }
  // A download that was kept beside its content is no rival.
  std::string compressed = directory + "/" + name + ".mtx.gz";
  return found.empty() && fs::exists(compressed) ? compressed : found;
}

static std::string describeParameter(const Program &program, size_t i) {
  const std::string &name = program.parameterNames[i];
  return "parameter " + std::to_string(i) +
         (name.empty() ? "" : " '" + name + "'");
}

/// A file or a literal for each of the entry point's parameters.
static std::vector<std::string> bindInputs(const Program &program,
                                           const Options &options) {
  if (!options.inputDir.empty() && !fs::is_directory(options.inputDir))
    fail("--input-dir ", options.inputDir, " is not a folder");
  std::vector<std::string> sources, unbound;
  for (const std::string &name : program.parameterNames) {
    sources.push_back(findFile(options.inputDir, name));
    size_t i = sources.size() - 1;
    if (!sources[i].empty())
      continue;
    if (unbound.size() < options.inputs.size())
      sources[i] = options.inputs[unbound.size()];
    unbound.push_back(describeParameter(program, i) + " (" +
                      formatType(program.function->types[i]) + ")");
  }
  if (unbound.size() != options.inputs.size())
    fail("@", program.entry, " takes ", unbound.size(), " --input",
         options.inputDir.empty() ? "" : " besides the files in ",
         options.inputDir, ", but got ", options.inputs.size(),
         unbound.empty() ? "" : ": ", llvm::join(unbound, ", "));
  return sources;
}

static std::vector<std::string> bindCotangents(const Program &program,
                                               const Options &options) {
  const SgradFunction &function = *program.function;
  size_t count = function.numParameters - program.getNumParameters();
  if (options.cotangents.empty()) {
    if (count == 1 && function.types[program.getNumParameters()].rank == 0)
      return {"1"};
    if (options.checkGrad)
      return {};
  }
  if (options.cotangents.size() != count)
    fail("@", program.entry, " takes ", count,
         " --cotangent, one for each floating-point result, but got ",
         options.cotangents.size());
  return options.cotangents;
}

static Tensor readArgument(const std::string &source, const SgradType &type,
                           const Shape &block, Device &host) {
  io::TensorSource file = io::TensorSource::parse(source);
  if (type.rank == 0) {
    if (std::optional<Tensor> literal = io::parseLiteral(source, type, host))
      return *literal;
    if (!fs::exists(file.path))
      fail("'", source, "' is neither a number nor a file");
  }
  Tensor tensor = io::readTensor(file, type, host);
  if (block.empty())
    return tensor;
  PatternRef filled = fillBlocks(host, *tensor.pattern, block);
  return {tensor.layout, tensor.deviceKind, filled,
          host.align(tensor.values, *tensor.pattern, *filled)};
}

std::vector<Tensor> readArguments(const Program &program,
                                  const Options &options, Device &host) {
  std::vector<std::string> sources = bindInputs(program, options);
  bool isForward = !options.tangents.empty();
  llvm::append_range(sources, isForward ? options.tangents
                                        : bindCotangents(program, options));
  std::vector<Tensor> arguments;
  size_t count = program.getNumParameters();
  for (size_t i = 0; i < sources.size(); ++i) {
    try {
      arguments.push_back(readArgument(sources[i], program.function->types[i],
                                       program.blocks[i], host));
    } catch (const Error &error) {
      fail(i < count ? describeParameter(program, i)
                     : (isForward ? "tangent " : "cotangent ") +
                           std::to_string(i - count),
           ": ", error.what());
    }
  }
  return arguments;
}

} // namespace sgrad::run
