//===- SplitPatterns.cpp - Sparse tensors as patterns and values ----------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_SPLITPATTERNSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

template <typename Op>
struct Split : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<Op>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(Op op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter b(op.getLoc(), rewriter);
    Values operands;
    for (ValueRange parts : adaptor.getOperands())
      llvm::append_range(operands, parts);
    SmallVector<Type> types;
    SmallVector<size_t> ends;
    for (Type type : op->getResultTypes()) {
      if (failed(this->getTypeConverter()->convertType(type, types)))
        return failure();
      ends.push_back(types.size());
    }

    Values results = split(b, op, operands, types);
    SmallVector<Values> replacements;
    size_t begin = 0;
    for (size_t end : ends)
      replacements.emplace_back(results.begin() + std::exchange(begin, end),
                                results.begin() + end);
    rewriter.replaceOpWithMultiple(op, std::move(replacements));
    return success();
  }

  /// Takes and gives the values with every sparse tensor as its two parts.
  static Values split(Emitter &b, Op op, ValueRange operands, TypeRange types) {
    return clone(b, op, types, operands)->getResults();
  }
};

} // namespace

template <>
Values Split<rt::AssembleOp>::split(Emitter &, rt::AssembleOp,
                                    ValueRange operands, TypeRange) {
  return operands;
}

template <>
Values Split<rt::DisassembleOp>::split(Emitter &, rt::DisassembleOp,
                                       ValueRange operands, TypeRange) {
  return operands;
}

template <>
Values Split<arith::SelectOp>::split(Emitter &b, arith::SelectOp,
                                     ValueRange operands, TypeRange types) {
  Values results;
  for (size_t i : llvm::seq(types.size()))
    results.push_back(arith::SelectOp::create(b, operands[0], operands[1 + i],
                                              operands[1 + types.size() + i]));
  return results;
}

template <>
Values Split<tensor::CastOp>::split(Emitter &b, tensor::CastOp,
                                    ValueRange operands, TypeRange types) {
  return {operands[0], b.cast(operands[1], types[1])};
}

template <>
Values Split<tensor::DimOp>::split(Emitter &b, tensor::DimOp op,
                                   ValueRange operands, TypeRange) {
  Type type = op.getSource().getType();
  int64_t sparseRank = getSparseRank(type);
  auto getSize = [&](int64_t dim) {
    if (dim >= sparseRank)
      return b.getSize(operands[1], dim - sparseRank + 1);
    return b.wrap(rt::LevelSizeOp::create(b, b.getIndexType(), operands[0],
                                          isColumnMajor(type) ? 1 - dim : dim));
  };
  Expr index = b.wrap(op.getIndex()), size = 0;
  for (int64_t dim : llvm::seq(getRank(op.getSource())))
    if (Expr isIt = index == dim; !isIt.is(false))
      size = select(isIt, getSize(dim), size);
  return {b.materialize(size)};
}

/// Records what the runtime checks an entry point's arguments against.
static void recordSignature(func::FuncOp function) {
  Builder builder(function);
  SmallVector<Attribute> names;
  auto record = [&](Attribute name) {
    names.push_back(name ? name : builder.getUnitAttr());
  };
  for (unsigned i : llvm::seq(function.getNumArguments()))
    record(function.getArgAttr(i, SgradDialect::kNameAttr));
  for (unsigned i : llvm::seq(function.getNumResults()))
    record(function.getResultAttr(i, SgradDialect::kNameAttr));
  function->setAttr(rt::RtDialect::kSignatureAttr,
                    TypeAttr::get(function.getFunctionType()));
  function->setAttr(rt::RtDialect::kNamesAttr, builder.getArrayAttr(names));

  auto listMarked = [&](StringRef mark, StringRef list) {
    SmallVector<int64_t> marked;
    int64_t position = 0;
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
      if (function.getArgAttr(index, mark))
        marked.push_back(position);
      position += getNumParts(type);
    }
    if (!marked.empty())
      function->setAttr(list, builder.getDenseI64ArrayAttr(marked));
  };
  listMarked(SgradDialect::kKeepAttr, rt::RtDialect::kKeptAttr);
  listMarked(SgradDialect::kDonateAttr, rt::RtDialect::kWritableAttr);
}

namespace {
struct SplitPatternsPass : impl::SplitPatternsPassBase<SplitPatternsPass> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isPublic() &&
          !function->hasAttr(rt::RtDialect::kSignatureAttr))
        recordSignature(function);
      function.removeArgAttrsAttr();
      function.removeResAttrsAttr();
    }

    TypeConverter converter;
    converter.addConversion([&](Type type, SmallVectorImpl<Type> &parts) {
      if (isSparse(type))
        parts.append({PatternType::get(context), getValuesType(type)});
      else // Only differentiation needs to know what a tape holds.
        parts.push_back(isa<TapeType>(type) ? TapeType::get(context, {})
                                            : type);
      return success();
    });

    ConversionTarget target(*context);
    target.markUnknownOpDynamicallyLegal([&](Operation *op) {
      auto function = dyn_cast<func::FuncOp>(op);
      return function ? converter.isSignatureLegal(function.getFunctionType())
                      : converter.isLegal(op);
    });
    RewritePatternSet patterns(context);
    patterns.add<Split<rt::AssembleOp>, Split<rt::DisassembleOp>,
                 Split<rt::EmptyTapeOp>, Split<rt::PushOp>, Split<rt::PopOp>,
                 Split<rt::TapeLengthOp>, Split<rt::SuspendOp>,
                 Split<rt::ExternalOp>, Split<arith::SelectOp>,
                 Split<tensor::CastOp>, Split<tensor::DimOp>>(converter,
                                                              context);
    populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                   converter);
    populateCallOpTypeConversionPattern(patterns, converter);
    populateReturnOpTypeConversionPattern(patterns, converter);
    scf::populateSCFStructuralTypeConversions(converter, patterns);
    ConversionConfig config;
    config.foldingMode = DialectConversionFoldingMode::Never;
    if (failed(applyFullConversion(getOperation(), target, std::move(patterns),
                                   config)))
      return signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
