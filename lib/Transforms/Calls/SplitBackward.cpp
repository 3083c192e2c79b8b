//===- SplitBackward.cpp - A vjp function as two calls --------------------===//
//
// A host with its own autodiff calls the forward pass, and only later has the
// cotangents. Until this pass, both are one function, which is fused as a
// whole.
//
//===----------------------------------------------------------------------===//

#include "LiveValues.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_SPLITBACKWARDPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// A tensor of which the backward pass needs only a size must not be saved.
static void takeSizesEarly(rt::SuspendOp suspend, unsigned numArguments) {
  Block *body = suspend->getBlock();
  auto isEarly = [&](Value value) {
    if (value.getParentBlock() != body)
      return false;
    Operation *source = value.getDefiningOp();
    return source ? source->isBeforeInBlock(suspend)
                  : cast<BlockArgument>(value).getArgNumber() < numArguments;
  };
  for (tensor::DimOp dim : collect<tensor::DimOp>(suspend->getParentOp()))
    if (dim.getConstantIndex() && llvm::all_of(dim->getOperands(), isEarly) &&
        suspend->isBeforeInBlock(body->findAncestorOpInBlock(*dim)))
      dim->moveBefore(suspend);
}

/// Gives an entry point its type, and the one that the host sees.
static void setTypes(func::FuncOp function, TypeRange parameters,
                     TypeRange results, ArrayRef<Attribute> firstNames = {},
                     ArrayRef<Attribute> firstResultNames = {}) {
  Builder b(function);
  Block &body = function.front();
  function.setType(b.getFunctionType(body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
  function->setAttr(rt::RtDialect::kSignatureAttr,
                    TypeAttr::get(b.getFunctionType(parameters, results)));
  SmallVector<Attribute> names(firstNames);
  names.resize(parameters.size(), b.getUnitAttr());
  llvm::append_range(names, firstResultNames);
  names.resize(parameters.size() + results.size(), b.getUnitAttr());
  function->setAttr(rt::RtDialect::kNamesAttr, b.getArrayAttr(names));
}

static SmallVector<Type> concatTypes(TypeRange first, TypeRange second) {
  SmallVector<Type> types(first);
  llvm::append_range(types, second);
  return types;
}

static void splitAt(rt::SuspendOp suspend, bool recomputes) {
  auto forward = cast<func::FuncOp>(suspend->getParentOp());
  Block &body = forward.front();
  FunctionType whole = getHostType(forward);
  size_t numArguments = suspend.getNumArguments(),
         numResults = suspend.getNumOutputs();
  unsigned numParts = getNumForwardArguments(suspend);
  // From here on, the terminator has only the gradients.
  body.getTerminator()->eraseOperands(0, suspend.getValues().size());
  takeSizesEarly(suspend, numParts);
  LiveValues live(suspend, body.getArguments().take_front(numParts),
                  recomputes);

  Emitter b(suspend.getLoc(), suspend);
  auto tape = b.getType<TapeType>(ArrayRef<Type>());
  Values saved = live.saved;
  if (!live.handles.empty())
    saved.push_back(rt::BoxOp::create(
        b, RankedTensorType::get(1, b.getI1Type()),
        rt::PushOp::create(b, tape, rt::EmptyTapeOp::create(b, tape),
                           live.handles)));

  b.setInsertionPointAfter(forward);
  auto backward =
      func::FuncOp::create(b, suspend.getBackward(), b.getFunctionType({}, {}));
  Block *rest = b.createBlock(&backward.getBody());
  IRMapping mapping;
  for (Value value : llvm::concat<Value>(
           saved, Values(body.getArguments().drop_front(numParts))))
    mapping.map(value, rest->addArgument(value.getType(), value.getLoc()));
  if (!live.handles.empty())
    mapping.map(live.handles,
                rt::PopOp::create(
                    b, tape, TypeRange(live.handles),
                    rt::UnboxOp::create(b, tape, mapping.lookup(saved.back())))
                    .getValues());
  for (Operation *op = suspend->getNextNode(); op; op = op->getNextNode())
    live.cloneWithSources(b, op, mapping);

  while (suspend->getNextNode())
    body.back().erase();
  body.eraseArguments(numParts, body.getNumArguments() - numParts);
  b.setInsertionPointToEnd(&body);
  func::ReturnOp::create(b, suspend.getValues())
      .getOperandsMutable()
      .append(saved);
  suspend.erase();

  ArrayRef<Attribute> names =
      forward->getAttrOfType<ArrayAttr>(rt::RtDialect::kNamesAttr).getValue();
  setTypes(
      forward, whole.getInputs().take_front(numArguments),
      concatTypes(whole.getResults().take_front(numResults), TypeRange(saved)),
      names.take_front(numArguments),
      names.slice(whole.getNumInputs(), numResults));
  setTypes(
      backward,
      concatTypes(TypeRange(saved), whole.getInputs().drop_front(numArguments)),
      whole.getResults().drop_front(numResults));
  eraseDeadOps(forward);
}

namespace {
struct SplitBackwardPass : impl::SplitBackwardPassBase<SplitBackwardPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<rt::SuspendOp> cuts = collect<rt::SuspendOp>(getOperation());
    if (cuts.empty())
      return markAllAnalysesPreserved();
    for (rt::SuspendOp suspend : cuts) {
      if (!suspend->getParentOp()->hasAttr(rt::RtDialect::kSignatureAttr)) {
        suspend.emitOpError("must be directly in an entry point");
        return signalPassFailure();
      }
      splitAt(suspend, recomputes);
    }
    if (!recomputes)
      return;
    // The forward nests drop what is no longer saved, and the backward ones
    // take it in.
    OpPassManager fusion(ModuleOp::getOperationName());
    fusion.addNestedPass<func::FuncOp>(createFuseElementwisePass());
    if (failed(runPipeline(fusion, getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
