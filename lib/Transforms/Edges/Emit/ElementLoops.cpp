//===- ElementLoops.cpp - Edge programs, an element at a time -------------===//

#include "ElementLoops.h"
#include "Edges/Evaluator.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "SegmentReduction.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

/// Indices are below the size of each of their results, so any size will do.
std::pair<Grouping, Value> ElementLoops::getGroups(Emitter &b, Value list) {
  if (auto known = groupings.find(list); known != groupings.end())
    return known->second;
  for (rt::EdgesOp op : b.getBlock()->getOps<rt::EdgesOp>()) {
    rt::EdgesResult result = op.describeResults().front();
    if (op.getSchedule() != rt::EdgeSchedule::ByNode ||
        result.side.list != list)
      continue;
    Value size = b.materialize(b.getSize(op.getResult(0), 0));
    return groupings.try_emplace(list, Grouping(b, list, b.wrap(size)), size)
        .first->second;
  }
  llvm_unreachable("rows are sorted only for a reduction by node");
}

/// Copies the region before `op`, as ops on whole tensors in the listed order.
Values ElementLoops::inlineRegion(rt::EdgesOp op) {
  Emitter b(op);
  inlined.clear();
  unsortings.clear();
  IRMapping mapping;
  for (auto [input, argument] :
       llvm::zip_equal(op.describeInputs(), op.getBody()->getArguments())) {
    auto [tensor, side] = input;
    Value rows = tensor;
    if (side.isNode()) {
      rows =
          Gather{tensor, side.list, side.kind == rt::Side::GuardedNode}.build(
              b);
      inlined.insert(rows.getDefiningOp());
    } else if (side.kind == rt::Side::Sorted) {
      Value slots = getGroups(b, side.list).first.getSlots(b);
      rows = Gather{tensor, slots, /*isGuarded=*/false}.build(b);
      unsortings[rows] = {tensor, side.list};
    }
    mapping.map(argument, b.cast(rows, argument.getType()));
    if (mapping.lookup(argument) != rows)
      inlined.insert(mapping.lookup(argument).getDefiningOp());
  }
  for (Operation &nested : op.getBody()->without_terminator())
    if (Operation *copy = b.clone(nested, mapping); !isa<tensor::EmptyOp>(copy))
      inlined.insert(copy);
  return llvm::map_to_vector(
      op.getYielded(), [&](Value value) { return mapping.lookup(value); });
}

/// In a kernel's `body`, an element of a stored tensor. `at` is in terms of the
/// listed order, and what can be prepared is built `outside`.
Expr ElementLoops::read(Emitter &body, Emitter &outside, const Cursor &cursor,
                        Value tensor, Exprs at) {
  bool isAtCursor = cursor.list && !at.empty() &&
                    at.front().getValue() == cursor.edge.getValue();
  if (auto [rows, list] = unsortings.lookup(tensor); rows) {
    Expr slot = isAtCursor && list == cursor.list
                    ? cursor.slot
                    : read(body, outside, cursor,
                           tensor.getDefiningOp()->getOperand(0), at.front());
    return body.read(rows, replaceAt(at, 0, slot));
  }
  if (!isAtCursor || at.size() != 1 || getElementType(tensor).isFloat())
    return body.read(tensor, at);
  if (tensor == cursor.list && !cursor.node.isUnknown())
    return cursor.node;
  // Sorted beforehand, the sources of a node's edges are read in sequence. All
  // that is read at the cursor has a row for each edge.
  return body.read(getGroups(outside, cursor.list).first.sort(outside, tensor),
                   cursor.slot);
}

Values ElementLoops::emitWhole(rt::EdgesOp op) {
  Values results = inlineRegion(op);
  Emitter b(op);
  for (auto [k, result] : llvm::enumerate(op.describeResults())) {
    if (result.side.isNode())
      results[k] =
          b.scatter(result.side.list, results[k], b.getSize(op.getResult(k), 0),
                    0, result.side.combiner);
    else if (result.side.kind == rt::Side::Sorted)
      results[k] = getGroups(b, result.side.list).first.sort(b, results[k]);
  }
  return results;
}

Values ElementLoops::emitByEdge(rt::EdgesOp op) {
  Values results = inlineRegion(op);
  auto sink = results.front().getDefiningOp<linalg::GenericOp>();
  Emitter outside(sink), b(sink);
  Sizes indices = enterBody(b, sink);
  Cursor cursor;
  if (rt::Side side = op.describeResults().front().side;
      side.kind == rt::Side::Sorted) {
    Grouping groups = getGroups(outside, side.list).first;
    cursor = {side.list, indices[0], groups.getPosition(b, indices[0]), {}};
    indices[0] = cursor.edge;
  }
  Evaluator evaluator(
      b, outside, sizes, [&](Value tensor) { return isInlined(tensor); },
      [&](Value tensor, Exprs at) {
        return read(b, outside, cursor, tensor, at);
      });
  // A view of stored rows in their own order can be read as it is.
  auto isStored = [&](Value tensor) {
    while (isInlined(tensor) &&
           isa<rt::ViewOp, tensor::CastOp>(tensor.getDefiningOp()))
      tensor = tensor.getDefiningOp()->getOperand(0);
    return !isInlined(tensor) && !unsortings.contains(tensor);
  };
  for (OpOperand *input : sink.getDpsInputOperands())
    if (!isStored(input->get()) ||
        (cursor.list && sink.getMatchingIndexingMap(input).isFunctionOfDim(0)))
      evaluator.evaluate(sink, input, indices);
  for (auto index : llvm::make_early_inc_range(sink.getOps<linalg::IndexOp>()))
    if (index.use_empty())
      index.erase();
  return results;
}

Values ElementLoops::emitByNode(rt::EdgesOp op, bool cuda) {
  Values messages = inlineRegion(op);
  SmallVector<rt::EdgesResult> results = op.describeResults();
  Value list = results.front().side.list;
  Emitter b(op);
  auto [groups, numGroups] = getGroups(b, list);
  SegmentReduction reduction{
      groups,
      b.getSize(list, 0),
      replaceAt(b.getSizes(op.getResult(0)), 0, b.wrap(numGroups)),
      {},
      {}};
  for (auto [result, value] : llvm::zip_equal(results, op.getResults()))
    reduction.outputs.push_back(
        {result.side.combiner, getElementType(value), b.getSize(value, 0)});

  // What the kernel's body asks for is built before all of the kernel.
  Emitter outside(arith::ConstantIndexOp::create(b, 0));
  auto getTerms = [&](Expr node, Expr slot, Exprs inner) {
    Cursor cursor{list, slot, reduction.groups.getPosition(b, slot), node};
    Evaluator evaluator(
        b, outside, sizes, [&](Value tensor) { return isInlined(tensor); },
        [&](Value tensor, Exprs at) {
          return read(b, outside, cursor, tensor, at);
        });
    return llvm::map_to_vector<4>(messages, [&](Value message) {
      return evaluator.evaluate(message, join({cursor.edge, inner}));
    });
  };
  reduction.getTerms = getTerms;
  return reduction.build(b, cuda);
}

} // namespace sgrad
