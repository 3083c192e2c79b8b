//===- Optimize.cpp - LLVM's passes, for kernels and for host code --------===//
//
// LLVM takes most of the compile time, so each function gets only what it
// needs. Kernels are loops to vectorise. Host code is mostly calls of the
// runtime, and grows with the model, so it gets only passes that take linear
// time.
//
//===----------------------------------------------------------------------===//

#include "Codegen.h"
#include "VectorMath.h"

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Passes/PassBuilder.h"

using namespace llvm;

namespace sgrad {

static constexpr StringLiteral kKernelPasses =
    "early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm,simple-loop-unswitch<nontrivial;trivial>),"
    "simplifycfg,"
    "loop(indvars,loop-idiom,loop-deletion,loop-unroll-full),early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
    "inject-tli-mappings,loop-vectorize,instcombine<no-verify-fixpoint>,"
    "simplifycfg,"
    "slp-vectorizer,vector-combine,loop-mssa(licm),instsimplify,adce";
static constexpr StringLiteral kHostPasses =
    "lower-expect,mem2reg,early-cse,adce,simplifycfg";

/// Has a long sequence of runtime calls compiled quickly rather than well.
static void compileQuickly(Function &function) {
  constexpr unsigned kLongFunction = 1000, kLongBlock = 200;
  if (function.getInstructionCount() < kLongFunction)
    return;
  function.addFnAttr(Attribute::OptimizeNone);
  function.addFnAttr(Attribute::NoInline);
  // Where the fast selector gives up, the slow one is quadratic in a block.
  SmallVector<Instruction *> cuts;
  unsigned length = 0;
  for (Instruction &instruction : instructions(function))
    if (++length > kLongBlock && isa<CallInst>(instruction)) {
      cuts.push_back(&instruction);
      length = 0;
    }
  for (Instruction *cut : reverse(cuts))
    cut->getParent()->splitBasicBlock(cut);
}

/// MLIR's lowering leaves scratch slots where they are used. In a loop, each
/// round would take more of the stack.
static void hoistAllocas(Function &function) {
  BasicBlock &entry = function.getEntryBlock();
  for (BasicBlock &block : drop_begin(function))
    for (Instruction &instruction : make_early_inc_range(block))
      if (auto *slot = dyn_cast<AllocaInst>(&instruction);
          slot && isa<Constant>(slot->getArraySize()))
        slot->moveBefore(entry, entry.begin());
}

/// An i1 takes a byte in memory. Read and written as one, it can be vectorised.
static void widenBooleans(Function &function) {
  for (Instruction &access : make_early_inc_range(instructions(function))) {
    if (!isa<LoadInst, StoreInst>(access) ||
        !getLoadStoreType(&access)->isIntegerTy(1))
      continue;
    IRBuilder<> b(&access);
    Value *address = getLoadStorePointerOperand(&access);
    if (isa<LoadInst>(access))
      access.replaceAllUsesWith(
          b.CreateIsNotNull(b.CreateLoad(b.getInt8Ty(), address)));
    else
      b.CreateStore(b.CreateZExt(access.getOperand(0), b.getInt8Ty()), address);
    access.eraseFromParent();
  }
}

/// Has AddressSanitizer check each access, as it does in the compiled runtime.
static void sanitizeAccesses(Function &function) {
  Module &module = *function.getParent();
  for (Instruction &access : instructions(function)) {
    if (!isa<LoadInst, StoreInst>(access))
      continue;
    IRBuilder<> b(&access);
    FunctionCallee check = module.getOrInsertFunction(
        isa<LoadInst>(access) ? "__asan_loadN" : "__asan_storeN", b.getVoidTy(),
        b.getPtrTy(), b.getInt64Ty());
    uint64_t bytes =
        module.getDataLayout().getTypeStoreSize(getLoadStoreType(&access));
    b.CreateCall(check,
                 {getLoadStorePointerOperand(&access), b.getInt64(bytes)});
  }
}

void optimizeModule(Module &module, TargetMachine &machine, bool optimize) {
  VectorMath math(machine);
  TargetLibraryInfoImpl libraries(machine.getTargetTriple());
  math.addTo(libraries);

  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  functions.registerPass([&] { return TargetLibraryAnalysis(libraries); });
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  FunctionPassManager kernelPasses, hostPasses;
  cantFail(builder.parsePassPipeline(kernelPasses, kKernelPasses));
  cantFail(builder.parsePassPipeline(hostPasses, kHostPasses));

  SmallVector<Function *> definitions;
  for (Function &function : module) {
    if (!function.isDeclaration()) {
      definitions.push_back(&function);
    } else if (!function.isIntrinsic() &&
               !function.getName().starts_with("sgrad_rt_")) {
      // One of libm's; nothing here reads errno.
      function.setDoesNotAccessMemory();
      function.setDoesNotThrow();
      function.setWillReturn();
    }
  }
  for (Function *function : definitions) {
    hoistAllocas(*function);
    widenBooleans(*function);
    if (LLVM_ADDRESS_SANITIZER_BUILD)
      sanitizeAccesses(*function);
    function->addFnAttr("target-cpu", machine.getTargetCPU());
    function->addFnAttr("target-features", machine.getTargetFeatureString());
    // Errors unwind through host code.
    bool isHost = function->getName().starts_with("sgrad.");
    if (isHost)
      function->setUWTableKind(UWTableKind::Default);
    (isHost || !optimize ? hostPasses : kernelPasses).run(*function, functions);
    if (isHost)
      compileQuickly(*function);
    else if (optimize)
      math.useOneWidth(*function,
                       functions.getResult<TargetIRAnalysis>(*function));
  }
}

} // namespace sgrad
