//===- MoveToNodes.cpp - Linear layers on nodes, not edges ----------------===//
//
//     gather(x, i) W           = gather(x W, i)
//     concat(a, b) W           = a W[:k] + b W[k:]
//     f(gather(x, i))          = gather(f(x), i), for a pointwise f
//
// The last is applied only on the way to the first, since a fused kernel
// computes a pointwise op at little cost.
//
// A product is never distributed over a sum or a difference. Its terms may
// cancel exactly, as nearby coordinates and the ends of a self loop do, and
// their rounded products would not. For the same reason, the parts of a product
// in a half type are held and added in f32.
//
//===----------------------------------------------------------------------===//

#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_MOVETONODESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// A matrix whose row e is row `indices[e]` of `table`.
struct NodeRows {
  Value table, indices;
  /// An i1 for each row of the table, as a column: whether any edge reads it.
  Value isRead;
};

/// A sum of gathered matrices, at most one for each list of indices, and of
/// matrices that are computed on the edges.
struct Terms {
  SmallVector<NodeRows> gathered;
  Values onEdges;
};

class NodeMover {
public:
  /// Replaces the uses of `op`, if it is a product that can move.
  bool move(Operation *op);

private:
  bool isGathered(Value matrix);
  bool hasGatheredTerm(Value matrix);
  NodeRows getRows(Value matrix);
  void multiply(Emitter &b, Value matrix, Value weights, Terms &terms);

  DenseMap<Value, NodeRows> rows;
};

} // namespace

static bool isDenseMatrix(Value value) {
  return isa<TensorType>(value.getType()) && !isSparse(value) &&
         getRank(value) == 2;
}

/// Whether `operand` of a pointwise op on a matrix is the same for every row.
static bool isRowBroadcast(Value operand) {
  auto type = cast<ShapedType>(operand.getType());
  return !isSparse(operand) && (type.getRank() < 2 || type.getDimSize(0) == 1);
}

/// The one operand of a pointwise op that differs from row to row, or null.
static Value getRowOperand(Operation *op) {
  if (!op || !op->hasTrait<Pointwise>())
    return {};
  auto varying =
      llvm::filter_to_vector(op->getOperands(), std::not_fn(isRowBroadcast));
  return !varying.empty() && llvm::all_equal(varying) ? varying[0] : Value();
}

static bool joinsColumns(Operation *op) {
  auto concat = dyn_cast_if_present<ConcatOp>(op);
  return concat && (concat.getDim() == 1 || concat.getDim() == -1);
}

/// Whether each row of `matrix` is a function of one node's row.
bool NodeMover::isGathered(Value matrix) {
  for (int step = 0; step < policy::kMaxStepsToNodes; ++step) {
    if (!matrix || !isDenseMatrix(matrix) || !getElementType(matrix).isFloat())
      return false;
    if (rows.contains(matrix))
      return true;
    if (auto gather = matrix.getDefiningOp<GatherOp>())
      return gather.getDim() == 0 || gather.getDim() == -2;
    matrix = getRowOperand(matrix.getDefiningOp());
  }
  return false;
}

/// Whether distributing a product over `matrix` saves work on the edges.
bool NodeMover::hasGatheredTerm(Value matrix) {
  Operation *op = matrix.getDefiningOp();
  return isGathered(matrix) ||
         (isDenseMatrix(matrix) && joinsColumns(op) &&
          llvm::any_of(op->getOperands(),
                       [&](Value part) { return isGathered(part); }));
}

static Value castTo(Emitter &b, Value matrix, Type element) {
  return b.createOrFold<CastOp>(
      cast<ShapedType>(matrix.getType()).clone(element), matrix,
      /*maySkip=*/true);
}

static Value widen(Emitter &b, Value matrix) {
  return castTo(b, matrix, getWideType(getElementType(matrix)));
}

static NodeRows buildRows(GatherOp op) {
  Emitter b(op);
  Value x = op.getX(), indices = op.getIndices();
  Expr numNodes = b.getSize(x, 0), numEdges = b.getSize(indices, 0);
  b.checkIndices(indices, "'sgrad.gather' op index", numNodes);

  // A few rows of a large table are cheaper to gather first.
  Value isFew = b.materialize(numEdges < numNodes);
  auto type = getTensorType({Expr(), b.getSize(x, 1)}, getElementType(x));
  auto choice = scf::IfOp::create(b, type, isFew, /*withElseRegion=*/true);
  b.setInsertionPointToStart(choice.thenBlock());
  scf::YieldOp::create(b, b.cast(b.take(x, indices), type));
  b.setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(b, b.cast(x, type));
  b.setInsertionPointAfter(choice);
  Value chosen = b.generate(numEdges, [&](Exprs e) {
    Expr index = b.at(indices, e);
    return select(b.wrap(isFew), like(index, e[0]), index);
  });

  Expr numRows = min(numEdges, numNodes);
  Value table = b.view(choice.getResult(0), {numRows, b.getSize(x, 1)});
  Value counts =
      b.scatter(chosen, b.fill(numEdges, b.getI64Type(), 1), numRows);
  Value isRead =
      b.generate({numRows, 1}, [&](Exprs i) { return b.at(counts, i[0]) > 0; });
  return {table, chosen, isRead};
}

/// The table, with zeros in the rows that no edge reads. Their cotangents are
/// zero, which must not meet an infinity.
static Value getMasked(Emitter &b, const NodeRows &rows) {
  return b.map({rows.table, rows.isRead},
               [](Exprs in) { return select(in[1], in[0], 0); });
}

