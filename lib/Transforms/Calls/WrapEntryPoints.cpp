//===- WrapEntryPoints.cpp - The functions that the runtime calls ---------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_WRAPENTRYPOINTSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// Counts the depth of calls in a last argument, so that a recursion without an
/// end is an error and does not overflow the host's stack.
static void limitDepth(func::FuncOp function) {
  constexpr int64_t kMaxDepth = 1000;
  Emitter b(function);
  (void)function.insertArgument(function.getNumArguments(), b.getIndexType(),
                                {}, b.getLoc());
  for (func::CallOp call : collect<func::CallOp>(function)) {
    b.setLoc(call.getLoc());
    b.setInsertionPoint(call);
    Expr depth = b.wrap(function.getArguments().back());
    b.check(depth < kMaxDepth, "calls are nested more than {} deep",
            Expr(kMaxDepth));
    call.getOperandsMutable().append(b.materialize(depth + 1));
  }
}

namespace {
struct WrapEntryPointsPass
    : impl::WrapEntryPointsPassBase<WrapEntryPointsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    // With a prefix, a function may be named `exp` or `main` and meet no other.
    auto getName = [&](StringRef name) { return ("sgrad.body." + name).str(); };
    module.walk(
        [&](func::CallOp call) { call.setCallee(getName(call.getCallee())); });
    module.walk([](rt::TilesOp tiles) {
      tiles.setBody((rt::RtDialect::kEntryPrefix + tiles.getBody()).str());
    });

    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (function->hasAttr(rt::RtDialect::kKernelAttr))
        continue;
      StringRef name = function.getName();
      function.setName(getName(name));
      function.setPrivate();
      limitDepth(function);
      if (!function->hasAttr(rt::RtDialect::kSignatureAttr) &&
          !function->hasAttr(rt::RtDialect::kTileAttr))
        continue;

      Emitter b(function);
      auto entry =
          func::FuncOp::create(b, (rt::RtDialect::kEntryPrefix + name).str(),
                               b.getFunctionType({}, {}));
      for (StringRef attr :
           {rt::RtDialect::kSignatureAttr, rt::RtDialect::kNamesAttr})
        if (Attribute value = function->removeAttr(attr))
          entry->setAttr(attr, value);
      b.setInsertionPointToStart(entry.addEntryBlock());
      Values arguments =
          rt::ArgumentsOp::create(b, function.getArgumentTypes().drop_back(),
                                  getWritableArguments(function))
              .getResults();
      function->removeAttr(rt::RtDialect::kWritableAttr);
      arguments.push_back(b.materialize(0));
      rt::ResultsOp::create(
          b, func::CallOp::create(b, function, arguments).getResults());
      func::ReturnOp::create(b);
    }
  }
};
} // namespace

} // namespace sgrad
