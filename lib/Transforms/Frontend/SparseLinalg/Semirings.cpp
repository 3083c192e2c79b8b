//===- Semirings.cpp - Bodies that ask what is stored ---------------------===//
//
// `sparse_tensor.unary`, `binary` and `select` choose a region by which of
// their operands are stored. So each value of the body gets an i1 that says
// whether it is present, and each op becomes an `scf.if` on those. An absent
// value is zero.
//
//===----------------------------------------------------------------------===//

#include "Semirings.h"
#include "NonZeros.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Accumulation.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {
namespace {

/// One way for a semiring op to give a value.
struct Case {
  Expr holds;
  /// Gives the value from `arguments`. If null, the value is the one argument.
  Region *region;
  Values arguments;
};

class SemiringExpander {
public:
  explicit SemiringExpander(linalg::GenericOp op) : op(op), b(op) {}

  FailureOr<Values> run();

private:
  void addFlags();
  Expr getPresence(Value value, Value total = {});
  Value choose(ArrayRef<Case> cases, Type type);
  void expand(Operation *semiring);
  FailureOr<Value> expandResult(unsigned index);

  linalg::GenericOp op;
  Emitter b;
  /// The values that may be absent, and whether each is present.
  llvm::MapVector<Value, Expr> flags;
};

} // namespace

/// Gives each sparse operand a twin that stores true, and so reads as false
/// where the operand has no entry.
void SemiringExpander::addFlags() {
  Values inputs = op.getInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Values flagged;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    if (!isSparse(operand->get()) || !op.payloadUsesValueFromOperand(operand) ||
        (op.isDpsInit(operand) &&
         !getUnusedLoops(op.getMatchingIndexingMap(operand)).empty()))
      continue;
    Type type = cast<ShapedType>(operand->get().getType()).clone(b.getI1Type());
    maps.insert(maps.begin() + inputs.size(),
                op.getMatchingIndexingMap(operand));
    inputs.push_back(
        mapStored(b, type, operand->get(), [](Exprs) { return Expr(true); }));
    flagged.push_back(op.getMatchingBlockArgument(operand));
  }
  for (auto [i, argument] : llvm::enumerate(flagged))
    flags[argument] = b.wrap(op.getBody()->insertArgument(
        op.getNumDpsInputs() + i, b.getI1Type(), b.getLoc()));
  op.getInputsMutable().assign(inputs);
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
}

/// An ordinary op's result is absent where absent operands make it zero.
Expr SemiringExpander::getPresence(Value value, Value total) {
  if (flags.contains(value))
    return flags[value];
  Values sources;
  for (Value source : llvm::make_first_range(flags))
    if (source != total && findDependents(source).contains(value))
      sources.push_back(source);
  Expr any = false;
  for (OperandSet clause :
       findNonZeros(op, value, sources, total, /*onlyAbsence=*/true)) {
    Expr all = true;
    for (auto [i, source] : llvm::enumerate(sources))
      if (clause >> i & 1)
        all = all && flags[source];
    any = any || all;
  }
  return any;
}

/// The value of the case that holds, or zero. A region runs only in its own
/// case, since it may divide by an operand.
Value SemiringExpander::choose(ArrayRef<Case> cases, Type type) {
  if (cases.empty())
    return b.materialize(0, type);
  const Case &first = cases.front();
  auto branch = scf::IfOp::create(b, type, b.materialize(first.holds),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(
      b, first.region ? inlineSemiringRegion(b, *first.region, first.arguments)
                      : first.arguments.front());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, choose(cases.drop_front(), type));
  return branch.getResult(0);
}

void SemiringExpander::expand(Operation *semiring) {
  b.setInsertionPoint(semiring);
  Value x = semiring->getOperand(0);
  Expr hasX = getPresence(x);
  SmallVector<Case> cases;
  auto add = [&](Expr holds, Region &region, ValueRange arguments,
                 bool isIdentity = false) {
    if (!holds.is(false) && (isIdentity || !region.empty()))
      cases.push_back({holds, isIdentity ? nullptr : &region, arguments});
  };
  TypeSwitch<Operation *>(semiring)
      .Case([&](sparse_tensor::UnaryOp unary) {
        add(hasX, unary.getPresentRegion(), x);
        add(!hasX, unary.getAbsentRegion(), {});
      })
      .Case([&](sparse_tensor::BinaryOp binary) {
        Value y = binary.getY();
        Expr hasY = getPresence(y);
        add(hasX && hasY, binary.getOverlapRegion(), {x, y});
        add(hasX && !hasY, binary.getLeftRegion(), x, binary.getLeftIdentity());
        add(!hasX && hasY, binary.getRightRegion(), y,
            binary.getRightIdentity());
      })
      .Case([&](sparse_tensor::ReduceOp reduce) {
        Value y = reduce.getY();
        add(hasX && getPresence(y), reduce.getRegion(), {x, y});
      })
      .Case([&](sparse_tensor::SelectOp filter) {
        Value keeps =
            choose(Case{hasX, &filter.getRegion(), {x}}, b.getI1Type());
        add(hasX && b.wrap(keeps), filter.getRegion(), x, /*isIdentity=*/true);
      });

  // A constant could not stand for an absent value.
  if (cases.empty())
    cases.push_back(
        {false, nullptr, {choose({}, semiring->getResult(0).getType())}});
  Expr any = false;
  for (const Case &way : cases)
    any = any || way.holds;
  Value result = choose(cases, semiring->getResult(0).getType());
  flags[result] = any;
  replaceOp(semiring, result);
}

