//===- Inline.cpp - Inlines every call that is not recursive --------------===//
//
// Upstream's inliner would run `canonicalize`, and wrap each location in its
// call site, where errors should point at the op that the user wrote.
//
//===----------------------------------------------------------------------===//

#include "Inline.h"
#include "PassSupport.h"
#include "Prepare.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_INLINEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

bool CallInliner::isRecursive(func::FuncOp function) {
  if (auto known = recursive.find(function); known != recursive.end())
    return known->second;
  llvm::SetVector<Operation *> reached;
  auto visit = [&](Operation *caller) {
    caller->walk([&](func::CallOp call) {
      reached.insert(symbols.lookup(call.getCallee()));
    });
  };
  visit(function);
  for (size_t i = 0; i < reached.size(); ++i)
    visit(reached[i]);
  return recursive[function] = reached.contains(function);
}

LogicalResult CallInliner::run(Operation *root) {
  // A few functions that each call the next twice would fill any memory.
  constexpr int64_t kMaxInlinedOps = 1 << 20;
  int64_t numInlined = 0;
  SmallVector<func::CallOp> calls = collect<func::CallOp>(root);
  while (!calls.empty()) {
    func::CallOp call = calls.pop_back_val();
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (callee.isExternal() || isRecursive(callee) ||
        (keepCustomGradients && callee->hasAttr(SgradDialect::kGradientAttr)))
      continue;
    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call.getOperands());
    for (Operation &op : callee.front().without_terminator()) {
      Operation *copy = builder.clone(op, mapping);
      if (copy->getNumRegions() && failed(verifyNesting(copy)))
        return failure();
      copy->walk([&](Operation *inner) {
        ++numInlined;
        if (auto innerCall = dyn_cast<func::CallOp>(inner))
          calls.push_back(innerCall);
      });
    }
    if (numInlined > kMaxInlinedOps) {
      auto function = call->getParentOfType<func::FuncOp>();
      return emitError(function.getLoc())
             << "with its calls written out, '" << function.getName()
             << "' has more than " << kMaxInlinedOps
             << " ops; repeat them in an 'scf.for'";
    }
    replaceOp(call, llvm::map_to_vector(
                        callee.front().getTerminator()->getOperands(),
                        [&](Value value) { return mapping.lookup(value); }));
  }
  return success();
}

namespace {
struct InlinePass : impl::InlinePassBase<InlinePass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    CallInliner inliner(symbols, keepCustomGradients);
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(inliner.run(function)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
