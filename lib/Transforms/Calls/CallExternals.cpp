//===- CallExternals.cpp - Calls of the host's functions ------------------===//

#include "PassSupport.h"

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_CALLEXTERNALSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// In the form that `sgrad_rt.external` describes.
static SmallVector<int64_t> encodeTypes(TypeRange types) {
  SmallVector<int64_t> list;
  for (Type type : types) {
    SgradType known = getRuntimeType(type);
    list.append({known.layout, known.element, known.rank, known.sparseRank});
    list.append(known.shape, known.shape + known.rank);
  }
  return list;
}

static LogicalResult callExternal(func::CallOp call) {
  FunctionType signature = call.getCalleeType();
  for (ArrayRef<Type> types : {signature.getInputs(), signature.getResults()})
    for (Type type : types)
      if (isHandle(type) && !isa<RulebookType>(type))
        return emitError(call.getLoc())
               << type << " cannot cross the external function '"
               << call.getCallee() << "'";
  Emitter b(call);
  auto external = rt::ExternalOp::create(
      b, signature.getResults(), call.getOperands(), call.getCallee(),
      encodeTypes(signature.getInputs()), encodeTypes(signature.getResults()));
  replaceOp(call, external.getResults());
  return success();
}

namespace {
struct CallExternalsPass : impl::CallExternalsPassBase<CallExternalsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto externals = llvm::filter_to_vector(
        module.getOps<func::FuncOp>(),
        [](func::FuncOp function) { return function.isExternal(); });
    if (externals.empty())
      return markAllAnalysesPreserved();
    SymbolTable symbols(module);
    for (func::CallOp call : collect<func::CallOp>(module))
      if (symbols.lookup<func::FuncOp>(call.getCallee()).isExternal() &&
          failed(callExternal(call)))
        return signalPassFailure();
    // Differentiation is over, and a gradient function may be about to go.
    for (auto function : module.getOps<func::FuncOp>())
      function->removeAttr(SgradDialect::kGradientAttr);
    for (func::FuncOp function : externals)
      function.erase();
  }
};
} // namespace

} // namespace sgrad
