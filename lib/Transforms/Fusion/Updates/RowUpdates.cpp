//===- RowUpdates.cpp - Computes only the rows that a scatter reaches -----===//
//
// Outside the rows that its indices name, a scatter is one number. So is any
// elementwise function of scatters and scalars. If an op combines such tensors
// with a base, and gives the base itself at that number, then only the named
// rows change. They are renumbered from zero, the same ops run on tensors of
// just those rows, and the result is written to the base. Each element is
// computed as it was before.
//
// The number may be known only at run time: a learning rate times zero is NaN
// if the rate is infinite. Then every row counts as named.
//
//===----------------------------------------------------------------------===//

#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"
#include "Updates.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

using namespace mlir;

namespace sgrad {
namespace {

/// What an op does outside the rows that `scatters` reach.
struct Background {
  enum class Kind {
    /// It gives `number`.
    Uniform,
    /// It gives its operand `base`.
    Update,
    /// It sums over the rows, and these add nothing.
    Sum
  };

  Kind kind = Kind::Uniform;
  /// The axis of a scatter, or the loop of a `linalg` op, along the rows.
  unsigned rowDim = 0;
  llvm::SmallSetVector<Operation *, 2> scatters;
  /// How many ops lead to it, which bounds the recursion.
  unsigned depth = 0;
  Value number;
  OpOperand *base = nullptr;
  /// The kind holds only if all of these do.
  Values conditions;
};

/// The rows that some scatters reach, in order.
struct ReachedRows {
  ReachedRows(Emitter &b, const Background &background);

  Value rows;
  Expr count;
  /// For each list of indices, their positions in `rows`.
  DenseMap<Value, Value> slots;
  /// Tensors of these rows alone, by the whole tensors.
  DenseMap<Value, Value> restricted;
};

class RowUpdater {
public:
  bool run(func::FuncOp function);

private:
  /// Null unless `tensor` is one number outside some rows.
  const Background *findUniform(Value tensor) const;
  std::optional<Background> describe(Operation *op) const;
  std::optional<Background> describeGeneric(linalg::GenericOp op) const;
  bool isWorthUpdating(const Background &update) const;
  DenseSet<Operation *> findNeededWhole() const;
  Value restrictTensor(Emitter &b, Value tensor, ReachedRows &reached) const;
  Value restrictGeneric(Emitter &b, linalg::GenericOp op,
                        ReachedRows &reached) const;

