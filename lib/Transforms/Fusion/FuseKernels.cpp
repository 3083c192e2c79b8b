//===- FuseKernels.cpp - Folds neighbours into the tuned kernels ----------===//

#include "Formulas.h"
#include "Fusion/Neighbours.h"
#include "Lower/Halves.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSEKERNELSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

//===----------------------------------------------------------------------===//
// Transposes into dense products
//===----------------------------------------------------------------------===//

static void foldTransposes(rt::GemmOp op) {
  while (Value source = matchTranspose(op.getLhs().getDefiningOp())) {
    op.getLhsMutable().assign(source);
    op.setTransposeLhs(!op.getTransposeLhs());
  }
  while (Value source = matchTranspose(op.getRhs().getDefiningOp())) {
    op.getRhsMutable().assign(source);
    op.setTransposeRhs(!op.getTransposeRhs());
  }
  if (!op->hasOneUse() || !matchTranspose(*op->user_begin()))
    return;
  Operation *transpose = *op->user_begin();
  Emitter b(op);
  replaceOp(transpose,
            rt::GemmOp::create(b, transpose->getResult(0).getType(),
                               op.getRhs(), op.getLhs(), !op.getTransposeRhs(),
                               !op.getTransposeLhs())
                .getResult());
}

//===----------------------------------------------------------------------===//
// The two gradients of a sparse product
//===----------------------------------------------------------------------===//

static void fuseBackward(rt::SddmmOp sddmm) {
  // Apart, the two gather half as many bytes each.
  if (matchWidened(sddmm.getX()))
    return;
  Block *block = sddmm->getBlock();
  for (Operation *user : sddmm.getX().getUsers()) {
    auto spmm = dyn_cast<rt::SpmmOp>(user);
    if (!spmm || spmm->getBlock() != block ||
        spmm.getPattern() != sddmm.getPattern() ||
        spmm.getX() != sddmm.getX() || !spmm.getTransposed() ||
        spmm.getAddend() || spmm.getRelu() ||
        spmm.getAlpha() != sddmm.getAlpha())
      continue;
    Operation *first = sddmm, *last = spmm;
    if (last->isBeforeInBlock(first))
      std::swap(first, last);
    if (!llvm::all_of(first->getUsers(), [&](Operation *reader) {
          return last->isBeforeInBlock(block->findAncestorOpInBlock(*reader));
        }))
      continue;
    Emitter b(last);
    auto both = rt::SpmmBackwardOp::create(
        b, sddmm.getType(), spmm.getType(), spmm.getPattern(), spmm.getValues(),
        sddmm.getY(), spmm.getX(), spmm.getAlpha());
    replaceOp(sddmm, both.getValuesGradient());
    replaceOp(spmm, both.getXGradient());
    return;
  }
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

static bool fuseEpilogue(rt::SpmmOp spmm) {
  std::optional<Epilogue> epilogue = Epilogue::of(spmm);
  if (!epilogue || spmm.getRelu())
    return false;
  std::optional<double> scale = epilogue->getScale();
  Value addend = epilogue->getAddend();
  // Two factors may have a product out of range, and a factor that is moved
  // into a sum may overflow terms that cancel.
  if (scale && spmm.getAlpha() == 1 && !spmm.getAddend()) {
    spmm.setAlpha(*scale);
  } else if (addend && !spmm.getAddend()) {
    spmm.getAddendMutable().assign(addend);
    spmm.setBeta(1);
  } else if (std::optional<double> slope = epilogue->getReluSlope()) {
    spmm.setRelu(true);
    spmm.setNegativeSlope(*slope);
  } else {
    return false;
  }
  epilogue->replaceBy(spmm);
  return true;
}

namespace {
struct FuseKernelsPass : impl::FuseKernelsPassBase<FuseKernelsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    // The gradient of a sum is a copy, which would hide its operand from every
    // fusion.
    llvm::for_each(collect<linalg::GenericOp>(function), eraseIfCopy);
    llvm::for_each(collect<rt::GemmOp>(function), foldTransposes);
    llvm::for_each(collect<rt::SddmmOp>(function), fuseBackward);
    for (rt::SpmmOp spmm : collect<rt::SpmmOp>(function))
      while (fuseEpilogue(spmm))
        ;
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
