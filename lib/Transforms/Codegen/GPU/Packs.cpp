//===- Packs.cpp - Neighbouring points in one thread ----------------------===//

#include "Packs.h"
#include "Analysis/BufferAccesses.h"
#include "Codegen/NestEmitter.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace sgrad {

static bool isMultiple(Value value, int64_t factor, int depth) {
  if (std::optional<int64_t> number = getConstantIntValue(value))
    return *number % factor == 0;
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0)
    return false;
  auto test = [&](Value x) { return isMultiple(x, factor, depth - 1); };
  if (isa<arith::MulIOp>(op))
    return llvm::any_of(op->getOperands(), test);
  return isa<arith::AddIOp, arith::SubIOp>(op) &&
         llvm::all_of(op->getOperands(), test);
}

bool isMultiple(Value value, int64_t factor) {
  // Shared operands would make a full search exponential.
  return isMultiple(value, factor, /*depth=*/8);
}

/// Replaces `branch` by its first block, and gives the results.
static Values takeThenBranch(scf::IfOp branch) {
  scf::YieldOp yield = branch.thenYield();
  Values results = yield.getOperands();
  yield.erase();
  branch->getBlock()->getOperations().splice(
      branch->getIterator(), branch.thenBlock()->getOperations());
  replaceOp(branch, results);
  return results;
}

namespace {
/// Runs the iterations of a loop side by side.
class Packer {
public:
  Packer(scf::ForOp loop, int64_t length)
      : b(loop), loop(loop), kernel(loop->getParentOfType<rt::ParallelOp>()),
        length(length), points(length) {}

  /// Builds the iterations before the loop, and gives its results.
  Values build();
  /// What that code takes for granted, computed before the kernel.
  Value buildCondition();

private:
  /// An index that is one more at each point, and that starts at a multiple of
  /// `length` if the sizes in `assumed` are such multiples.
  struct Run {
    Values assumed;
    bool isNonNegative = false;
  };

  bool varies(Value value) const { return varying.contains(value); }
  Value get(Value value, int64_t point) const {
    return points[point].lookupOrDefault(value);
  }
  /// For each of `values` in turn, its value at each point.
  Values spread(ValueRange values) const;
  void mapSpread(ValueRange values, ValueRange spread);

  bool canBeMultiple(Value value, Values &assumed) const;
  std::optional<Run> findRun(Operation *op) const;
  bool isSharedByRun(Operation *op);
  VectorType matchVector(Value buffer, ValueRange position);

  void visit(Operation *op);
  void visitRegion(Region &region, Block *copy);
  void visitBranch(scf::IfOp branch);
  void visitLoop(scf::ForOp nested);
  bool visitAccess(Operation *op);

  Emitter b;
  scf::ForOp loop;
  rt::ParallelOp kernel;
  int64_t length;
  SmallVector<IRMapping> points;
  DenseSet<Value> varying;
  DenseMap<Value, Run> runs;
  llvm::SetVector<Value> assumedMultiples, assumedAligned, assumedTrue;
};
} // namespace

Values Packer::spread(ValueRange values) const {
  Values all;
  for (Value value : values)
    for (int64_t point : llvm::seq(length))
      all.push_back(get(value, point));
  return all;
}

void Packer::mapSpread(ValueRange values, ValueRange spread) {
  varying.insert_range(values);
  for (auto [i, value] : llvm::enumerate(spread))
    points[i % length].map(values[i / length], value);
}

/// A size that the host knows, such as a dynamic width, can be tested there.
bool Packer::canBeMultiple(Value value, Values &assumed) const {
  if (isMultiple(value, length))
    return true;
  if (matchPattern(value, m_Constant()))
    return false;
  if (!kernel->getRegion(0).isAncestor(value.getParentRegion())) {
    assumed.push_back(value);
    return true;
  }
  // The stride is the second factor.
  auto product = value.getDefiningOp<arith::MulIOp>();
  return product && canBeMultiple(product.getRhs(), assumed);
}

