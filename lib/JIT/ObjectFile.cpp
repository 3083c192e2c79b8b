//===- ObjectFile.cpp - Compiling ahead of time ---------------------------===//

#include "SparseGrad/JIT/ObjectFile.h"
#include "Codegen.h"
#include "Source.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;

namespace sgrad {

static Expected<std::unique_ptr<TargetMachine>>
createMachine(StringRef cpu, const CompileOptions &options) {
  initializeTarget();
  orc::JITTargetMachineBuilder builder{Triple(sys::getProcessTriple())};
  if (cpu == "native") {
    if (Error error =
            orc::JITTargetMachineBuilder::detectHost().moveInto(builder))
      return error;
  } else if (!cpu.empty()) {
    auto generic = builder.createTargetMachine();
    if (!generic)
      return generic;
    const MCSubtargetInfo &known = *(*generic)->getMCSubtargetInfo();
    if (!known.isCPUStringValid(cpu))
      return createStringError("'" + cpu + "' is no processor of " +
                               builder.getTargetTriple().getArchName());
    builder.setCPU(cpu.str());
    // LLVM would end the process over a 32-bit processor.
    if (builder.getTargetTriple().isX86_64())
      builder.getFeatures().AddFeature("64bit");
  }
  return builder.setRelocationModel(Reloc::PIC_)
      .setCodeModel(CodeModel::Small)
      .setCodeGenOptLevel(options.optimize ? CodeGenOptLevel::Default
                                           : CodeGenOptLevel::None)
      .createTargetMachine();
}

static std::string toIdentifier(const Twine &name) {
  std::string text = name.str();
  std::replace_if(
      text.begin(), text.end(), [](char c) { return !isAlnum(c); }, '_');
  return isDigit(text.front()) ? "_" + text : text;
}

/// Gives the descriptors their public names, and declares them.
static Expected<std::string> exportFunctions(LoweredModule &lowered,
                                             StringRef prefix) {
  std::string declarations;
  for (auto [name, signature] : zip_equal(lowered.names, lowered.signatures)) {
    std::string symbol = toIdentifier(prefix + "_" + name);
    GlobalValue *descriptor =
        lowered.module->getNamedValue((kDescriptorPrefix + name).str());
    descriptor->setName(symbol);
    if (descriptor->getName() != symbol)
      return createStringError("the symbol '" + symbol + "' of @" + name +
                               " is taken; rename the function");
    declarations += "\n/* " + signature + " */\nextern const SgradFunction " +
                    symbol + ";\n";
  }
  std::string guard = toIdentifier("SGRAD_COMPILED_" + prefix + "_H");
  return "/* Written by sgrad-compile. Pass a function's address to sgradCall. "
         "*/\n\n"
         "#ifndef " +
         guard + "\n#define " + guard +
         "\n\n"
         "#include \"SparseGrad-c/Runtime.h\"\n\n"
         "#ifdef __cplusplus\nextern \"C\" {\n#endif\n" +
         declarations + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
}

Expected<ObjectFile> compileToObject(StringRef source, StringRef name,
                                     const CompileOptions &options,
                                     StringRef prefix, StringRef cpu) {
  auto machine = createMachine(cpu, options);
  if (!machine)
    return machine.takeError();
  Expected<ParsedModule> parsed = parseModule(source, name);
  if (!parsed)
    return parsed.takeError();
  LLVMContext context;
  Expected<LoweredModule> lowered =
      lowerModule(*parsed->module, options, **machine, context);
  if (!lowered)
    return lowered.takeError();

  ObjectFile object;
  if (Error error = exportFunctions(*lowered, prefix).moveInto(object.header))
    return error;
  raw_svector_ostream out(object.bytes);
  legacy::PassManager passes;
  if ((*machine)->addPassesToEmitFile(passes, out, nullptr,
                                      CodeGenFileType::ObjectFile))
    return createStringError("this LLVM cannot write object files");
  passes.run(*lowered->module);
  return object;
}

} // namespace sgrad