/// The `reduce` that updates output `index`, or null.
static sparse_tensor::ReduceOp findFold(linalg::GenericOp op, unsigned index) {
  auto fold = op.getBody()
                  ->getTerminator()
                  ->getOperand(index)
                  .getDefiningOp<sparse_tensor::ReduceOp>();
  Value total = op.getRegionOutputArgs()[index];
  return fold && (fold.getX() == total || fold.getY() == total)
             ? fold
             : sparse_tensor::ReduceOp();
}

/// Returns the presence of result `index`.
FailureOr<Value> SemiringExpander::expandResult(unsigned index) {
  OpOperand &yielded = op.getBody()->getTerminator()->getOpOperand(index);
  OpOperand *init = op.getDpsInitOperand(index);
  Value total = op.getRegionOutputArgs()[index];
  b.setInsertionPoint(yielded.getOwner());
  if (sparse_tensor::ReduceOp fold = findFold(op, index)) {
    llvm::SetVector<Value> captures;
    getUsedValuesDefinedAbove(fold.getRegion(), captures);
    captures.insert(fold.getIdentity());
    Value term = fold.getX() == total ? fold.getY() : fold.getX();
    if (!hasPlainSubscripts(op, init) || !fold->hasOneUse() ||
        findDependents(op.getRegionOutputArgs()).contains(term) ||
        llvm::any_of(captures, [&](Value capture) {
          return capture.getParentBlock() == op.getBody();
        }))
      return emitError(fold.getLoc())
             << "'sparse_tensor.reduce' must combine an output, whose "
                "subscripts are loops, with a term that reads no output; its "
                "identity and region may use only values from outside the body";
    return b.materialize(getPresence(term));
  }
  if (std::optional<Accumulation> how = Accumulation::match(op, index))
    return b.materialize(how->term ? getPresence(how->term)
                                   : getPresence(yielded.get(), total));

  // An element that gets no value keeps what the body has read of it.
  Expr isPresent = getPresence(yielded.get());
  if (total.use_empty())
    return b.materialize(isPresent);
  Expr wasPresent = getPresence(total);
  yielded.set(
      b.materialize(select(isPresent, b.wrap(yielded.get()), b.wrap(total))));
  return b.materialize(isPresent || wasPresent);
}

FailureOr<Values> SemiringExpander::run() {
  for (auto constant :
       llvm::make_early_inc_range(op.getBody()->getOps<arith::ConstantOp>()))
    constant->moveBefore(op);
  SmallVector<Operation *> semirings =
      llvm::filter_to_vector(collect(op), isSemiringOp);
  for (unsigned index : llvm::seq(op.getNumResults()))
    llvm::erase(semirings, findFold(op, index).getOperation());
  addFlags();
  if (2 * flags.size() > kMaxSparseOperands ||
      flags.size() + semirings.size() > kMaxSparseOperands)
    return emitError(op.getLoc())
           << "a body with semiring ops can read " << kMaxSparseOperands / 2
           << " sparse operands, and have " << kMaxSparseOperands
           << " of those and of the ops together; split it";
  for (Operation *semiring : semirings)
    expand(semiring);

  Values presences;
  for (unsigned index : llvm::seq(op.getNumResults())) {
    FailureOr<Value> presence = expandResult(index);
    if (failed(presence))
      return failure();
    presences.push_back(*presence);
  }
  return presences;
}

Value inlineSemiringRegion(Emitter &b, Region &region, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  for (Operation &nested : region.front().without_terminator())
    b.clone(nested, mapping);
  return mapping.lookupOrDefault(region.front().getTerminator()->getOperand(0));
}

FailureOr<Values> expandSemirings(linalg::GenericOp op) {
  return SemiringExpander(op).run();
}

} // namespace sgrad