std::optional<Packer::Run> Packer::findRun(Operation *op) const {
  if (!isa<arith::AddIOp, arith::SubIOp, arith::RemSIOp>(op))
    return std::nullopt;
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (isa<arith::AddIOp>(op) && !varies(lhs))
    std::swap(lhs, rhs);
  if (!runs.contains(lhs) || varies(rhs))
    return std::nullopt;
  Run run = runs.at(lhs);
  bool isRemainder = isa<arith::RemSIOp>(op);
  if ((isRemainder && !run.isNonNegative) || !canBeMultiple(rhs, run.assumed))
    return std::nullopt;
  run.isNonNegative = isRemainder;
  return run;
}

/// Whether `op` divides a run by a multiple of its length, or compares it with
/// one. All points then get the same result.
bool Packer::isSharedByRun(Operation *op) {
  using Predicate = arith::CmpIPredicate;
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison && !isa<arith::DivSIOp>(op))
    return false;
  Value index = op->getOperand(0), bound = op->getOperand(1);
  if (comparison) {
    Predicate predicate = comparison.getPredicate();
    if (predicate == Predicate::sgt || predicate == Predicate::sle)
      std::swap(index, bound);
    else if (predicate != Predicate::slt && predicate != Predicate::sge)
      return false;
  }
  auto run = runs.find(index);
  if (run == runs.end() || varies(bound) || !isMultiple(bound, length) ||
      !(comparison || run->second.isNonNegative))
    return false;
  assumedMultiples.insert_range(run->second.assumed);
  return true;
}

/// Null unless one aligned vector holds the elements of all points.
VectorType Packer::matchVector(Value buffer, ValueRange position) {
  Type element = getElementType(buffer);
  if (!element.isFloat() || position.size() != 1 || !runs.contains(position[0]))
    return nullptr;
  assumedMultiples.insert_range(runs.at(position[0]).assumed);
  Operation *source = getRoot(buffer).getDefiningOp();
  if (!source || !allocatesResults(source))
    assumedAligned.insert(buffer);
  return VectorType::get(length, element);
}

static llvm::Align getAlignment(VectorType type) {
  return llvm::Align(
      std::min(type.getNumElements() * type.getElementTypeBitWidth() / 8,
               policy::gpu::kPackBytes));
}

bool Packer::visitAccess(Operation *op) {
  if (auto load = dyn_cast<memref::LoadOp>(op)) {
    VectorType type = matchVector(load.getMemRef(), load.getIndices());
    if (!type)
      return false;
    Value vector = vector::LoadOp::create(
        b, type, load.getMemRef(), get(load.getIndices()[0], 0),
        /*nontemporal=*/false, getAlignment(type));
    mapSpread(op->getResults(),
              vector::ToElementsOp::create(b, vector).getResults());
    return true;
  }
  auto store = dyn_cast<memref::StoreOp>(op);
  VectorType type =
      store ? matchVector(store.getMemRef(), store.getIndices()) : nullptr;
  if (type)
    vector::StoreOp::create(
        b, vector::FromElementsOp::create(b, type, spread(store.getValue())),
        store.getMemRef(), get(store.getIndices()[0], 0), /*nontemporal=*/false,
        getAlignment(type));
  return bool(type);
}

void Packer::visitRegion(Region &region, Block *copy) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(copy);
  for (Operation &op : region.front().without_terminator())
    visit(&op);
  // Without results, it was built with its terminator.
  if (ValueRange yielded = region.front().back().getOperands();
      !yielded.empty())
    scf::YieldOp::create(b, spread(yielded));
}

void Packer::visitBranch(scf::IfOp branch) {
  SmallVector<Type> types;
  for (Type type : branch.getResultTypes())
    types.append(length, type);
  auto copy = scf::IfOp::create(b, types, get(branch.getCondition(), 0),
                                /*withElseRegion=*/branch.elseBlock());
  visitRegion(branch.getThenRegion(), copy.thenBlock());
  if (branch.elseBlock())
    visitRegion(branch.getElseRegion(), copy.elseBlock());
  mapSpread(branch.getResults(), copy.getResults());
}

