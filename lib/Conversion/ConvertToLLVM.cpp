//===- ConvertToLLVM.cpp - Lowers to the LLVM dialect ---------------------===//

#include "BFloat16.h"
#include "Exponential.h"
#include "InterruptPolls.h"
#include "RuntimeCalls.h"

#include "SparseGrad/Conversion/GpuKernels.h"
#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/Transforms/Passes.h"
#include "SparseGrad/Transforms/Target.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_CONVERTTOLLVMPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// Makes the runtime's context the first argument of every host function.
static void threadContext(func::FuncOp function) {
  auto pointer = LLVM::LLVMPointerType::get(function.getContext());
  (void)function.insertArgument(0, pointer, {}, function.getLoc());
  function.walk([&](func::CallOp call) {
    call->insertOperands(0, function.getArgument(0));
  });
}

static std::string getRunnerName(StringRef kernel) {
  return (kernel + ".run").str();
}

/// Adds the `SgradKernel::run` that takes `kernel`'s arguments from their
/// slots.
static void addRunner(func::FuncOp kernel, const LLVMTypeConverter &converter) {
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Type pointer = b.getType<LLVM::LLVMPointerType>(), i64 = b.getI64Type();
  auto runner = LLVM::LLVMFuncOp::create(
      b, getRunnerName(kernel.getName()),
      LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(),
                                  {pointer, i64, i64}));
  b.setInsertionPointToStart(runner.addEntryBlock(b));
  SmallVector<Value> arguments(runner.getArguments().drop_front());
  for (BlockArgument parameter : kernel.getArguments().drop_front(2)) {
    bool isBuffer = isa<MemRefType>(parameter.getType());
    Value slot =
        LLVM::GEPOp::create(b, pointer, i64, runner.getArgument(0),
                            LLVM::GEPArg(int32_t(arguments.size() - 2)));
    arguments.push_back(LLVM::LoadOp::create(
        b, isBuffer ? pointer : converter.convertType(parameter.getType()),
        slot));
    // An op that runs in place has the buffer once, as one argument.
    if (isBuffer)
      kernel.setArgAttr(parameter.getArgNumber(),
                        LLVM::LLVMDialect::getNoAliasAttrName(),
                        b.getUnitAttr());
  }
  LLVM::CallOp::create(b, TypeRange(), kernel.getName(), arguments);
  LLVM::ReturnOp::create(b, ValueRange());
  kernel->setAttr("llvm.bareptr", b.getUnitAttr());
}

static FailureOr<KernelFields> addRunners(ArrayRef<func::FuncOp> kernels,
                                          const LLVMTypeConverter &converter) {
  for (func::FuncOp kernel : kernels)
    addRunner(kernel, converter);
  return KernelFields([](ImplicitLocOpBuilder &b,
                         StringRef kernel) -> KernelValues {
    Value null = LLVM::ZeroOp::create(b, b.getType<LLVM::LLVMPointerType>());
    return {LLVM::AddressOfOp::create(b, null.getType(), getRunnerName(kernel)),
            null, null};
  });
}

/// Replaces `kernels` by their PTX.
static FailureOr<KernelFields> takeGpuKernels(ArrayRef<func::FuncOp> kernels,
                                              RuntimeSymbols &symbols) {
  if (kernels.empty())
    return KernelFields();
  FailureOr<GpuCode> code = compileForGpu(kernels);
  if (failed(code))
    return failure();
  auto ptx = StringAttr::get(kernels.front()->getContext(), code->ptx);
  llvm::StringMap<std::string> names;
  for (auto [kernel, name] :
       llvm::zip_equal(llvm::to_vector(kernels), code->names)) {
    names[kernel.getName()] = name;
    kernel.erase();
  }
  return KernelFields([&symbols, ptx, names](ImplicitLocOpBuilder &b,
                                             StringRef kernel) -> KernelValues {
    return {LLVM::ZeroOp::create(b, b.getType<LLVM::LLVMPointerType>()),
            symbols.getAddress(b, ptx),
            symbols.getAddress(b, b.getStringAttr(names.lookup(kernel)))};
  });
}