  llvm::MapVector<Operation *, Background> backgrounds;
  /// What comes from gathered rows, as the messages of a graph layer do.
  DenseSet<Value> gathered;
};

} // namespace

//===----------------------------------------------------------------------===//
// Analysis
//===----------------------------------------------------------------------===//

/// The number that, as the other operand, makes `op` give its operand `kept`.
static Expr getIdentity(Operation *op, unsigned kept) {
  if (isa<arith::AddFOp, arith::AddIOp>(op) ||
      (isa<arith::SubFOp, arith::SubIOp>(op) && kept == 0))
    return 0;
  if (isa<arith::MulFOp>(op) || (isa<arith::DivFOp>(op) && kept == 0))
    return 1;
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
    return isa<arith::MaximumFOp>(op) ? -INFINITY : INFINITY;
  return {};
}

/// Adds the condition that `number` is `wanted`, unless it is known not to be.
static bool requireEqual(Emitter &b, Value number, Expr wanted,
                         Values &conditions) {
  if (std::optional<double> known = matchUniformConstant(number))
    return known == wanted.getNumber();
  if (matchPattern(number, m_Constant()))
    return wanted.is(0) && matchPattern(number, m_Zero());
  // A scale that is not a constant is hardly ever one.
  if (!wanted.is(0))
    return false;
  conditions.push_back(b.materialize(b.wrap(number) == 0));
  return true;
}

/// Follows `op`'s body outside the rows. `numbers` has the values that are one
/// number there, and `copies` those that equal an element of an operand.
static void followBody(Emitter &b, linalg::GenericOp op, IRMapping &numbers,
                       DenseMap<Value, OpOperand *> &copies,
                       Values &conditions) {
  for (Value captured : getInputs(op))
    numbers.map(captured, captured);
  auto isNumber = [&](Value value) {
    return numbers.contains(value) && !isa<TensorType>(value.getType());
  };
  for (Operation &nested : op.getBody()->without_terminator()) {
    if (nested.getNumResults() != 1)
      continue;
    Value result = nested.getResult(0);
    if (llvm::all_of(nested.getOperands(), isNumber)) {
      Values folded;
      if (succeeded(b.tryFold(b.clone(nested, numbers), folded)) &&
          !folded.empty())
        numbers.map(result, folded.front());
      continue;
    }
    Value same;
    APInt choice;
    if (isa<arith::SelectOp>(nested) && isNumber(nested.getOperand(0)) &&
        matchPattern(numbers.lookup(nested.getOperand(0)),
                     m_ConstantInt(&choice)))
      same = nested.getOperand(choice.isZero() ? 2 : 1);
    for (unsigned kept : {0, 1})
      if (Expr identity = getIdentity(&nested, kept);
          !identity.isUnknown() && copies.contains(nested.getOperand(kept)) &&
          isNumber(nested.getOperand(1 - kept)) &&
          requireEqual(b, numbers.lookup(nested.getOperand(1 - kept)), identity,
                       conditions))
        same = nested.getOperand(kept);
    if (same && isNumber(same))
      numbers.map(result, numbers.lookup(same));
    else if (OpOperand *operand = copies.lookup(same))
      copies[result] = operand;
  }
}

const Background *RowUpdater::findUniform(Value tensor) const {
  const auto *found = backgrounds.find(tensor.getDefiningOp());
  return found != backgrounds.end() &&
                 found->second.kind == Background::Kind::Uniform
             ? &found->second
             : nullptr;
}

/// The one number that a scalar, a fill or a tensor of one element holds.
static Value findNumber(Emitter &b, Value operand) {
  auto type = dyn_cast<RankedTensorType>(operand.getType());
  if (!type)
    return operand;
  if (Value scalar = matchFill(operand.getDefiningOp()))
    return scalar;
  if (!type.hasStaticShape() || type.getNumElements() != 1)
    return {};
  return tensor::ExtractOp::create(
      b, operand, b.materializeIndices(Sizes(type.getRank(), 0)));
}

std::optional<Background>
RowUpdater::describeGeneric(linalg::GenericOp op) const {
  auto isPlain = [](Operation &nested) {
    return isPure(&nested) && !nested.getNumRegions() &&
           !isa<linalg::IndexOp>(nested);
  };
  auto isProjection = [](AffineMap map) {
    return map.isProjectedPermutation(/*allowZeroInResults=*/true);
  };
  if (op.getNumResults() != 1 ||
      llvm::none_of(op->getOperands(),
                    [&](Value operand) { return findUniform(operand); }) ||
      !llvm::all_of(op.getBody()->without_terminator(), isPlain) ||
      !llvm::all_of(op.getIndexingMapsArray(), isProjection))
    return std::nullopt;

  Emitter b(op);
  Background background;
  IRMapping numbers;
  DenseMap<Value, OpOperand *> copies;
  for (OpOperand &operand : op->getOpOperands()) {
    BlockArgument element = op.getMatchingBlockArgument(&operand);
    AffineMap map = op.getMatchingIndexingMap(&operand);
    const Background *source = findUniform(operand.get());
    if (!source) {
      if (Value number = findNumber(b, operand.get()))
        numbers.map(element, number);
      else if (map.isIdentity())
        copies[element] = &operand;
      continue;
    }
    auto loop = dyn_cast<AffineDimExpr>(map.getResult(source->rowDim));
    if (!loop || source->depth == policy::kMaxUpdateDepth ||
        (background.depth && background.rowDim != loop.getPosition()))
      return std::nullopt;
    background.rowDim = loop.getPosition();
    background.depth = std::max(background.depth, source->depth + 1);
    background.scatters.insert_range(source->scatters);
    numbers.map(element, source->number);
  }

  Value yielded = op.getBody()->getTerminator()->getOperand(0);
  AffineMap output = op.getIndexingMapsArray().back();
  if (!output.isIdentity()) {
    if (output.isFunctionOfDim(background.rowDim) ||
        !isa_and_present<arith::AddFOp>(getCombiner(op, 0)))
      return std::nullopt;
    Value total = op.getRegionOutputArgs().front();
    numbers.erase(total);
    copies = {{total, op.getDpsInitOperand(0)}};
  }
  followBody(b, op, numbers, copies, background.conditions);
  background.number = numbers.lookupOrNull(yielded);
  background.base = copies.lookup(yielded);
  if (background.base)
    background.kind =
        output.isIdentity() ? Background::Kind::Update : Background::Kind::Sum;
  else if (!background.number)
    return std::nullopt;
  return background;
}

std::optional<Background> RowUpdater::describe(Operation *op) const {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return describeGeneric(generic);
  if (isa<tensor::CastOp>(op) && findUniform(op->getOperand(0)))
    return *findUniform(op->getOperand(0));
  auto scatter = dyn_cast<rt::ScatterOp>(op);
  if (!scatter)
    return std::nullopt;
  Background background;
  background.rowDim = scatter.getAxis();
  background.scatters.insert(op);
  background.number =
      Emitter(op).materialize(getNeutral(getCombinerOfKind(scatter.getKind())),
                              getElementType(scatter));
  return background;
}

/// A tensor that has just been computed has cost its size already. Updating it
/// then saves a pass, which is not worth it in a graph layer: renumbered, the
/// indices would no longer share their grouping with the layer's other sums.
bool RowUpdater::isWorthUpdating(const Background &update) const {
  Value base = update.base->get();
  auto isOnEdges = [&](Operation *op) {
    auto scatter = cast<rt::ScatterOp>(op);
    return gathered.contains(scatter.getUpdates()) ||
           Grouping::isSorted(scatter.getIndices());
  };
  return isLongLived(base) || (base.getDefiningOp() && hasOneReader(base) &&
                               llvm::none_of(update.scatters, isOnEdges));
}

/// The scatters whose rows are all needed, so that they would be computed
/// twice.
DenseSet<Operation *> RowUpdater::findNeededWhole() const {
  DenseSet<Operation *> needed;
  auto needsAllRows = [&](Operation *user) {
    return !isa<tensor::DimOp>(user) && !backgrounds.contains(user) &&
           !isOpTriviallyDead(user);
  };
  for (const auto &[op, background] : backgrounds)
    if (background.kind == Background::Kind::Uniform &&
        llvm::any_of(op->getUsers(), needsAllRows))
      needed.insert_range(background.scatters);
  return needed;
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

ReachedRows::ReachedRows(Emitter &b, const Background &background) {
  Type i64 = b.getI64Type(), listType = getIndexListType(b);
  llvm::SetVector<Value> lists;
  for (Operation *op : background.scatters)
    lists.insert(cast<rt::ScatterOp>(op).getIndices());
  Values widened = llvm::map_to_vector(lists, [&](Value list) {
    return getElementType(list) == i64
               ? list
               : b.map(list, [&](Exprs in) { return convert(b, in[0], i64); });
  });
  Value all = widened.size() == 1 ? widened.front() : b.concat(widened, 0);

  // Sorting the indices pays only if they leave most rows out.
  Expr size = b.wrap(cast<rt::ScatterOp>(background.scatters[0]).getSize());
  Expr areFew = 2 * b.getSize(all, 0) < size;
  for (Value condition : background.conditions)
    areFew = areFew && b.wrap(condition);
  auto branch =
      scf::IfOp::create(b, {listType, all.getType()}, b.materialize(areFew),
                        /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  // A negative index, which a scatter skips, stays negative.
  auto [pattern, positions] =
      buildPattern(b, b.map(all, [](Exprs in) { return max(in[0], 0); }), size);
  Value renumbered =
      b.map({all, b.cast(positions, all.getType())},
            [](Exprs in) { return select(in[0] < 0, in[0], in[1]); });
  scf::YieldOp::create(
      b, Values{rt::CoordinatesOp::create(b, listType, pattern, 0),
                b.cast(renumbered, all.getType())});
  b.setInsertionPointToStart(branch.elseBlock());
  Value every =
      b.generate(size, [&](Exprs i) { return convert(b, i[0], i64); });
  scf::YieldOp::create(b, Values{b.cast(every, listType), all});
  b.setInsertionPointAfter(branch);

  rows = branch.getResult(0);
  count = b.getSize(rows, 0);
  Expr begin = 0;
  for (Value list : lists) {
    Expr length = b.getSize(list, 0);
    slots[list] = lists.size() == 1
                      ? branch.getResult(1)
                      : b.slice(branch.getResult(1), 0, begin, length);
    begin = begin + length;
  }
}

Value RowUpdater::restrictTensor(Emitter &b, Value tensor,
                                 ReachedRows &reached) const {
  if (Value known = reached.restricted.lookup(tensor))
    return known;
  Value result;
  if (auto op = tensor.getDefiningOp<rt::ScatterOp>())
    result =
        b.scatter(reached.slots[op.getIndices()], op.getUpdates(),
                  reached.count, op.getAxis(), getCombinerOfKind(op.getKind()));
  else if (auto op = tensor.getDefiningOp<tensor::CastOp>())
    result = restrictTensor(b, op.getSource(), reached);
  else
    result =
        restrictGeneric(b, tensor.getDefiningOp<linalg::GenericOp>(), reached);
  return reached.restricted[tensor] = result;
}

Value RowUpdater::restrictGeneric(Emitter &b, linalg::GenericOp op,
                                  ReachedRows &reached) const {
  AffineExpr loop = b.getAffineDimExpr(backgrounds.find(op)->second.rowDim);
  Values operands;
  for (OpOperand &operand : op->getOpOperands()) {
    Value whole = operand.get();
    std::optional<unsigned> dim =
        op.getMatchingIndexingMap(&operand).getResultPosition(loop);
    if (!dim || findUniform(whole)) {
      operands.push_back(dim ? restrictTensor(b, whole, reached) : whole);
      continue;
    }
    Sizes sizes = replaceAt(b.getSizes(whole), *dim, reached.count);
    if (!op.payloadUsesValueFromOperand(&operand))
      operands.push_back(b.empty(sizes, getElementType(whole)));
    else if (Value scalar = matchFill(whole.getDefiningOp()))
      operands.push_back(b.fill(sizes, scalar.getType(), b.wrap(scalar)));
    else
      operands.push_back(b.generate(sizes, [&](Exprs i) {
        return b.read(whole, replaceAt(i, *dim, b.at(reached.rows, i[*dim])));
      }));
  }
  return clone(b, op, operands.back().getType(), operands)->getResult(0);
}

bool RowUpdater::run(func::FuncOp function) {
  SmallVector<Operation *> ops = collect(function);
  if (llvm::none_of(ops, llvm::IsaPred<rt::ScatterOp>))
    return false;
  for (Operation *op : ops) {
    if (!isa<rt::ScatterOp, tensor::DimOp>(op) &&
        (isRowGather(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
           return gathered.contains(operand);
         })))
      gathered.insert_range(op->getResults());
    if (std::optional<Background> background = describe(op))
      backgrounds.insert({op, std::move(*background)});
  }

  // In order, since an update makes its result as long-lived as its base. The
  // sums follow, and only those of rows that are renumbered anyway.
  DenseSet<Operation *> neededWhole = findNeededWhole(), renumbered;
  for (Background::Kind kind :
       {Background::Kind::Update, Background::Kind::Sum}) {
    bool isUpdate = kind == Background::Kind::Update;
    for (auto &[op, background] : backgrounds) {
      if (background.kind != kind ||
          llvm::any_of(background.scatters,
                       [&](Operation *scatter) {
                         return neededWhole.contains(scatter);
                       }) ||
          !(isUpdate ? isWorthUpdating(background)
                     : renumbered.contains(background.scatters[0])))
        continue;
      Emitter b(op);
      ReachedRows reached(b, background);
      Value result = restrictGeneric(b, cast<linalg::GenericOp>(op), reached);
      if (Value base = background.base->get(); isUpdate)
        result = rt::OverwriteOp::create(b, base.getType(), base, reached.rows,
                                         result, background.rowDim);
      op->getResult(0).replaceAllUsesWith(
          b.cast(result, op->getResult(0).getType()));
      renumbered.insert_range(background.scatters);
    }
  }
  eraseDeadOps(function);
  return !renumbered.empty();
}

bool updateRows(func::FuncOp function) { return RowUpdater().run(function); }

} // namespace sgrad