void Packer::visitLoop(scf::ForOp nested) {
  auto copy = scf::ForOp::create(
      b, get(nested.getLowerBound(), 0), get(nested.getUpperBound(), 0),
      get(nested.getStep(), 0), spread(nested.getInitArgs()));
  copy->setAttrs(nested->getAttrDictionary());
  for (IRMapping &point : points)
    point.map(nested.getInductionVar(), copy.getInductionVar());
  mapSpread(nested.getRegionIterArgs(), copy.getRegionIterArgs());
  visitRegion(nested.getRegion(), copy.getBody());
  mapSpread(nested.getResults(), copy.getResults());
}

void Packer::visit(Operation *op) {
  auto isShared = [&](Value value) { return !varies(value); };
  if (llvm::all_of(getInputs(op), isShared) || isSharedByRun(op)) {
    Operation *copy = b.clone(*op, points.front());
    for (IRMapping &point : points)
      point.map(op->getResults(), copy->getResults());
    return;
  }
  if (auto branch = dyn_cast<scf::IfOp>(op);
      branch && isShared(branch.getCondition()))
    return visitBranch(branch);
  if (auto nested = dyn_cast<scf::ForOp>(op);
      nested && llvm::all_of(op->getOperands().take_front(3), isShared))
    return visitLoop(nested);
  if (visitAccess(op))
    return;
  if (std::optional<Run> run = findRun(op))
    runs[op->getResult(0)] = *run;
  for (IRMapping &point : points)
    b.clone(*op, point);
  varying.insert_range(op->getResults());
}

Values Packer::build() {
  for (scf::IfOp branch : collect<scf::IfOp>(loop)) {
    if (!branch->hasAttr(NestEmitter::kLikelyAttr))
      continue;
    assumedTrue.insert(branch.getCondition());
    takeThenBranch(branch);
  }

  Values indices;
  for (int64_t point : llvm::seq(length))
    indices.push_back(b.materialize(b.wrap(loop.getLowerBound()) + point));
  mapSpread(loop.getInductionVar(), indices);
  runs[loop.getInductionVar()].isNonNegative = true;

  // What needs the carried values comes last, one point after another.
  DenseSet<Value> carried(llvm::from_range, loop.getRegionIterArgs());
  SmallVector<Operation *> chain;
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (llvm::none_of(getInputs(&op),
                      [&](Value input) { return carried.contains(input); })) {
      visit(&op);
      continue;
    }
    chain.push_back(&op);
    carried.insert_range(op.getResults());
  }
  Values state = loop.getInitArgs();
  for (IRMapping &point : points) {
    point.map(loop.getRegionIterArgs(), state);
    for (Operation *op : chain)
      b.clone(*op, point);
    state = llvm::map_to_vector(loop.getYieldedValues(), [&](Value value) {
      return point.lookupOrDefault(value);
    });
  }
  return state;
}

Value Packer::buildCondition() {
  b.setInsertionPoint(kernel);
  Expr holds = true;
  for (Value condition : assumedTrue)
    holds = holds && b.wrap(condition);
  for (Value size : assumedMultiples)
    holds = holds && b.wrap(size) % length == 0;
  for (Value buffer : assumedAligned) {
    Value address = memref::ExtractAlignedPointerAsIndexOp::create(b, buffer);
    holds = holds && b.wrap(address) % policy::gpu::kPackBytes == 0;
  }
  return b.materialize(holds);
}

Values packLoop(scf::ForOp loop, Operation *scope, int64_t length,
                Expr isWhole) {
  Emitter b(scope);
  auto branch = scf::IfOp::create(b, scope->getResultTypes(),
                                  b.materialize(true), /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  Operation *plain = b.clone(*scope);
  scf::YieldOp::create(b, plain->getResults());
  // It is rare, so it should be quick to compile.
  plain->walk([](scf::ForOp nested) { TaskBuilder::unroll(nested, 1); });
  b.setInsertionPointToStart(branch.thenBlock());
  scope->moveBefore(scf::YieldOp::create(b, scope->getResults()));

  Packer packer(loop, length);
  replaceOp(loop, packer.build());
  b.setInsertionPoint(branch);
  Expr isPacked = b.wrap(packer.buildCondition()) && isWhole;
  if (isPacked.is(true))
    return takeThenBranch(branch);
  branch.getConditionMutable().assign(b.materialize(isPacked));
  return branch.getResults();
}

} // namespace sgrad
