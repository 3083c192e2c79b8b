//===- RowPrefetcher.cpp - Fetches gathered rows early --------------------===//

#include "RowPrefetcher.h"
#include "PassSupport.h"
#include "Policy.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

static rt::ReadOp findPick(rt::ReadOp read) {
  if (read.getIndices().empty())
    return nullptr;
  Value row = read.getIndices().front();
  while (auto conversion = row.getDefiningOp<arith::IndexCastOp>())
    row = conversion.getIn();
  return row.getDefiningOp<rt::ReadOp>();
}

rt::ReadOp findRowPick(Operation *access) {
  auto read = dyn_cast<rt::ReadOp>(access);
  return read && read.getIndices().size() > 1 ? findPick(read) : nullptr;
}

RowPrefetcher::RowPrefetcher(Emitter &b, linalg::LinalgOp op,
                             function_ref<bool(Value)> isCounter) {
  DenseSet<std::pair<Value, Value>> seen;
  for (rt::ReadOp read : collect<rt::ReadOp>(op)) {
    // In a loop over a node's edges, each edge's own scalar is far away too.
    rt::ReadOp pick = isa<scf::ForOp>(read->getParentOp()) ? findPick(read)
                                                           : findRowPick(read);
    if (!pick ||
        pick->getParentOfType<scf::IfOp>() !=
            op->getParentOfType<scf::IfOp>() ||
        pick.getIndices().size() != 1 ||
        !isCounter(pick.getIndices().front()) ||
        !matchPattern(pick.getGuard(), m_One()))
      continue;
    Value list = pick->getOperand(0), table = read->getOperand(0);
    Sizes sizes = b.getSizes(table);
    Expr isFar = product(sizes) > policy::cpu::kMaxUnfetchedBytes * 8 /
                                      getBitWidth(getElementType(table));
    if (!isFar.is(false) && seen.insert({list, table}).second)
      gathers.push_back({FlatBuffer(b, list), FlatBuffer(b, table),
                         b.getSize(list, 0), product(Exprs(sizes).drop_front()),
                         isFar});
  }
}

void RowPrefetcher::build(Emitter &b, Expr counter) const {
  constexpr int64_t kLineBits = 512;
  for (const auto &[list, table, listLength, rowLength, isFar] : gathers) {
    OpBuilder::InsertionGuard guard(b);
    if (!isFar.is(true))
      b.setInsertionPointToStart(
          scf::IfOp::create(b, isFar.getValue()).thenBlock());
    int64_t line = kLineBits / getBitWidth(getElementType(table.row));
    int64_t distance = rowLength.getInteger().value_or(INT64_MAX) <= line
                           ? policy::cpu::kShortRowPrefetchDistance
                           : policy::cpu::kPrefetchDistance;
    Value row = list.load(b, min(counter + distance, listLength - 1));
    Expr start = table.offset +
                 convert(b, b.wrap(row), b.getIndexType()) * table.strides[0];
    int64_t end = std::min(rowLength.getInteger().value_or(INT64_MAX),
                           policy::cpu::kMaxPrefetchedLines * line);
    for (int64_t element = 0; element < end; element += line)
      memref::PrefetchOp::create(
          b, table.row, b.materialize(start + min(element, rowLength - 1)),
          /*isWrite=*/false, /*localityHint=*/3, /*isDataCache=*/true);
  }
}

} // namespace sgrad
