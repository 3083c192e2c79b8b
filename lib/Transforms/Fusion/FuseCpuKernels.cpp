//===- FuseCpuKernels.cpp - Fusions that only the CPU's kernels offer -----===//

#include "Fusion/Neighbours.h"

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

static void fuseLinear(rt::GemmOp gemm) {
  std::optional<Epilogue> epilogue = Epilogue::of(gemm);
  Value bias = epilogue ? epilogue->getAddend() : Value();
  if (!bias || getRank(bias) != 1)
    return;
  Emitter b(gemm);
  auto linear = rt::LinearOp::create(
      b, gemm.getType(), gemm.getLhs(), gemm.getRhs(), bias,
      gemm.getTransposeLhs(), gemm.getTransposeRhs());
  epilogue->replaceBy(linear);
  epilogue = Epilogue::of(linear);
  if (auto slope = epilogue ? epilogue->getReluSlope() : std::nullopt) {
    linear.setRelu(true);
    linear.setNegativeSlope(*slope);
    epilogue->replaceBy(linear);
  }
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
    llvm::for_each(collect<rt::GemmOp>(function), fuseLinear);
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
