//===- NestEmitter.cpp - The loads, body and stores of a nest -------------===//

#include "NestEmitter.h"
#include "Analysis/BufferAccesses.h"
#include "Analysis/LoopDependences.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

NestEmitter::NestEmitter(Emitter &b, const LoopNest &nest, const Target &target,
                         TaskBuilder &tasks, Buffers &buffers)
    : b(b), nest(nest), op(nest.op), target(target), tasks(tasks),
      buffers(buffers), initial(op.getNumDpsInits()) {
  flattenAccesses();
}

const FlatBuffer &NestEmitter::flatten(Value memref) {
  if (!buffers.contains(memref))
    buffers[memref] = FlatBuffer(b, memref);
  return buffers[memref];
}

/// What `first` builds if `condition` holds, or else what `second` does.
static Value choose(Emitter &b, Expr condition, Type type,
                    function_ref<Value()> first, function_ref<Value()> second,
                    bool isLikely) {
  if (!condition.getValue())
    return condition.is(true) ? first() : second();
  OpBuilder::InsertionGuard guard(b);
  auto branch = scf::IfOp::create(b, type, condition.getValue(),
                                  /*withElseRegion=*/true);
  if (isLikely)
    branch->setAttr(NestEmitter::kLikelyAttr, b.getUnitAttr());
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, first());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, second());
  return branch.getResult(0);
}

/// `index` if it is at most `last` and not negative, or else another that is.
static Value clamp(Emitter &b, Value index, Value last, Expr fits32Bits) {
  Type wide = b.getIndexType();
  auto narrow = [&](Value value) -> Value {
    return arith::IndexCastOp::create(b, b.getI32Type(), value);
  };
  return choose(
      b, fits32Bits, wide,
      [&]() -> Value {
        Value low = narrow(index);
        return arith::IndexCastUIOp::create(
            b, wide, arith::MinUIOp::create(b, low, narrow(last)));
      },
      [&]() -> Value { return arith::MinUIOp::create(b, index, last); },
      /*isLikely=*/true);
}

/// Rewrites the body's own reads of memrefs in terms of flat buffers.
void NestEmitter::flattenAccesses() {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (nest.isAccessed(operand))
      flatten(operand->get());

  // An index from a tensor may have failed a check that has yet to be reported.
  // The compiler's own loops over a node's edges are within bounds even then.
  LoopDependences dependences(op);
  SmallVector<std::pair<Operation *, llvm::SmallBitVector>> accesses;
  for (Operation *access : collect(op)) {
    if (!isa<rt::ReadOp, memref::LoadOp, memref::DimOp>(access))
      continue;
    llvm::SmallBitVector isSuspect;
    for (Value index :
         access->getOperands().take_back(getRank(access->getOperand(0))))
      isSuspect.push_back(
          target.checksLate && !isa<memref::DimOp>(access) &&
          dependences.get(index) & LoopDependences::kLoaded &&
          !(isa<rt::ReadOp>(access) && scf::getForInductionVarOwner(index)));
    accesses.emplace_back(access, isSuspect);
  }

  for (auto &[access, isSuspect] : accesses) {
    Value memref = access->getOperand(0);
    FlatBuffer buffer = flatten(memref);
    Sizes sizes = b.getSizes(memref);
    // Such an index is clamped, which unlike a branch lets loads overlap.
    Expr canClamp = true, fits32Bits = true;
    Values lasts(sizes.size());
    for (unsigned dim : isSuspect.set_bits()) {
      canClamp = canClamp && sizes[dim] > 0;
      fits32Bits = fits32Bits && sizes[dim] <= UINT32_MAX;
      lasts[dim] = b.materialize(sizes[dim] - 1);
    }
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(access);
    if (auto dim = dyn_cast<memref::DimOp>(access)) {
      Expr size = 0;
      for (auto [i, candidate] : llvm::enumerate(sizes))
        size = select(b.wrap(dim.getIndex()) == i, candidate, size);
      replaceOp(access, b.materialize(size));
      continue;
    }
    Values indices = access->getOperands().take_back(sizes.size());
    for (unsigned dim : isSuspect.set_bits())
      indices[dim] = clamp(b, indices[dim], lasts[dim], fits32Bits);
    auto read = dyn_cast<rt::ReadOp>(access);
    Type type = getElementType(memref);
    auto zero = [&] { return b.materialize(0, type); };
    auto load = [&] {
      return choose(
          b, canClamp, type, [&] { return buffer.load(b, b.wrap(indices)); },
          zero, /*isLikely=*/true);
    };
    replaceOp(access, choose(b, read ? b.wrap(read.getGuard()) : true, type,
                             load, zero, /*isLikely=*/false));
  }
}

/// An output that was filled just before starts from the scalar instead.
void NestEmitter::takeOverFills() {
  while (Operation *candidate =
             nest.isIrregular ? nullptr : getPreviousEffect(op)) {
    Value scalar = matchFill(candidate);
    auto output =
        llvm::find(op.getDpsInits(), candidate->getOperands().empty()
                                         ? Value()
                                         : candidate->getOperands().back());
    if (!scalar || output == op.getDpsInits().end() ||
        llvm::count(op->getOperands(), *output) > 1 ||
        !buffers[*output].row.use_empty())
      return;
    size_t index = output - op.getDpsInits().begin();
    if (initial[index])
      return;
    initial[index] = scalar;
    candidate->erase();
  }
}

