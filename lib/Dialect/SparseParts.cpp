//===- SparseParts.cpp - A sparse tensor taken apart ----------------------===//

#include "SparseGrad/Dialect/SparseParts.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

RankedTensorType getIndexListType(Emitter &b) {
  return RankedTensorType::get(ShapedType::kDynamic, b.getI64Type());
}

SparseParts SparseParts::of(Emitter &b, Value sparse) {
  Type type = sparse.getType();
  auto parts = rt::DisassembleOp::create(b, b.getType<PatternType>(),
                                         getValuesType(type), sparse);
  return {parts.getPattern(), parts.getValues(), getSparseRank(type),
          isColumnMajor(type)};
}

Value stackCoordinates(Emitter &b, ValueRange rows) {
  Expr count = b.getSize(rows.front(), 0);
  Values parts;
  for (Value row : rows)
    parts.push_back(b.view(row, {1, count}));
  return b.concat(parts, 0);
}

std::pair<Value, Value> buildPattern(Emitter &b, ValueRange coordinates,
                                     Exprs sizes) {
  Value stacked = stackCoordinates(b, coordinates);
  auto built = rt::FromCoordinatesOp::create(b, b.getType<PatternType>(),
                                             getIndexListType(b), stacked,
                                             b.materializeIndices(sizes));
  return {built.getResult(), built.getRows()};
}

SparseParts SparseParts::fromCoordinates(Emitter &b, ValueRange coordinates,
                                         Value values, Exprs sizes) {
  unsigned rank = coordinates.size();
  auto [pattern, positions] =
      buildPattern(b, coordinates, sizes.take_front(rank));
  SparseParts parts{pattern, {}, rank};
  return parts.withValues(b.scatter(positions, values, parts.getNumEntries(b)));
}

Value SparseParts::assemble(Emitter &b, Type type) const {
  SparseParts parts = inOrder(b, isColumnMajor(type));
  return rt::AssembleOp::create(b, type, parts.pattern,
                                b.cast(parts.values, getValuesType(type)));
}

SparseParts SparseParts::inOrder(Emitter &b, bool wantColumnMajor) const {
  if (columnMajor == wantColumnMajor)
    return *this;
  SparseParts other = permuteLevels(b, {1, 0});
  other.columnMajor = wantColumnMajor;
  return other;
}

SparseParts SparseParts::permuteLevels(Emitter &b,
                                       ArrayRef<int64_t> order) const {
  if (isIdentityPermutation(order))
    return *this;
  auto permuted = rt::PermuteOp::create(b, pattern.getType(),
                                        getIndexListType(b), pattern, order);
  return {permuted.getResult(), b.take(values, permuted.getRows()), rank,
          columnMajor};
}

SparseParts SparseParts::filter(Emitter &b, Value keep) const {
  auto kept = rt::FilterOp::create(b, pattern.getType(), getIndexListType(b),
                                   pattern, keep);
  return {kept.getResult(), b.take(values, kept.getRows()), rank, columnMajor};
}

Expr SparseParts::getNumEntries(Emitter &b) const {
  return b.wrap(rt::NumEntriesOp::create(b, b.getIndexType(), pattern));
}

Value SparseParts::getCoordinates(Emitter &b, unsigned dim) const {
  return rt::CoordinatesOp::create(b, getIndexListType(b), pattern,
                                   columnMajor ? 1 - dim : dim);
}

Values SparseParts::getCoordinates(Emitter &b) const {
  Values coordinates;
  for (unsigned dim : llvm::seq(rank))
    coordinates.push_back(getCoordinates(b, dim));
  return coordinates;
}

Value SparseParts::getPositions(Emitter &b, ArrayRef<int64_t> dims,
                                Exprs sizes) const {
  Values coordinates;
  Sizes extents;
  for (int64_t dim : dims) {
    coordinates.push_back(getCoordinates(b, dim));
    extents.push_back(sizes[dim]);
  }
  if (dims.size() == 1)
    return coordinates.front();
  return b.generate(getNumEntries(b), [&](Exprs entry) {
    Sizes indices;
    for (Value list : coordinates)
      indices.push_back(b.at(list, entry));
    return convert(b, linearize(indices, extents), b.getI64Type());
  });
}

