//===- GpuKernels.cpp - Outlined kernels to NVVM --------------------------===//
//
// Each task gets a thread. There is no atomic, and only a few neighbouring
// lanes of a warp ever exchange values or wait for each other.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Conversion/GpuKernels.h"
#include "BFloat16.h"
#include "SparseGrad/Conversion/QuietContext.h"
#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SHA1.h"

using namespace mlir;

namespace sgrad {

static void addNvvmPasses(OpPassManager &passes) {
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(arith::createArithExpandOpsPass());
  passes.addPass(math::createMathExpandOpsPass({{"clampf"}}));
  passes.addPass(createSCFToControlFlowPass());
  ConvertGpuOpsToNVVMOpsOptions options;
  options.indexBitwidth = 64;
  options.useBarePtrCallConv = true;
  options.allowedDialects = {"arith", "cf", "func", "memref", "ub", "vector"};
  passes.addPass(createConvertGpuOpsToNVVMOps(options));
  // The integer functions, which libdevice lacks.
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
}

void registerGpuDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, gpu::GPUDialect, scf::SCFDialect,
                  vector::VectorDialect>();
  OpPassManager passes(gpu::GPUModuleOp::getOperationName());
  addNvvmPasses(passes);
  passes.getDependentDialects(registry);
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

/// Has a bit for each of the `lanes` in this thread's group.
static Value buildMask(Emitter &b, Expr lanes) {
  auto getWord = [&](Expr number) {
    return b.materialize(number, b.getI32Type());
  };
  Expr lane = b.wrap(gpu::ThreadIdOp::create(b, gpu::Dimension::x)) % 32;
  return arith::ShLIOp::create(
      b, arith::ShRUIOp::create(b, getWord(-1), getWord(32 - lanes)),
      getWord(lane - lane % lanes));
}

static void lowerBarrier(rt::BarrierOp op) {
  Emitter b(op);
  NVVM::SyncWarpOp::create(b, buildMask(b, b.wrap(op.getLanes())));
  op.erase();
}

/// A shuffle moves 32 bits.
static void lowerExchange(rt::ExchangeOp op) {
  Emitter b(op);
  Type i32 = b.getI32Type(), i64 = b.getI64Type();
  auto getWord = [&](Expr number) { return b.materialize(number, i32); };
  Value mask = buildMask(b, b.wrap(op.getLanes()));
  auto shuffle = [&](Value bits) -> Value {
    return arith::ExtUIOp::create(
        b, i64,
        NVVM::ShflOp::create(b, i32, mask,
                             arith::TruncIOp::create(b, i32, bits),
                             getWord(b.wrap(op.getDistance())), getWord(31),
                             NVVM::ShflKind::bfly, UnitAttr()));
  };

  Type type = op.getType(), integer = b.getIntegerType(getBitWidth(type));
  auto castBits = [&](Value value, Type to) {
    return type.isFloat() ? b.createOrFold<arith::BitcastOp>(to, value) : value;
  };
  Value bits = b.materialize(b.wrap(castBits(op.getValue(), integer)), i64);
  Value result = shuffle(bits);
  if (integer == i64) {
    Value shift = b.materialize(32, i64);
    result = arith::OrIOp::create(
        b, result,
        arith::ShLIOp::create(
            b, shuffle(arith::ShRUIOp::create(b, bits, shift)), shift));
  }
  result = castBits(b.materialize(b.wrap(result), integer), type);
  op.replaceAllUsesWith(b.materialize(b.wrap(result), type));
  op.erase();
}

static std::string getEntryName(size_t index) {
  return "sgrad_kernel" + std::to_string(index);
}

/// Adds a copy of `kernel`, and an entry that calls it for the thread's task.
static void addEntry(OpBuilder &builder, func::FuncOp kernel, StringRef name) {
  Location loc = kernel.getLoc();
  auto callee = cast<func::FuncOp>(builder.clone(*kernel));
  callee.setSymName((name + "_tasks").str());
  bool sharesBuffers =
      callee.walk([](rt::BarrierOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  callee.walk(lowerBarrier);
  callee.walk(lowerExchange);
  auto entry = gpu::GPUFuncOp::create(
      builder, loc, name,
      builder.getFunctionType(kernel.getArgumentTypes().drop_front(), {}));
  entry->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                 builder.getUnitAttr());
  // An op that runs in place has the buffer once. Reads of the others may then
  // take the read-only path. But LLVM would move such a read across a barrier.
  for (BlockArgument argument : entry.getArguments())
    if (isa<MemRefType>(argument.getType()) && !sharesBuffers)
      entry.setArgAttr(argument.getArgNumber(),
                       LLVM::LLVMDialect::getNoAliasAttrName(),
                       builder.getUnitAttr());

  OpBuilder body = OpBuilder::atBlockBegin(&entry.front());
  Value first = arith::MulIOp::create(
      body, loc, gpu::BlockIdOp::create(body, loc, gpu::Dimension::x),
      gpu::BlockDimOp::create(body, loc, gpu::Dimension::x));
  Value task = arith::AddIOp::create(
      body, loc, first, gpu::ThreadIdOp::create(body, loc, gpu::Dimension::x));
  Value exists = arith::CmpIOp::create(body, loc, arith::CmpIPredicate::slt,
                                       task, entry.getArgument(0));
  scf::IfOp::create(body, loc, exists, [&](OpBuilder &then, Location) {
    Value one = arith::ConstantIndexOp::create(then, loc, 1);
    SmallVector<Value> arguments = {
        task, arith::AddIOp::create(then, loc, task, one)};
    llvm::append_range(arguments, entry.getArguments().drop_front());
    func::CallOp::create(then, loc, callee, arguments);
    scf::YieldOp::create(then, loc);
  });
  gpu::ReturnOp::create(body, loc);
}

static std::string getDigest(const llvm::Module &module) {
  std::string text;
  llvm::raw_string_ostream(text) << module;
  return llvm::toHex(llvm::SHA1::hash(llvm::arrayRefFromStringRef(text)),
                     /*LowerCase=*/true);
}

FailureOr<GpuCode> compileForGpu(ArrayRef<func::FuncOp> kernels) {
  GpuCode code;
  if (kernels.empty())
    return code;
  Location loc = kernels.front()->getLoc();
  OwningOpRef<ModuleOp> container = ModuleOp::create(loc);
  OpBuilder builder = OpBuilder::atBlockBegin(container->getBody());
  auto module = gpu::GPUModuleOp::create(builder, loc, "kernels");
  builder.setInsertionPointToStart(module.getBody());
  for (auto [index, kernel] : llvm::enumerate(kernels))
    addEntry(builder, kernel, getEntryName(index));

  auto passes = PassManager::on<gpu::GPUModuleOp>(loc.getContext());
  addNvvmPasses(passes);
  if (failed(passes.run(module)))
    return failure();
  storeBFloat16AsBits(module);
  // By LLVM's default, an i64 is aligned to 4 bytes and takes two loads.
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr("e-i64:64"));
  QuietContext context;
  std::unique_ptr<llvm::Module> nvvm = translateModuleToLLVMIR(module, context);
  if (!nvvm)
    return failure();

  for (llvm::Function &function : *nvvm) {
    if (function.isDeclaration() ||
        function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  std::string digest = getDigest(*nvvm);
  for (size_t index = 0; index < kernels.size(); ++index) {
    code.names.push_back(getEntryName(index) + "_" + digest);
    nvvm->getFunction(getEntryName(index))->setName(code.names.back());
  }
  llvm::Expected<std::string> ptx = emitPtx(*nvvm);
  if (!ptx)
    return emitError(loc) << llvm::toString(ptx.takeError());
  code.ptx = std::move(*ptx);
  return code;
}

} // namespace sgrad