Sizes NestEmitter::getSubscripts(OpOperand *operand, Exprs outer, Exprs inner) {
  if (!flatPoint.empty() &&
      nest.isOneRun(operand, nest.parallel[0].dim, nest.parallel[1].first))
    outer = flatPoint;
  return evaluate(op.getMatchingIndexingMap(operand),
                  nest.getIndices(outer, inner));
}

Value NestEmitter::loadOutput(unsigned index, Exprs outer, Exprs inner) {
  OpOperand *output = op.getDpsInitOperand(index);
  if (initial[index])
    return initial[index];
  return buffers[output->get()].load(b, getSubscripts(output, outer, inner));
}

void NestEmitter::storeOutput(unsigned index, Exprs outer, Exprs inner,
                              Value value) {
  OpOperand *output = op.getDpsInitOperand(index);
  buffers[output->get()].store(b, getSubscripts(output, outer, inner), value);
}

/// One iteration, from the outputs' elements so far to the next ones.
Values NestEmitter::step(Exprs outer, Exprs inner, ValueRange state,
                         IRMapping &mapping) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    BlockArgument argument = op.getMatchingBlockArgument(operand);
    if (op.isDpsInit(operand))
      mapping.map(argument,
                  state[operand->getOperandNumber() - op.getNumDpsInputs()]);
    else if (op.isScalar(operand))
      mapping.map(argument, operand->get());
    else if (!argument.use_empty())
      mapping.map(argument, buffers[operand->get()].load(
                                b, getSubscripts(operand, outer, inner)));
  }
  return inlineBody(b, op, nest.getIndices(outer, inner), mapping);
}

/// All that one point of the parallel loops does.
void NestEmitter::emitPoint(Exprs outer) {
  auto outputs = llvm::seq<unsigned>(op.getNumDpsInits());
  auto update = [&](Exprs at, function_ref<Values(ValueRange)> compute) {
    Values state = llvm::map_to_vector(
        outputs, [&](unsigned i) { return loadOutput(i, outer, at); });
    for (auto [i, value] : llvm::zip_equal(outputs, compute(state)))
      storeOutput(i, outer, at, value);
    return Values();
  };
  auto iterate = [&](Exprs at, ValueRange state) {
    IRMapping mapping;
    return step(outer, at, state, mapping);
  };
  Sizes inner = LoopNest::getSizes(nest.reduced);
  if (nest.isIrregular)
    tasks.fold(inner, {}, [&](Exprs at, ValueRange) {
      return update(at, [&](ValueRange state) { return iterate(at, state); });
    });
  else
    update({},
           [&](ValueRange state) { return tasks.fold(inner, state, iterate); });
  runEpilogues(outer);
}

void NestEmitter::addEpilogue(linalg::LinalgOp next) {
  epilogues.push_back(std::make_unique<NestEmitter>(b, LoopNest(b, next),
                                                    target, tasks, buffers));
}

void NestEmitter::runEpilogues(Exprs outer) {
  // The nests may have merged different loops.
  for (std::unique_ptr<NestEmitter> &next : epilogues)
    next->emitPoint(
        delinearize(linearize(outer, LoopNest::getSizes(nest.parallel)),
                    LoopNest::getSizes(next->nest.parallel)));
}

void NestEmitter::emitRegrouped(const Schedule &schedule) {
  Operation *combiner = getCombiner(op, 0);
  Value total = op.getBlock()->getArguments().back();
  Value term = combiner->getOperand(combiner->getOperand(0) == total);
  Type type = total.getType();
  bool isSum = isa<arith::AddFOp>(combiner);
  Type wide = isSum && schedule.widensSum ? b.getF64Type() : type;
  auto convertTo = [&](Value value, Type to) {
    return b.materialize(b.wrap(value), to);
  };

  ReductionNest reduction{LoopNest::getSizes(nest.parallel),
                          LoopNest::getSizes(nest.reduced),
                          schedule.isAcrossRows,
                          policy::estimateCost(op),
                          {},
                          {},
                          {},
                          {}};
  reduction.neutral =
      isSum ? b.materialize(0, wide)
            : arith::ConstantOp::create(b, getNeutralElement(combiner));
  reduction.combine = [&](Value lhs, Value rhs) -> Value {
    // Free to vectorise; for one build, the order is still fixed.
    if (isSum && target.kernelFormat == Target::KernelFormat::HostCode)
      return arith::AddFOp::create(b, lhs, rhs, arith::FastMathFlags::reassoc);
    if (isSum)
      return arith::AddFOp::create(b, lhs, rhs);
    return clone(b, combiner, type, {lhs, rhs})->getResult(0);
  };
  reduction.getTerm = [&](Exprs outer, Exprs inner) {
    IRMapping mapping;
    step(outer, inner, convertTo(reduction.neutral, type), mapping);
    return convertTo(mapping.lookupOrDefault(term), wide);
  };
  reduction.finish = [&](Exprs outer, Value sum) {
    storeOutput(
        0, outer, {},
        convertTo(reduction.combine(convertTo(loadOutput(0, outer), wide), sum),
                  type));
    runEpilogues(outer);
  };
  tasks.reduce(reduction);
}

void NestEmitter::emit(const Schedule &schedule) {
  takeOverFills();
  if (schedule.kind == Schedule::Kind::Regrouped)
    return emitRegrouped(schedule);
  Expr terms = product(LoopNest::getSizes(nest.reduced));
  tasks.forEach(LoopNest::getSizes(nest.parallel),
                terms * policy::estimateCost(op),
                [&](Exprs outer) { emitPoint(outer); });
}

} // namespace sgrad
