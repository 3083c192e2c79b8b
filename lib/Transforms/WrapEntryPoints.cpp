//===- WrapEntryPoints.cpp - The functions that the runtime calls ---------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Runtime/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_WRAPENTRYPOINTSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {
struct WrapEntryPointsPass
    : impl::WrapEntryPointsPassBase<WrapEntryPointsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    // With a prefix, a function may be named `exp` or `main` and meet no other.
    auto getName = [&](StringRef name) { return ("sgrad.body." + name).str(); };
    module.walk(
        [&](func::CallOp call) { call.setCallee(getName(call.getCallee())); });

    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (function->hasAttr(rt::RtDialect::kKernelAttr))
        continue;
      StringRef name = function.getName();
      function.setName(getName(name));
      function.setPrivate();
      if (!function->hasAttr(rt::RtDialect::kSignatureAttr))
        continue;

      Emitter b(function);
      auto entry =
          func::FuncOp::create(b, (rt::RtDialect::kEntryPrefix + name).str(),
                               b.getFunctionType({}, {}));
      for (StringRef attr :
           {rt::RtDialect::kSignatureAttr, rt::RtDialect::kNamesAttr})
        entry->setAttr(attr, function->removeAttr(attr));
      b.setInsertionPointToStart(entry.addEntryBlock());
      auto arguments = rt::ArgumentsOp::create(b, function.getArgumentTypes());
      rt::ResultsOp::create(
          b, func::CallOp::create(b, function, arguments.getResults())
                 .getResults());
      func::ReturnOp::create(b);
    }
  }
};
} // namespace

} // namespace sgrad
