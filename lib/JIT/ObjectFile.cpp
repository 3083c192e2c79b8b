//===- ObjectFile.cpp - Compiling ahead of time ---------------------------===//

#include "SparseGrad/JIT/ObjectFile.h"
#include "CNames.h"

using namespace llvm;

namespace sgrad {

static std::string formatHeader(const Artifact &artifact, StringRef prefix) {
  std::string header, guard = toIdentifier("SGRAD_COMPILED_" + prefix + "_H");
  raw_string_ostream out(header);
  out << "/* Written by sgrad-compile. Pass a function's address to sgradCall. "
         "*/\n\n"
      << "#ifndef " << guard << "\n#define " << guard << "\n\n"
      << "#include \"SparseGrad-c/Runtime.h\"\n\n"
      << "#ifdef __cplusplus\nextern \"C\" {\n#endif\n";
  for (const Artifact::Function &function : artifact.functions)
    out << "\n/* " << function.signature << " */\nextern const SgradFunction "
        << function.symbol << ";\n";
  out << "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return header;
}

Expected<ObjectFile> compileToObject(StringRef source, StringRef name,
                                     const CompileOptions &options,
                                     StringRef prefix, StringRef cpu) {
  Expected<Artifact> artifact =
      compileArtifact(source, name, options, {cpu.str(), prefix.str()});
  if (!artifact)
    return artifact.takeError();
  return ObjectFile{std::move(artifact->objects.front()),
                    formatHeader(*artifact, prefix)};
}

} // namespace sgrad
