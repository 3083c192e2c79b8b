//===- Ptx.cpp - NVVM to PTX ----------------------------------------------===//
//
// The PTX is for sm_80, and the driver compiles it for the GPU at hand.
// Upstream's serialiser is not used: without libdevice it succeeds and leaves
// the calls unresolved, and it takes approximate square roots.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Conversion/GpuKernels.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Config/Targets.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"

#include <mutex>

// The build names the toolkit that it found, if any.
#ifndef SGRAD_CUDA_HOME
#define SGRAD_CUDA_HOME "/usr/local/cuda"
#endif

using namespace llvm;

static Expected<std::unique_ptr<TargetMachine>> createMachine() {
#if LLVM_HAS_NVPTX_TARGET
  // A static link holds only the targets that are named.
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
#endif
  Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return createStringError("this LLVM cannot generate PTX: " + error);
  // From PTX 8.1 on, a kernel takes 4,095 parameters in place of 512.
  return std::unique_ptr<TargetMachine>(
      target->createTargetMachine(triple, "sm_80", "+ptx81", {}, std::nullopt));
}

/// The first function that the module calls but does not define, or null.
static const Function *findUndefined(const Module &module) {
  for (const Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      return &function;
  return nullptr;
}

static std::mutex packagedMutex;
static std::string packagedLibdevice;

void sgrad::setPackagedLibdevice(StringRef path) {
  std::scoped_lock lock(packagedMutex);
  packagedLibdevice = path;
}

std::string sgrad::getLibdevicePath() {
  constexpr StringLiteral kFile = "/nvvm/libdevice/libdevice.10.bc";
  // A stale CUDA_HOME is common, and no reason to fail.
  const char *chosen = std::getenv("CUDA_HOME");
  if (chosen && sys::fs::exists(chosen + kFile))
    return (chosen + kFile).str();
  std::scoped_lock lock(packagedMutex);
  return packagedLibdevice.empty() ? (SGRAD_CUDA_HOME + kFile).str()
                                   : packagedLibdevice;
}

static Error linkLibdevice(Module &module) {
  std::string path = sgrad::getLibdevicePath();
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> library =
      getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return createStringError(
        "math functions on a GPU need NVIDIA's libdevice, but '" + path +
        "' cannot be read (" + diagnostic.getMessage() +
        "); set CUDA_HOME to the CUDA Toolkit's folder, or for Python install "
        "nvidia-nvvm, which the extra sparsegrad[cuda] brings");
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto internalize = [](Module &linked, const StringSet<> &imported) {
    internalizeModule(linked, [&](const GlobalValue &value) {
      return !imported.contains(value.getName());
    });
  };
  if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded,
                          internalize))
    return createStringError("cannot link '" + path + "'");
  return Error::success();
}

/// libdevice asks whether square roots and quotients must be rounded correctly,
/// and LLVM would answer no.
static void chooseExactRounding(Module &module) {
  Function *reflect = module.getFunction("__nvvm_reflect");
  if (!reflect)
    return;
  for (User *call : make_early_inc_range(reflect->users())) {
    StringRef question;
    if (!getConstantStringInfo(call->getOperand(0), question) ||
        !question.starts_with("__CUDA_PREC_"))
      continue;
    call->replaceAllUsesWith(ConstantInt::get(call->getType(), 1));
    cast<Instruction>(call)->eraseFromParent();
  }
}

Expected<std::string> sgrad::emitPtx(Module &module) {
  std::unique_ptr<TargetMachine> machine;
  if (Error error = createMachine().moveInto(machine))
    return error;
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  if (findUndefined(module))
    if (Error error = linkLibdevice(module))
      return error;
  chooseExactRounding(module);
  if (Error error = mlir::makeOptimizingTransformer(
          /*optLevel=*/2, /*sizeLevel=*/0, machine.get())(&module))
    return error;
  if (const Function *function = findUndefined(module))
    return createStringError("a GPU kernel calls '" + function->getName() +
                             "', which libdevice does not define");

  SmallString<0> ptx;
  raw_svector_ostream out(ptx);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, out, nullptr,
                                   CodeGenFileType::AssemblyFile))
    return createStringError("this LLVM cannot generate PTX");
  passes.run(module);
  return std::string(ptx);
}