Value SparseParts::read(Emitter &b, const SparseParts &other) const {
  SparseParts source = other.inOrder(b, columnMajor);
  return b.createOrFold<rt::AlignOp>(source.values.getType(), source.values,
                                     source.pattern, pattern);
}

Value SparseParts::sample(Emitter &b, Value dense, ArrayRef<int64_t> dims,
                          int64_t fullRank) const {
  // Bring the dimensions into the broadcast's order.
  auto order = llvm::to_vector(llvm::seq<int64_t>(dims.size()));
  llvm::sort(order, [&](int64_t l, int64_t r) { return dims[l] < dims[r]; });
  Sizes sizes(fullRank, 1);
  SmallVector<int64_t> varying;
  for (int64_t i : order) {
    sizes[dims[i]] = b.getSize(dense, i);
    if (dims[i] < rank && cast<ShapedType>(dense.getType()).getDimSize(i) != 1)
      varying.push_back(dims[i]);
  }
  dense = b.transpose(dense, order);

  Exprs block = Exprs(sizes).drop_front(rank);
  if (varying.empty()) {
    Value row = b.view(dense, block);
    return b.generate(join({getNumEntries(b), block}),
                      [&](Exprs i) { return b.at(row, i.drop_front()); });
  }
  Value rows =
      b.view(dense, join({product(Exprs(sizes).take_front(rank)), block}));
  return b.take(rows, getPositions(b, varying, sizes));
}

Value SparseParts::sample(Emitter &b, Value dense) const {
  int64_t fullRank = rank + getRank(values) - 1;
  auto dims = llvm::to_vector(llvm::seq(fullRank - getRank(dense), fullRank));
  return sample(b, dense, dims, fullRank);
}

Value countPerIndex(Emitter &b, Value indices, Expr size, Type element) {
  Value ones = b.fill(b.getSizes(indices), b.getI64Type(), 1);
  return b.map(b.scatter(indices, ones, size), [&](Exprs count) {
    return convert(b, max(count[0], 1), element);
  });
}

Value transformStored(Emitter &b, Type type, ValueRange operands,
                      function_ref<Value(Values)> transform) {
  if (!isSparse(type))
    return transform(operands);
  SparseParts parts = SparseParts::of(b, operands.front());
  Values stored{parts.values};
  for (Value operand : operands.drop_front())
    stored.push_back(parts.read(b, SparseParts::of(b, operand)));
  return parts.withValues(transform(stored)).assemble(b, type);
}

Value mapStored(Emitter &b, Type type, ValueRange operands,
                function_ref<Expr(Exprs)> formula) {
  return transformStored(b, type, operands, [&](const Values &stored) {
    return b.map(stored, formula);
  });
}

/// The operand whose pattern `op`'s result has, or null.
static Value getPatternOperand(Operation *op) {
  if (isa<MaskAsOp, MaskedMatmulOp>(op))
    return op->getOperands().back();
  if (isa<WithValuesOp, DropoutOp, SoftmaxOp, LogSoftmaxOp>(op))
    return op->getOperand(0);
  if (!op->hasTrait<Pointwise>())
    return {};
  auto sparse = llvm::filter_to_vector(
      op->getOperands(), [](Value operand) { return isSparse(operand); });
  return llvm::all_equal(sparse) ? sparse.front() : Value();
}

Value getPatternSource(Value sparse) {
  while (Operation *op = sparse.getDefiningOp()) {
    Value source = getPatternOperand(op);
    if (!source ||
        isColumnMajor(source.getType()) != isColumnMajor(sparse.getType()))
      break;
    sparse = source;
  }
  return sparse;
}

} // namespace sgrad
