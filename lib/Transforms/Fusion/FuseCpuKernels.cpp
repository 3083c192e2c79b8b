//===- FuseCpuKernels.cpp - Fusions that only the CPU's kernels offer -----===//

#include "Fusion/Neighbours.h"
#include "Lower/Halves.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSECPUKERNELSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// Lets a sparse product take its dense `operands` and give its dense `result`,
/// if any, by columns, where it would have each of them transposed.
template <typename Op>
static void absorbTransposes(Op op, ArrayRef<OpOperand *> operands,
                             Value result = {}) {
  auto getSource = [](OpOperand *operand) {
    return matchTranspose(operand->get().getDefiningOp());
  };
  if (op.getByColumns() || getRank(operands[0]->get()) != 2 ||
      !llvm::all_of(operands, getSource))
    return;
  if (result) {
    if (!result.hasOneUse() || !matchTranspose(*result.user_begin()))
      return;
    Operation *transpose = *result.user_begin();
    result.setType(transpose->getResult(0).getType());
    replaceOp(transpose, result);
  }
  for (OpOperand *operand : operands)
    operand->set(getSource(operand));
  op.setByColumns(true);
}

/// The kernel multiplies pairs of bf16 where the processor can, and otherwise
/// widens them itself.
static void narrowFactors(rt::GemmOp op) {
  Values factors{matchWidened(op.getLhs()), matchWidened(op.getRhs())};
  if (llvm::all_of(factors, [](Value factor) {
        return factor && getElementType(factor).isBF16();
      }))
    op->setOperands(factors);
}

namespace {
struct FuseCpuKernelsPass : impl::FuseCpuKernelsPassBase<FuseCpuKernelsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    for (rt::SpmmOp op : collect<rt::SpmmOp>(function))
      if (!op.getAddend())
        absorbTransposes(op, &op.getXMutable(), op);
    for (rt::SddmmOp op : collect<rt::SddmmOp>(function))
      absorbTransposes(op, {&op.getXMutable(), &op.getYMutable()});
    for (rt::SpmmBackwardOp op : collect<rt::SpmmBackwardOp>(function))
      absorbTransposes(op, {&op.getXMutable(), &op.getCotangentMutable()},
                       op.getXGradient());
    llvm::for_each(collect<rt::GemmOp>(function), narrowFactors);
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