NodeRows NodeMover::getRows(Value matrix) {
  if (auto known = rows.find(matrix); known != rows.end())
    return known->second;
  Operation *op = matrix.getDefiningOp();
  if (auto gather = dyn_cast<GatherOp>(op))
    return rows[matrix] = buildRows(gather);

  Value source = getRowOperand(op);
  NodeRows result = getRows(source);
  Emitter b(op);
  b.setInsertionPointAfter(op);
  Values operands = op->getOperands();
  llvm::replace(operands, source, getMasked(b, result));
  auto type = cast<RankedTensorType>(matrix.getType());
  int64_t numRows = cast<ShapedType>(result.table.getType()).getDimSize(0);
  result.table =
      clone(b, op, type.clone({numRows, type.getDimSize(1)}), operands)
          ->getResult(0);
  return rows[matrix] = result;
}

void NodeMover::multiply(Emitter &b, Value matrix, Value weights,
                         Terms &terms) {
  Operation *op = matrix.getDefiningOp();
  if (!hasGatheredTerm(matrix)) {
    terms.onEdges.push_back(b.infer<MatmulOp>({widen(b, matrix), weights}));
  } else if (isGathered(matrix)) {
    NodeRows term = getRows(matrix);
    term.table = b.infer<MatmulOp>({widen(b, getMasked(b, term)), weights});
    auto *same = llvm::find_if(terms.gathered, [&](const NodeRows &other) {
      return other.indices == term.indices;
    });
    if (same == terms.gathered.end())
      terms.gathered.push_back(term);
    else
      same->table = b.infer<AddOp>({same->table, term.table});
  } else {
    Expr offset = 0;
    for (Value part : op->getOperands()) {
      Expr width = b.getSize(part, 1);
      multiply(b, part, b.slice(weights, 0, offset, width), terms);
      offset = offset + width;
    }
  }
}

bool NodeMover::move(Operation *op) {
  auto addmm = dyn_cast<AddmmOp>(op);
  if (!isa<MatmulOp>(op) &&
      !(addmm && addmm.getAlpha() == 1 && addmm.getBeta() == 1 &&
        !isSparse(addmm.getInput())))
    return false;
  ValueRange factors = op->getOperands().take_back(2);
  if (!isDenseMatrix(factors[1]) || !hasGatheredTerm(factors[0]))
    return false;

  Emitter b(op);
  // After the checks that `op` leaves behind.
  b.setInsertionPointAfter(op);
  Terms terms;
  multiply(b, factors[0], widen(b, factors[1]), terms);
  if (addmm) {
    // The bias comes after parts that may cancel.
    Value bias = widen(b, addmm.getInput());
    if (terms.gathered.size() == 1 && terms.onEdges.empty() &&
        isRowBroadcast(bias))
      terms.gathered[0].table = b.infer<AddOp>({terms.gathered[0].table, bias});
    else
      terms.onEdges.push_back(bias);
  }

  Values parts;
  for (const NodeRows &term : terms.gathered)
    parts.push_back(b.take(term.table, term.indices));
  llvm::append_range(parts, terms.onEdges);
  Value result = parts.front();
  for (Value part : llvm::drop_begin(parts))
    result = b.infer<AddOp>({result, part});
  Type element = getElementType(op->getResult(0));
  result = b.cast(castTo(b, result, element), op->getResult(0).getType());
  // A further layer on this one can move too.
  if (parts.size() == 1) {
    NodeRows &moved = rows[result] = terms.gathered.front();
    moved.table = castTo(b, moved.table, element);
  }
  op->getResult(0).replaceAllUsesWith(result);
  return true;
}

/// The ops whose results are reduced by node, directly or through other ops on
/// the same edges. Where all nodes have k edges, a reshape groups them.
static DenseSet<Operation *> findEdgeOps(ArrayRef<Operation *> ops) {
  DenseSet<Operation *> found;
  for (Operation *op : llvm::reverse(ops)) {
    if (isa<ScatterAddOp, ScatterReduceOp>(op))
      found.insert(op->getOperands().back().getDefiningOp());
    else if (isa<SegmentSoftmaxOp>(op) ||
             (isa<MaxOp, MeanOp, MinOp, SumOp>(op) &&
              op->getOperand(0).getDefiningOp<ReshapeOp>()))
      found.insert(op->getOperand(0).getDefiningOp());
    else if (found.contains(op) && !isa<GatherOp>(op))
      for (Value operand : op->getOperands())
        found.insert(operand.getDefiningOp());
  }
  return found;
}

/// A loop's tape would hold the messages of every iteration.
static void checkpointLoopAround(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  if (loop && isa<GatherOp>(op) && getRank(op->getResult(0)) > 1)
    loop->setAttr(SgradDialect::kCheckpointAttr,
                  UnitAttr::get(op->getContext()));
}

namespace {
struct MoveToNodesPass : impl::MoveToNodesPassBase<MoveToNodesPass> {
  void runOnOperation() override {
    SmallVector<Operation *> ops = collect(getOperation()), replaced;
    DenseSet<Operation *> onEdges = findEdgeOps(ops);
    NodeMover mover;
    for (Operation *op : ops) {
      if (!onEdges.contains(op))
        continue;
      checkpointLoopAround(op);
      if (mover.move(op))
        replaced.push_back(op);
    }
    if (replaced.empty())
      return markAllAnalysesPreserved();
    if (failed(eraseKeepingChecks(getOperation(), replaced)))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
