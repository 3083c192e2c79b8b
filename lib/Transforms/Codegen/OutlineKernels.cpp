//===- OutlineKernels.cpp - Loop nests as functions -----------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// Makes `region` take what it uses from outside as arguments, and returns
/// that. Constants and the flat views of buffers are made inside instead.
static Values isolate(Region &region) {
  llvm::SetVector<Value> used;
  getUsedValuesDefinedAbove(region, used);
  auto builder = OpBuilder::atBlockBegin(&region.front());
  Values captures;
  auto capture = [&](Value value, Type type) {
    captures.push_back(value);
    return region.addArgument(type, value.getLoc());
  };
  for (Value value : used) {
    Operation *op = value.getDefiningOp();
    Value inside;
    if (auto row = dyn_cast_if_present<memref::ReinterpretCastOp>(op)) {
      IRMapping mapping;
      mapping.map(
          row.getSource(),
          capture(row.getSource(), MemRefType::get({}, getElementType(row))));
      builder.clone(*row.getSizes().front().getDefiningOp(), mapping);
      inside = builder.clone(*op, mapping)->getResult(0);
    } else if (matchPattern(value, m_Constant())) {
      inside = builder.clone(*op)->getResult(0);
    } else {
      inside = capture(value, value.getType());
    }
    replaceAllUsesInRegionWith(value, inside, region);
  }
  return captures;
}

static llvm::hash_code hashRegion(Region &region) {
  llvm::hash_code hash = llvm::hash_combine_range(region.getArgumentTypes());
  region.walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  return hash;
}

namespace {
struct OutlineKernelsPass : impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<llvm::hash_code, SmallVector<func::FuncOp>> kernels;
    unsigned count = 0;
    for (rt::ParallelOp op : collect<rt::ParallelOp>(getOperation())) {
      Emitter b(op);
      Region &body = op.getRegion();
      Values captures = isolate(body);
      auto end = OpBuilder::atBlockEnd(&body.front());
      func::ReturnOp::create(end, op.getLoc());

      SmallVector<func::FuncOp> &similar = kernels[hashRegion(body)];
      auto *kernel = llvm::find_if(similar, [&](func::FuncOp other) {
        return OperationEquivalence::isRegionEquivalentTo(
            &body, &other.getBody(), OperationEquivalence::IgnoreLocations);
      });
      if (kernel == similar.end()) {
        kernel = &similar.emplace_back(func::FuncOp::create(
            op.getLoc(), "kernel" + std::to_string(count++),
            b.getFunctionType(body.getArgumentTypes(), {})));
        kernel->setPrivate();
        (*kernel)->setAttr(rt::RtDialect::kKernelAttr, b.getUnitAttr());
        kernel->getBody().takeBody(body);
        symbols.insert(*kernel);
      }
      rt::LaunchOp::create(b, kernel->getName(), op.getTasks(), op.getWork(),
                           captures);
      op.erase();
    }
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
