//===- LowerToUpstream.cpp - Leaves only upstream dialects ----------------===//
//
// The front half of the usual pipeline turns `sgrad` ops into loop nests and
// calls of the runtime. This pass then writes out those calls, plainly and for
// another compiler to optimise.
//
//===----------------------------------------------------------------------===//

#include "Autodiff/GradientCalls.h"
#include "Excerpt.h"
#include "Export.h"
#include "Frontend/Prepare.h"
#include "Frontend/UpstreamOps.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_LOWERTOUPSTREAMPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static bool isOwnOp(Operation *op) {
  return isa_and_present<SgradDialect, rt::RtDialect>(op->getDialect());
}

static bool hasHandles(Operation *op) {
  auto function = dyn_cast<func::FuncOp>(op);
  return llvm::any_of(function ? function.getArgumentTypes()
                               : TypeRange(op->getOperandTypes()),
                      isHandle) ||
         llvm::any_of(function ? function.getResultTypes()
                               : TypeRange(op->getResultTypes()),
                      isHandle);
}

static LogicalResult refuse(Operation *op) {
  return emitError(op->getLoc())
         << describeOrigin(op) << " has no form in upstream dialects";
}

/// Decomposes as for differentiation, which does without the fused kernels.
static LogicalResult decomposeAll(Operation *root) {
  auto pending = collect<DecomposableOpInterface>(root);
  while (!pending.empty())
    if (failed(Decomposer::run(pending.pop_back_val(), /*forAutodiff=*/true,
                               &pending)))
      return failure();
  return success();
}

namespace {
/// Replaces an op that takes or gives a pattern or a tape.
struct LowerHandles : ConversionPattern {
  LowerHandles(const TypeConverter &converter, MLIRContext *context)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), /*benefit=*/1,
                          context) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<ValueRange> parts,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Type> types;
    if ((!isOwnOp(op) && !isa<arith::SelectOp>(op)) ||
        failed(getTypeConverter()->convertTypes(op->getResultTypes(), types)))
      return failure();
    Values operands;
    for (ValueRange range : parts)
      llvm::append_range(operands, range);
    // Not the rewriter, which would hear of ops that a formula builds and
    // drops.
    Emitter b(op);
    std::optional<Values> results = lowerPatternOp(b, op, operands);
    if (!results)
      results = lowerSparseKernel(b, op, operands);
    if (!results)
      results = lowerTapeOp(b, op, operands, types);
    if (isa<arith::SelectOp>(op)) {
      results.emplace();
      for (auto [onTrue, onFalse] : llvm::zip_equal(parts[1], parts[2]))
        results->push_back(
            arith::SelectOp::create(b, operands[0], onTrue, onFalse));
    }
    if (!results)
      return refuse(op);

    for (auto [result, type] : llvm::zip_equal(*results, types))
      result = b.cast(result, type);
    SmallVector<Values> replacements;
    ValueRange rest = *results;
    for (Type type : op->getResultTypes()) {
      size_t count = isa<TapeType>(type) ? 3 : isa<PatternType>(type) ? 2 : 1;
      replacements.emplace_back(rest.take_front(count));
      rest = rest.drop_front(count);
    }
    rewriter.replaceOpWithMultiple(op, std::move(replacements));
    return success();
  }
};
} // namespace

static LogicalResult lowerHandles(ModuleOp module) {
  MLIRContext *context = module.getContext();
  Emitter b(module.getLoc(), context);
  TypeConverter converter;
  converter.addConversion([&](Type type, SmallVectorImpl<Type> &parts) {
    if (isa<PatternType>(type))
      parts.append(2, getIndexListType(b));
    else if (isa<TapeType>(type))
      parts.append({MemRefType::get(ShapedType::kDynamic, b.getI8Type()),
                    b.getIndexType(), b.getIndexType()});
    else
      parts.push_back(type);
    return success();
  });
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return !hasHandles(op); });
  RewritePatternSet patterns(context);
  patterns.add<LowerHandles>(converter, context);
  populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                 converter);
  populateCallOpTypeConversionPattern(patterns, converter);
  populateReturnOpTypeConversionPattern(patterns, converter);
  scf::populateSCFStructuralTypeConversions(converter, patterns);
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(module, target, std::move(patterns), config);
}

static LogicalResult lowerDenseOps(ModuleOp module) {
  while (true) {
    if (failed(decomposeAll(module)))
      return failure();
    eraseDeadOps(module);
    auto ops = llvm::filter_to_vector(collect(module), isOwnOp);
    if (ops.empty())
      return success();
    for (Operation *op : ops) {
      Emitter b(op);
      std::optional<Values> results = lowerDenseOp(b, op);
      if (!results)
        return refuse(op);
      for (auto [result, type] :
           llvm::zip_equal(*results, op->getResultTypes()))
        result = b.cast(result, type);
      replaceOp(op, *results);
    }
  }
}

