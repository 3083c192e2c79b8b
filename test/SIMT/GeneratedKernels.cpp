//===- GeneratedKernels.cpp - Compiled kernels under the harness ----------===//
//
// NVVM's special registers become calls into the scheduler, and libdevice's
// functions become the C library's.
//
//===----------------------------------------------------------------------===//

#include "GeneratedKernels.h"
#include "Harness.h"
#include "Scheduler.h"

#include "SparseGrad/Conversion/GpuKernels.h"

#include "llvm/AsmParser/Parser.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <cmath>

using namespace llvm;

static Expected<std::string> printNvvm(Module &module) {
  std::string text;
  raw_string_ostream(text) << module;
  const char *folder = std::getenv("SGRAD_SIMT_PTX");
  if (!folder)
    return text;
  Expected<std::string> ptx = sgrad::emitPtx(module);
  if (!ptx)
    return ptx;
  int file = 0;
  SmallString<128> path;
  if (std::error_code error = sys::fs::createUniqueFile(
          Twine(folder) + "/%%%%%%%%.ptx", file, path))
    return createFileError(folder, error);
  raw_fd_ostream(file, /*shouldClose=*/true) << *ptx;
  return text;
}

/// What the C library lacks, or has under another name.
static orc::SymbolMap getStandIns(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
  auto add = [&](StringRef name, auto function) {
    symbols[jit.mangleAndIntern(name)] =
        orc::ExecutorSymbolDef::fromPtr(+function, JITSymbolFlags::Exported);
  };
  add("tid.x", [] { return simt::threadIdx.x; });
  add("ctaid.x", [] { return simt::blockIdx.x; });
  add("ntid.x", [] { return simt::blockDim.x; });
  add("shfl.sync.bfly.i32",
      [](uint32_t mask, uint32_t value, int distance, int) {
        return uint32_t(simt::shuffle(
            mask, value, int(simt::threadIdx.x % 32) ^ distance, 32));
      });
  add("rsqrtf", [](float x) { return 1 / std::sqrt(x); });
  add("rsqrt", [](double x) { return 1 / std::sqrt(x); });
  add("powif", [](float x, int n) { return float(std::pow(x, n)); });
  add("powi", [](double x, int n) { return std::pow(x, n); });
  add("isnand", [](double x) -> int { return std::isnan(x); });
  add("isinfd", [](double x) -> int { return std::isinf(x); });
  add("isfinited", [](double x) -> int { return std::isfinite(x); });
  return symbols;
}

/// Gives the kernel's name to a new function that unpacks its slots.
static void addUnpacker(Function &kernel) {
  IRBuilder<> builder(kernel.getContext());
  Function *unpacker = Function::Create(
      FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), false),
      GlobalValue::ExternalLinkage, "", kernel.getParent());
  unpacker->takeName(&kernel);
  kernel.setLinkage(GlobalValue::PrivateLinkage);
  kernel.setCallingConv(CallingConv::C);
  builder.SetInsertPoint(BasicBlock::Create(kernel.getContext(), "", unpacker));
  SmallVector<Value *> arguments;
  for (Argument &parameter : kernel.args())
    arguments.push_back(builder.CreateLoad(
        parameter.getType(),
        builder.CreateConstGEP1_64(builder.getInt64Ty(), unpacker->getArg(0),
                                   parameter.getArgNo())));
  builder.CreateCall(&kernel, arguments);
  builder.CreateRetVoid();
}

static Error compileForHost(const char *code, simt::LoadedModule &loaded) {
  auto context = std::make_unique<LLVMContext>();
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> module =
      parseAssemblyString(code, diagnostic, *context);
  if (!module)
    return createStringError(diagnostic.getMessage());
  std::unique_ptr<orc::LLJIT> jit;
  if (Error error = orc::LLJITBuilder().create().moveInto(jit))
    return error;
  module->setTargetTriple(jit->getTargetTriple());
  module->setDataLayout(jit->getDataLayout());

  for (Function *function : to_vector(make_pointer_range(*module))) {
    StringRef name = function->getName();
    if (function->getCallingConv() == CallingConv::PTX_Kernel) {
      loaded[name.str()].numParameters = function->arg_size();
      addUnpacker(*function);
    } else if (name.consume_front("llvm.nvvm.read.ptx.sreg.") ||
               name.consume_front("llvm.nvvm.") ||
               name.consume_front("__nv_")) {
      function->setName(name.str());
    }
  }

  if (Error error = jit->getMainJITDylib().define(
          orc::absoluteSymbols(getStandIns(*jit))))
    return error;
  if (Error error = jit->addIRModule({std::move(module), std::move(context)}))
    return error;
  for (auto &[name, kernel] : loaded) {
    Expected<orc::ExecutorAddr> address = jit->lookup(name);
    if (!address)
      return address.takeError();
    kernel.run = address->toPtr<void(const int64_t *)>();
  }
  // As on a GPU, a module stays loaded.
  static auto &jits = *new std::vector<std::unique_ptr<orc::LLJIT>>;
  jits.push_back(std::move(jit));
  return Error::success();
}

void simtRunGeneratedKernelsOnHost() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  sgrad::setGpuBackend(printNvvm);
  simt::setModuleLoader([](const char *code, simt::LoadedModule &loaded) {
    return toString(compileForHost(code, loaded));
  });
}
