//===- BlockLayouts.cpp - Encodings that store blocks of entries ----------===//
//
// A BSR matrix is a CSR matrix whose pattern is made of whole blocks. So each
// value of such a type gets the rest of its blocks as stored zeros, and then
// the plain type. No op, and no derivative, needs to know of blocks.
//
//===----------------------------------------------------------------------===//

#include "Frontend/Prepare.h"
#include "PassSupport.h"
#include "SparseNest.h"

#include "SparseGrad/Dialect/Levels.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

using namespace mlir;

namespace sgrad {

/// The values under `root` whose types `filter` accepts.
static Values collectValues(Operation *root, function_ref<bool(Type)> filter) {
  Values values;
  auto add = [&](ValueRange range) {
    for (Value value : range)
      if (isSparse(value) && filter(value.getType()))
        values.push_back(value);
  };
  root->walk([&](Block *block) {
    add(block->getArguments());
    for (Operation &op : *block)
      add(op.getResults());
  });
  return values;
}

/// Replaces the tensor types under `root`, in signatures too.
static void replaceTypes(Operation *root,
                         function_ref<Type(RankedTensorType)> replace) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) -> std::optional<Type> {
    return replace(type);
  });
  replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

void dropDenseEncodings(Operation *root) {
  Values values = collectValues(root, hasOnlyDenseLevels);
  if (values.empty())
    return;
  replaceTypes(root, [](RankedTensorType type) {
    return hasOnlyDenseLevels(type) ? type.dropEncoding() : type;
  });
  // With an encoding, a new tensor holds zeros.
  for (Value value : values) {
    if (!isFreshTensor(value.getDefiningOp()))
      continue;
    Emitter b(value.getDefiningOp());
    b.setInsertionPointAfterValue(value);
    auto zeros = linalg::FillOp::create(
        b, b.materialize(0, getElementType(value)), value);
    value.replaceAllUsesExcept(zeros.getResult(0), zeros);
  }
}

/// The gradient of an argument has the argument's pattern, so an entry point
/// cannot add entries to it.
static void checkWholeBlocks(Emitter &b, BlockArgument parameter,
                             const SparseParts &given,
                             const SparseParts &filled) {
  Expr count = given.getNumEntries(b), needed = filled.getNumEntries(b);
  b.check(count == needed,
          "argument {} has {} entries, but its type stores whole blocks, which "
          "take {}; store the blocks' zeros too",
          {parameter.getArgNumber(), count, needed});
}

/// A cotangent is read at its result's pattern, so it may have any.
static bool isCotangent(OpOperand *use) {
  auto vjp = dyn_cast<VjpOp>(use->getOwner());
  return vjp && use->getOperandNumber() >=
                    SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
                        vjp, vjp.getCalleeAttr())
                        .getNumArguments();
}

static void fillBlocks(Value value) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  if (llvm::all_of(uses, isCotangent) || isKnownZero(value))
    return;
  Operation *op = value.getDefiningOp();
  Emitter b(op ? op : value.getParentBlock()->getParentOp());
  b.setInsertionPointAfterValue(value);

  SparseParts given = SparseParts::of(b, value), filled = given;
  filled.pattern =
      rt::FillBlocksOp::create(b, given.pattern.getType(), given.pattern,
                               getBlockSizes(value.getType()));
  filled.values = filled.read(b, given);
  auto function = dyn_cast<func::FuncOp>(value.getParentBlock()->getParentOp());
  if (!op && function && function.isPublic())
    checkWholeBlocks(b, cast<BlockArgument>(value), given, filled);
  Value result = filled.assemble(b, value.getType());
  for (OpOperand *use : uses)
    use->set(result);
}

void lowerBlockLayouts(Operation *root) {
  auto hasBlocks = [](Type type) { return !getBlockSizes(type).empty(); };
  Values values = collectValues(root, hasBlocks);
  if (values.empty())
    return;
  llvm::for_each(values, fillBlocks);
  replaceTypes(root, [&](RankedTensorType type) {
    return hasBlocks(type)
               ? getSparseType(type.getShape(), type.getElementType(),
                               *Layout::get(type))
               : type;
  });
}

} // namespace sgrad