/// Upstream lowers neither of these two tests on every device.
static void lowerClassTests(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  module.walk([&](Operation *op) {
    if (!isa<math::IsInfOp, math::IsNormalOp>(op))
      return;
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<LLVM::IsFPClass>(
        op, rewriter.getI1Type(), op->getOperand(0),
        isa<math::IsInfOp>(op) ? llvm::fcInf : llvm::fcNormal);
  });
}

/// Leaves only ops that have a direct LLVM form. The functions go to libm,
/// whose results are right at every argument, and which LLVM can vectorise by
/// libmvec.
static LogicalResult expandOps(ModuleOp module,
                               const ConversionConfig &config) {
  MLIRContext *context = module.getContext();
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return !isa<scf::SCFDialect>(op->getDialect()); });
  target.addIllegalOp<
      arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp, math::AcosOp,
      math::AcoshOp, math::AsinOp, math::AsinhOp, math::AtanOp, math::Atan2Op,
      math::AtanhOp, math::CbrtOp, math::CoshOp, math::ErfOp, math::ErfcOp,
      math::ExpM1Op, math::Log1pOp, math::SinhOp, math::TanOp, math::TanhOp>();
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  populateMathToLibmConversionPatterns(patterns);
  return applyFullConversion(module, target, std::move(patterns), config);
}

namespace {
struct ConvertToLLVMPass : impl::ConvertToLLVMPassBase<ConvertToLLVMPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    if (Target::get(cuda).kernelFormat == Target::KernelFormat::Ptx)
      registerGpuDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    MLIRContext *context = &getContext();
    auto pointer = LLVM::LLVMPointerType::get(context);
    LLVMTypeConverter converter(context);
    converter.addConversion([&](Type type) -> std::optional<Type> {
      return isHandle(type) ? std::optional<Type>(pointer) : std::nullopt;
    });

    lowerClassTests(module);
    expandBFloat16(module);
    RuntimeSymbols symbols(module);
    SmallVector<func::FuncOp> kernels;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function->hasAttr(rt::RtDialect::kKernelAttr)) {
        kernels.push_back(function);
        continue;
      }
      threadContext(function);
      insertInterruptPolls(function, symbols);
    }
    const Target &device = Target::get(cuda);
    FailureOr<KernelFields> kernelFields =
        device.kernelFormat == Target::KernelFormat::Ptx
            ? takeGpuKernels(kernels, symbols)
            : addRunners(kernels, converter);
    if (failed(kernelFields))
      return signalPassFailure();

    // By now, a GPU's kernels have been taken out.
    expandExponentials(module);

    // No pattern fails halfway, so nothing needs to be undone.
    ConversionConfig config;
    config.allowPatternRollback = false;
    config.foldingMode = DialectConversionFoldingMode::Never;
    if (failed(expandOps(module, config)))
      return signalPassFailure();

    SymbolTableCollection symbolTables;
    RewritePatternSet patterns(context);
    populateRuntimeCallPatterns(converter, symbols, *kernelFields,
                                !device.sharesHostMemory, patterns);
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns,
                                                   &symbolTables);
    populateFuncToLLVMConversionPatterns(converter, patterns, &symbolTables);
    populateMathToLLVMConversionPatterns(converter, patterns);
    ub::populateUBToLLVMConversionPatterns(converter, patterns);
    LLVMConversionTarget target(*context);
    target.addLegalOp<ModuleOp>();
    if (failed(
            applyFullConversion(module, target, std::move(patterns), config)))
      return signalPassFailure();

    SmallVector<UnrealizedConversionCastOp> casts;
    module.walk(
        [&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
    reconcileUnrealizedCasts(casts);
    storeBFloat16AsBits(module);
  }
};
} // namespace

} // namespace sgrad
