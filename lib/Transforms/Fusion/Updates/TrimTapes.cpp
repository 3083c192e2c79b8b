//===- TrimTapes.cpp - Saves sizes in place of tensors --------------------===//
//
// A loop saves every value that its backward ops take. Only once those ops are
// decomposed does it show that some need no more than a tensor's sizes.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_TRIMTAPESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// The ops on one tape, at any of its lengths.
struct TapeOps {
  SmallVector<rt::PushOp> pushes;
  SmallVector<rt::PopOp> pops;
};

class TapeFinder {
public:
  explicit TapeFinder(func::FuncOp function);

  /// Empty if some tape goes where it cannot be followed.
  llvm::MapVector<Value, TapeOps> tapes;

private:
  bool follow(Operation *op);
  /// Returns whether any of the pairs was of two tapes that were apart.
  bool unite(ValueRange lhs, ValueRange rhs);

  llvm::EquivalenceClasses<Value> classes;
};

} // namespace

bool TapeFinder::unite(ValueRange lhs, ValueRange rhs) {
  bool changed = false;
  for (auto [left, right] : llvm::zip(lhs, rhs)) {
    if (!isa<TapeType>(left.getType()) || classes.isEquivalent(left, right))
      continue;
    classes.unionSets(left, right);
    changed = true;
  }
  return changed;
}

bool TapeFinder::follow(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    unite(loop.getRegionIterArgs(), loop.getInitArgs());
    unite(loop.getRegionIterArgs(), loop.getYieldedValues());
    unite(loop.getRegionIterArgs(), loop.getResults());
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    unite(loop.getBeforeArguments(), loop.getInits());
    unite(loop.getBeforeArguments(), loop.getYieldOp().getOperands());
    unite(loop.getAfterArguments(), loop.getConditionOp().getArgs());
    unite(loop.getAfterArguments(), loop.getResults());
  } else if (isa<scf::YieldOp, scf::ConditionOp>(op)) {
    if (isa<scf::IfOp>(op->getParentOp()))
      unite(op->getOperands(), op->getParentOp()->getResults());
  } else if (isa<arith::SelectOp>(op)) {
    unite(op->getResult(0), op->getOperand(1));
    unite(op->getResult(0), op->getOperand(2));
  } else if (isa<rt::PushOp, rt::PopOp>(op)) {
    unite(op->getResult(0), op->getOperand(0));
  } else if (!isa<rt::EmptyTapeOp, rt::TapeLengthOp, scf::IfOp>(op)) {
    return llvm::none_of(op->getOperandTypes(), llvm::IsaPred<TapeType>) &&
           llvm::none_of(op->getResultTypes(), llvm::IsaPred<TapeType>);
  }
  return true;
}

TapeFinder::TapeFinder(func::FuncOp function) {
  SmallVector<Operation *> ops = collect(function);
  if (llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<TapeType>) ||
      !llvm::all_of(ops, [&](Operation *op) { return follow(op); }))
    return;
  // The tape of an inner loop is among the values on the outer loop's.
  for (bool changed = true; changed;) {
    tapes.clear();
    for (Operation *op : ops) {
      if (auto push = dyn_cast<rt::PushOp>(op))
        tapes[classes.getLeaderValue(push.getTape())].pushes.push_back(push);
      else if (auto pop = dyn_cast<rt::PopOp>(op))
        tapes[classes.getLeaderValue(pop.getTape())].pops.push_back(pop);
    }
    changed = false;
    for (auto &[leader, tape] : tapes)
      for (rt::PushOp push : tape.pushes)
        for (rt::PopOp pop : tape.pops)
          changed |= unite(push.getValues(), pop.getValues());
  }
}

/// Saves the sizes of each tensor that no pop reads the elements of.
static bool trim(TapeOps &tape) {
  auto fits = [&](auto op) {
    return rt::areAlike(op.getValues().getTypes(),
                        tape.pushes[0].getValues().getTypes());
  };
  if (tape.pushes.empty() || !llvm::all_of(tape.pushes, fits) ||
      !llvm::all_of(tape.pops, fits))
    return false;
  BitVector isTrimmed;
  for (auto [slot, value] : llvm::enumerate(tape.pushes[0].getValues()))
    isTrimmed.push_back(isa<TensorType>(value.getType()) &&
                        llvm::all_of(tape.pops, [slot = slot](rt::PopOp pop) {
                          return llvm::all_of(pop.getValues()[slot].getUsers(),
                                              llvm::IsaPred<tensor::DimOp>);
                        }));
  if (isTrimmed.none())
    return false;

  for (rt::PushOp push : tape.pushes) {
    Emitter b(push);
    Values saved;
    for (auto [slot, value] : llvm::enumerate(push.getValues()))
      saved.append(isTrimmed[slot] ? b.materializeIndices(b.getSizes(value))
                                   : Values{value});
    push.getValuesMutable().assign(saved);
  }
  for (rt::PopOp pop : tape.pops) {
    Emitter b(pop.getLoc(), pop);
    SmallVector<Type> types;
    for (auto [slot, value] : llvm::enumerate(pop.getValues()))
      types.append(isTrimmed[slot] ? getRank(value) : 1,
                   isTrimmed[slot] ? b.getIndexType() : value.getType());
    auto trimmed =
        rt::PopOp::create(b, pop.getRest().getType(), types, pop.getTape());
    ValueRange rest = trimmed.getValues();
    Values results{trimmed.getRest()};
    for (auto [slot, value] : llvm::enumerate(pop.getValues())) {
      ValueRange own = rest.take_front(isTrimmed[slot] ? getRank(value) : 1);
      rest = rest.drop_front(own.size());
      results.push_back(
          isTrimmed[slot] ? b.cast(b.empty(b.wrap(own), getElementType(value)),
                                   value.getType())
                          : own.front());
    }
    replaceOp(pop, results);
  }
  return true;
}

namespace {
struct TrimTapesPass : impl::TrimTapesPassBase<TrimTapesPass> {
  void runOnOperation() override {
    OpPassManager cleanUp(func::FuncOp::getOperationName());
    cleanUp.addPass(createSimplifyPass());
    // What one tape no longer saves may be what another has saved for it.
    for (bool changed = true; changed;) {
      changed = false;
      TapeFinder finder(getOperation());
      for (auto &[leader, tape] : finder.tapes)
        changed |= trim(tape);
      if (changed && failed(runPipeline(cleanUp, getOperation())))
        return signalPassFailure();
    }
  }
};
} // namespace

} // namespace sgrad
