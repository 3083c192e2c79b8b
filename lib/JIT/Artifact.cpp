//===- Artifact.cpp - Compiles a module to machine code -------------------===//

#include "SparseGrad/JIT/Artifact.h"
#include "CNames.h"
#include "Codegen.h"
#include "Source.h"

#include "SparseGrad/Conversion/QuietContext.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/Cloning.h"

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

/// Renames the functions' descriptors for a C program.
static Error exportFunctions(Module &module, Artifact &artifact,
                             StringRef prefix) {
  // One's new name may be another's old one.
  SmallVector<GlobalValue *> descriptors;
  for (const Artifact::Function &function : artifact.functions) {
    descriptors.push_back(module.getNamedValue(function.symbol));
    descriptors.back()->setName("");
  }
  if (Error error = assignCNames(artifact.functions, prefix))
    return error;
  for (auto [function, descriptor] :
       zip_equal(artifact.functions, descriptors)) {
    // Only a local symbol can be in the way, and LLVM makes that one unique.
    if (GlobalValue *local = module.getNamedValue(function.symbol))
      local->setName(function.symbol + ".local");
    descriptor->setName(function.symbol);
  }
  return Error::success();
}

static Error emitObject(Module &module, TargetMachine &machine,
                        Artifact &artifact) {
  raw_svector_ostream out(artifact.objects.emplace_back());
  legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, out, nullptr,
                                  CodeGenFileType::ObjectFile))
    return createStringError("this LLVM cannot write object files");
  passes.run(module);
  return Error::success();
}

/// Moves long host functions to a module of their own, if there are any. They
/// are marked `optnone`, but only a target machine that does not optimise
/// allocates their registers in linear time.
static std::unique_ptr<Module> extractLongFunctions(Module &module) {
  auto isLong = [](const GlobalValue *value) {
    const auto *function = dyn_cast<Function>(value);
    return function && function->hasOptNone();
  };
  if (none_of(make_pointer_range(module), isLong))
    return nullptr;

  for (GlobalValue &value : module.global_values()) {
    value.setLinkage(GlobalValue::ExternalLinkage);
    // The two objects may be mapped too far apart for a 32-bit offset.
    value.setDSOLocal(false);
    if (!value.hasName())
      value.setName("sgrad.unnamed");
  }
  ValueToValueMapTy mapping;
  std::unique_ptr<Module> extracted = CloneModule(module, mapping, isLong);
  for (Function &function : module)
    if (isLong(&function))
      function.deleteBody();
  return extracted;
}

Expected<Artifact> compileArtifact(mlir::ModuleOp module,
                                   const CompileOptions &options,
                                   const ArtifactOptions &form) {
  runtime::ForkGuard guard;
  std::unique_ptr<TargetMachine> machine;
  if (Error error = createMachine(form.cpu, options).moveInto(machine))
    return error;
  QuietContext context;
  LoweredModule lowered;
  if (Error error =
          lowerModule(module, options, *machine, context).moveInto(lowered))
    return error;

  Artifact artifact;
  for (auto [name, signature] : zip_equal(lowered.names, lowered.signatures))
    artifact.functions.push_back(
        {name, (kDescriptorPrefix + name).str(), signature});
  std::unique_ptr<Module> longFunctions;
  if (!form.linkPrefix)
    longFunctions = extractLongFunctions(*lowered.module);
  else if (Error error =
               exportFunctions(*lowered.module, artifact, *form.linkPrefix))
    return error;

  if (Error error = emitObject(*lowered.module, *machine, artifact))
    return error;
  if (longFunctions) {
    machine->setOptLevel(CodeGenOptLevel::None);
    if (Error error = emitObject(*longFunctions, *machine, artifact))
      return error;
  }
  return artifact;
}

Expected<Artifact> compileArtifact(StringRef source, StringRef name,
                                   const CompileOptions &options,
                                   const ArtifactOptions &form) {
  runtime::ForkGuard guard;
  Expected<ParsedModule> parsed = parseModule(source, name);
  if (!parsed)
    return parsed.takeError();
  return compileArtifact(*parsed->module, options, form);
}

} // namespace sgrad
