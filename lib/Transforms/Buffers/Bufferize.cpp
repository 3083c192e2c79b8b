//===- Bufferize.cpp - From tensors to memrefs ----------------------------===//
//
// Upstream's One-Shot Bufferize does the work: it gives each tensor a buffer,
// and writes in place where no later op reads the old contents. This file tells
// it which operands of runtime calls and which arguments of functions may be
// written, and keeps its analysis linear in the program's size.
//
//===----------------------------------------------------------------------===//

#include "Bufferize.h"
#include "Frontend/UpstreamOps.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace sgrad {

#define GEN_PASS_DEF_BUFFERIZEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static MemRefType getContiguousType(Type type) {
  auto shaped = cast<ShapedType>(type);
  return MemRefType::get(shaped.getShape(), shaped.getElementType());
}

static Value buildView(Emitter &b, Value buffer, MemRefType type,
                       ValueRange sizes) {
  SmallVector<int64_t> staticStrides = type.getStridesAndOffset().first;
  SmallVector<OpFoldResult> mixedSizes(sizes), strides(sizes.size());
  Expr stride = 1;
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    if (!type.isDynamicDim(dim))
      mixedSizes[dim] = b.getIndexAttr(type.getDimSize(dim));
    if (ShapedType::isStatic(staticStrides[dim]))
      strides[dim] = b.getIndexAttr(staticStrides[dim]);
    else
      strides[dim] = b.materialize(stride);
    stride = stride * b.wrap(sizes[dim]);
  }
  return memref::ReinterpretCastOp::create(b, type, buffer, b.getIndexAttr(0),
                                           mixedSizes, strides);
}

namespace {
/// A runtime op reads its operands, and its results are new unless it says so.
struct RuntimeOpModel
    : BufferizableOpInterface::ExternalModel<RuntimeOpModel,
                                             MemoryEffectOpInterface> {
  static bool forwardsOperand(Operation *op) {
    return isa<rt::AlignOp, rt::OverwriteOp, rt::ViewOp>(op);
  }
  static bool isOverwritten(OpOperand &operand) {
    return isa<rt::OverwriteOp>(operand.getOwner()) &&
           operand.getOperandNumber() == 0;
  }

  bool bufferizesToAllocation(Operation *op, Value) const {
    return !op->hasTrait<SharedResults>();
  }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &operand,
                               const AnalysisState &) const {
    return isOverwritten(operand);
  }
  bool isWritable(Operation *op, Value, const AnalysisState &) const {
    return forwardsOperand(op) || !op->hasTrait<SharedResults>();
  }

  AliasingValueList getAliasingValues(Operation *op, OpOperand &operand,
                                      const AnalysisState &) const {
    if (!forwardsOperand(op) || operand.getOperandNumber() > 0)
      return {};
    if (isOverwritten(operand))
      return {{op->getResult(0), BufferRelation::Equivalent}};
    return {{op->getResult(0), BufferRelation::Unknown, /*isDefinite=*/false}};
  }

  FailureOr<BufferLikeType> getBufferType(Operation *, Value value,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    return cast<BufferLikeType>(getContiguousType(value.getType()));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    Values operands = op->getOperands();
    for (Value &operand : operands) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (succeeded(buffer) && !isa<rt::ReadOp>(op))
        buffer = castOrReallocMemRefValue(
            rewriter, *buffer, getContiguousType(operand.getType()), options);
      if (failed(buffer))
        return failure();
      operand = *buffer;
    }
    auto types =
        llvm::map_to_vector(op->getResultTypes(), [](Type type) -> Type {
          return isa<TensorType>(type) ? getContiguousType(type) : type;
        });

    Emitter b(op->getLoc(), rewriter);
    if (isa<rt::ViewOp>(op))
      replaceOpWithBufferizedValues(
          rewriter, op,
          buildView(b, operands[0], cast<MemRefType>(types[0]),
                    ValueRange(operands).drop_front()));
    else
      replaceOpWithBufferizedValues(
          rewriter, op, clone(b, op, types, operands)->getResults());
    return success();
  }
};
} // namespace

void registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, rt::RtDialect *dialect) {
    attachToOps<RuntimeOpModel>(dialect, [](OperationName name) {
      return name.hasInterface<MemoryEffectOpInterface>();
    });
  });
}

/// Makes each empty or filled destination just before the op that writes to it.
/// Shared, it would need a copy, and the analysis would take quadratic time.
static void privatizeDestinations(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    auto writer = dyn_cast<DestinationStyleOpInterface>(op);
    Operation *source = operand.get().getDefiningOp();
    bool isWritten =
        (writer && writer.isDpsInit(&operand)) || isa<scf::ForOp>(op);
    if (!isa_and_present<tensor::EmptyOp>(source) &&
        !(isWritten && matchFill(source)))
      continue;
    if (isa<tensor::DimOp>(op))
      continue;
    Operation *copy = OpBuilder(op).clone(*source);
    operand.set(copy->getResult(0));
    privatizeDestinations(copy);
  }
}