/// The functions that need lowering, but not those that only these call.
static SmallVector<func::FuncOp> findRoots(ModuleOp module,
                                           ArrayRef<func::FuncOp> holders) {
  SymbolTableCollection tables;
  SymbolUserMap users(tables, module);
  return llvm::filter_to_vector(holders, [&](func::FuncOp function) {
    return !function.isPrivate() || users.useEmpty(function) ||
           llvm::any_of(users.getUsers(function), [&](Operation *user) {
             return !llvm::is_contained(
                        holders, user->getParentOfType<func::FuncOp>()) &&
                    !isa<func::FuncOp>(user);
           });
  });
}

/// Gives `function` the body of `lowered`, or a call of it on lists.
static void replaceBody(func::FuncOp function, func::FuncOp lowered) {
  if (lowered.getFunctionType() == function.getFunctionType()) {
    function.getBody().takeBody(lowered.getBody());
    return lowered.erase();
  }
  function.eraseBody();
  Emitter b(function.getLoc(), function.getContext());
  b.setInsertionPointToStart(function.addEntryBlock());
  auto call =
      func::CallOp::create(b, lowered, readStorage(b, function.getArguments()));
  func::ReturnOp::create(
      b, writeStorage(b, call.getResults(), function.getResultTypes()));
}

/// Other tools would refuse a file that names a dialect which they lack.
static void eraseOwnAttributes(func::FuncOp function) {
  auto erase = [](ArrayRef<NamedAttribute> attrs,
                  function_ref<void(StringAttr)> remove) {
    for (NamedAttribute attr : llvm::to_vector(attrs))
      if (isa_and_present<SgradDialect, rt::RtDialect>(attr.getNameDialect()))
        remove(attr.getName());
  };
  erase(function->getAttrs(),
        [&](StringAttr name) { function->removeAttr(name); });
  for (unsigned i : llvm::seq(function.getNumArguments()))
    erase(function_interface_impl::getArgAttrs(function, i),
          [&](StringAttr name) { function.removeArgAttr(i, name); });
  for (unsigned i : llvm::seq(function.getNumResults()))
    erase(function_interface_impl::getResultAttrs(function, i),
          [&](StringAttr name) { function.removeResultAttr(i, name); });
}

namespace {
struct LowerToUpstreamPass
    : impl::LowerToUpstreamPassBase<LowerToUpstreamPass> {
  LogicalResult lowerAll(ModuleOp module);
  LogicalResult lowerHolders(ModuleOp module);

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(expandGradientCalls(module, findGradientCalls(module),
                                   /*sinksMasks=*/true)) ||
        failed(lowerHolders(module)))
      return signalPassFailure();
    llvm::for_each(module.getOps<func::FuncOp>(), eraseOwnAttributes);
  }
};
} // namespace

LogicalResult LowerToUpstreamPass::lowerAll(ModuleOp module) {
  OpPassManager front(ModuleOp::getOperationName());
  front.addPass(createInlinePass());
  front.addPass(createSymbolDCEPass());
  front.addNestedPass<func::FuncOp>(createSinkMasksPass());
  front.addNestedPass<func::FuncOp>(createWidenHalvesPass());
  OpPassManager simplify(ModuleOp::getOperationName());
  simplify.addNestedPass<func::FuncOp>(createSimplifyPass());
  OpPassManager split(ModuleOp::getOperationName());
  split.addPass(createSplitPatternsPass());
  split.addNestedPass<func::FuncOp>(createExpandPolynomialsPass());
  if (failed(prepare(module, /*keepsForeignOps=*/true)) ||
      failed(runPipeline(front, module)) || failed(decomposeAll(module)))
    return failure();
  convertUpstreamOps(module);
  if (failed(runPipeline(split, module)) ||
      failed(runPipeline(simplify, module)))
    return failure();
  for (Operation *op : collect(module))
    if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<RulebookType>))
      return refuse(op);
  if (failed(lowerHandles(module)) || failed(lowerDenseOps(module)) ||
      failed(runPipeline(simplify, module)))
    return failure();
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(carryBuffers(function)))
      return failure();
  return success();
}

LogicalResult LowerToUpstreamPass::lowerHolders(ModuleOp module) {
  auto holders = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return hasHandles(function) ||
               llvm::any_of(collect(function), [](Operation *op) {
                 return isOwnOp(op) || hasHandles(op);
               });
      });
  SmallVector<func::FuncOp> roots = findRoots(module, holders), lowered;
  Excerpt excerpt(module);
  for (func::FuncOp root : roots) {
    if (hasHandles(root))
      return emitError(root.getLoc())
             << "'" << root.getName()
             << "' takes or gives a type that upstream dialects lack";
    lowered.push_back(excerpt.add(
        root.getLoc(), root.getName() + "_on_lists",
        getListedTypes(root.getArgumentTypes()),
        [&](Emitter &b, ValueRange lists) {
          Values arguments = buildFromLists(b, lists, root.getArgumentTypes());
          return buildLists(
              b, func::CallOp::create(b, root, arguments).getResults());
        }));
    lowered.back().setPublic();
  }
  if (failed(lowerAll(excerpt.getModule())) ||
      failed(excerpt.moveBack(lowered, holders)))
    return failure();
  for (auto [root, replacement] : llvm::zip_equal(roots, lowered))
    replaceBody(root, replacement);
  for (func::FuncOp holder : holders)
    if (!llvm::is_contained(roots, holder))
      holder.erase();
  return success();
}

} // namespace sgrad