/// Fusion may have moved a read of a tensor past an update of it, which would
/// then need a copy. So the update waits, until its own result is needed.
static void updateAfterReads(Operation *op) {
  if (!isa<rt::OverwriteOp, tensor::InsertOp, tensor::InsertSliceOp>(op))
    return;
  Block *block = op->getBlock();
  Operation *deadline = block->getTerminator(), *lastRead = op;
  for (Operation *user : op->getUsers())
    if (user = block->findAncestorOpInBlock(*user);
        user->isBeforeInBlock(deadline))
      deadline = user;
  Value base = op->getOperand(isa<rt::OverwriteOp>(op) ? 0 : 1);
  for (Operation *user : base.getUsers())
    if (user = block->findAncestorOpInBlock(*user);
        user && lastRead->isBeforeInBlock(user) &&
        user->isBeforeInBlock(deadline))
      lastRead = user;
  if (lastRead != op)
    op->moveAfter(lastRead);
}

/// The analysis compares each use of a tensor with all its others. If an
/// argument is never written, each of its many uses can have its own tensor.
static void separateUses(BlockArgument argument) {
  constexpr unsigned kManyUses = 32;
  if (!isa<TensorType>(argument.getType()) || isWritableArgument(argument) ||
      !argument.hasNUsesOrMore(kManyUses))
    return;
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  auto b = ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(),
                                              argument.getOwner());
  Value buffer = ToBufferOp::create(b, getContiguousType(argument.getType()),
                                    argument, /*read_only=*/true);
  for (OpOperand *use : uses) {
    b.setInsertionPoint(
        argument.getOwner()->findAncestorOpInBlock(*use->getOwner()));
    use->set(
        ToTensorOp::create(b, argument.getType(), buffer, /*restrict=*/true));
  }
}

/// Upstream takes a cast between dynamic strides to be safe, but a slice's rows
/// are further apart than those of a contiguous buffer of its size.
static void copyIfStrided(memref::CastOp op) {
  auto from = cast<MemRefType>(op.getSource().getType()),
       to = cast<MemRefType>(op.getType());
  if (from.getLayout().isIdentity() || !to.getLayout().isIdentity())
    return;
  Emitter b(op);
  Value copy = memref::AllocOp::create(
      b, b.getMixed(b.getSizes(op.getSource())), to.getElementType());
  linalg::CopyOp::create(b, op.getSource(), copy);
  op.getSourceMutable().assign(copy);
}

namespace {
struct BufferizePass : impl::BufferizePassBase<BufferizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function.isExternal()) {
        emitError(function.getLoc())
            << "'" << function.getName() << "' is called, but has no body";
        return signalPassFailure();
      }
      for (BlockArgument argument : function.getArguments())
        if (isa<TensorType>(argument.getType()))
          function.setArgAttr(
              argument.getArgNumber(), BufferizationDialect::kWritableAttrName,
              BoolAttr::get(&getContext(), isWritableArgument(argument)));
    }
    // Only the host can donate an argument.
    for (func::CallOp call : collect<func::CallOp>(module))
      if (Operation *callee = module.lookupSymbol(call.getCallee());
          !getWritableArguments(callee).empty()) {
        emitError(callee->getLoc())
            << "a recursive function cannot have a parameter with '"
            << SgradDialect::kDonateAttr << "'";
        return signalPassFailure();
      }
    convertTensorConstants(module);
    for (Operation *op : collect(module))
      if (!op->getParentOfType<linalg::LinalgOp>())
        privatizeDestinations(op);
    eraseDeadOps(module);
    SmallVector<Operation *> ops = collect(module);
    llvm::for_each(llvm::reverse(ops), updateAfterReads);
    for (auto function : module.getOps<func::FuncOp>())
      llvm::for_each(function.getArguments(), separateUses);

    OneShotBufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    options.allowReturnAllocsFromLoops = true;
    options.setFunctionBoundaryTypeConversion(
        LayoutMapOption::IdentityLayoutMap);
    options.memCpyFn = [](OpBuilder &builder, Location loc, Value from,
                          Value to) {
      linalg::CopyOp::create(builder, loc, from, to);
      return success();
    };
    BufferizationState state;
    if (failed(runOneShotModuleBufferize(module, options, state)))
      return signalPassFailure();
    llvm::for_each(collect<memref::CastOp>(module), copyIfStrided);
  }
};
} // namespace

} // namespace sgrad
