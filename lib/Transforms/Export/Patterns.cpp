//===- Patterns.cpp - Ops on patterns, in upstream ops --------------------===//
//
// All of them come down to sorting, running sums and binary search, so their
// cost follows the entries.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "Keys.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

Keys Keys::consume(ValueRange &operands) {
  Keys pattern{operands[0], operands[1]};
  operands = operands.drop_front(2);
  return pattern;
}

Expr Keys::getSize(Emitter &b, int64_t level) const {
  return convert(b,
                 b.read(sizes, level < 0 ? b.getSize(sizes, 0) + level : level),
                 b.getIndexType());
}

Expr Keys::getStride(Emitter &b, int64_t level) const {
  return b.wrap(foldRange(b, level + 1, b.getSize(sizes, 0), b.materialize(1),
                          [&](Expr inner, Value stride) {
                            return b.materialize(b.wrap(stride) *
                                                 b.read(sizes, inner));
                          }));
}

Expr Keys::find(Emitter &b, Expr key) const {
  Expr entry = countBelow(b, keys, key), exists = entry < count(b);
  return asI64(b,
               select(exists && b.read(keys, entry, exists) == key, entry, -1));
}

/// A list of i64 that has one element for each of `count`.
static Value tabulate(Emitter &b, Expr count,
                      function_ref<Expr(Expr)> element) {
  return b.cast(
      b.generate(count, [&](Exprs i) { return asI64(b, element(i[0])); }),
      getIndexListType(b));
}

/// Each position, as many times as `ends` rises there.
static Value repeatPositions(Emitter &b, Value ends) {
  Expr count = b.getSize(ends, 0);
  return tabulate(
      b, convert(b, b.read(ends, count - 1, count > 0), b.getIndexType()),
      [&](Expr i) { return countBelow(b, ends, i + 1); });
}

/// The positions of [0, count) at which `holds` does.
static Value findAll(Emitter &b, Expr count, function_ref<Expr(Expr)> holds) {
  return repeatPositions(b, sumPrefixes(b, tabulate(b, count, holds)));
}

Ranges Ranges::find(Emitter &b, const Keys &pattern, Expr numItems,
                    function_ref<Expr(Expr, bool)> bound) {
  auto search = [&](Expr item, bool isEnd) {
    return countBelow(b, pattern.keys, bound(item, isEnd));
  };
  Value limits = tabulate(b, numItems, [&](Expr i) { return search(i, true); });
  Value ends = sumPrefixes(b, tabulate(b, numItems, [&](Expr i) {
                             return b.at(limits, i) - search(i, false);
                           }));
  Value items = repeatPositions(b, ends);
  return {items, tabulate(b, b.getSize(items, 0), [&](Expr i) {
            Expr item = b.at(items, i);
            return b.read(limits, item) - b.read(ends, item) + i;
          })};
}

ProductTerms::ProductTerms(Emitter &b, const Keys &lhs, const Keys &rhs) {
  Expr rows = lhs.getSize(b, -2), inner = lhs.getSize(b, -1);
  Expr columns = rhs.getSize(b, -1);
  pairs = Ranges::find(b, rhs, lhs.count(b), [&](Expr entry, bool isEnd) {
    Expr key = b.at(lhs.keys, entry);
    return (key / inner / rows * inner + key % inner + int(isEnd)) * columns;
  });
  keys = tabulate(b, b.getSize(pairs.items, 0), [&](Expr pair) {
    return b.read(lhs.keys, b.at(pairs.items, pair)) / inner * columns +
           b.read(rhs.keys, b.at(pairs.entries, pair)) % columns;
  });
}

namespace {
class PatternLowering {
public:
  PatternLowering(Emitter &b, ValueRange operands) : b(b), operands(operands) {}

  Values lower(rt::LevelSizeOp op) {
    return {b.materialize(next().getSize(b, op.getLevel()))};
  }
  Values lower(rt::NumEntriesOp) { return {b.materialize(next().count(b))}; }
  Values lower(rt::CoordinatesOp op);
  Values lower(rt::FromCoordinatesOp op);
  Values lower(rt::FromOffsetsOp op);
  Values lower(rt::FromMaskOp op);
  Values lower(rt::FillBlocksOp op);
  Values lower(rt::PermuteOp op);
  Values lower(rt::FilterOp op);
  Values lower(rt::SelectRowsOp op);
  Values lower(rt::UniteOp op);
  Values lower(rt::IntersectOp op);
  Values lower(rt::MultiplyOp op);
  Values lower(rt::AlignOp op);
  Values lower(rt::AreEqualOp op);

private:
  Keys next() { return Keys::consume(operands); }
  Sizes getSizes(const Keys &pattern, size_t rank);
  Value checkSizes(Value sizes);
  Value listSizes(Exprs sizes);
  Value replaceSize(const Keys &pattern, Expr level, Expr size);
  Value sortDistinct(Value keys);
  Values coalesce(Value keys, Exprs sizes);

  Emitter &b;
  ValueRange operands;
};
} // namespace

Sizes PatternLowering::getSizes(const Keys &pattern, size_t rank) {
  return llvm::map_to_vector<4>(
      llvm::seq(rank), [&](size_t level) { return pattern.getSize(b, level); });
}

Value PatternLowering::checkSizes(Value sizes) {
  Value elements =
      foldRange(b, 0, b.getSize(sizes, 0), b.materialize(1.0),
                [&](Expr level, Value soFar) {
                  return b.materialize(b.wrap(soFar) * b.read(sizes, level));
                });
  b.check(b.wrap(elements) < 0x1p62,
          "an exported sparse tensor must have fewer than 2^62 elements");
  return sizes;
}

Value PatternLowering::listSizes(Exprs sizes) {
  Values list = llvm::map_to_vector(
      sizes, [&](Expr size) { return b.materialize(size, b.getI64Type()); });
  return checkSizes(
      b.cast(tensor::FromElementsOp::create(b, list), getIndexListType(b)));
}

Value PatternLowering::replaceSize(const Keys &pattern, Expr level, Expr size) {
  return checkSizes(tabulate(b, b.getSize(pattern.sizes, 0), [&](Expr i) {
    return select(i == level, size, b.at(pattern.sizes, i));
  }));
}

Value PatternLowering::sortDistinct(Value keys) {
  Value sorted = b.take(keys, sortPositions(b, keys));
  return b.take(sorted, findAll(b, b.getSize(keys, 0), [&](Expr i) {
                  return i == 0 ||
                         b.read(sorted, i - 1, i > 0) != b.at(sorted, i);
                }));
}

/// A pattern, and the entry that each of `keys` became.
Values PatternLowering::coalesce(Value keys, Exprs sizes) {
  Value listed = listSizes(sizes), distinct = sortDistinct(keys);
  return {distinct, listed, tabulate(b, b.getSize(keys, 0), [&](Expr i) {
            return countBelow(b, distinct, b.at(keys, i));
          })};
}

Values PatternLowering::lower(rt::CoordinatesOp op) {
  Keys pattern = next();
  Expr stride = pattern.getStride(b, op.getLevel());
  Expr size = pattern.getSize(b, op.getLevel());
  return {tabulate(b, pattern.count(b), [&](Expr entry) {
    return b.at(pattern.keys, entry) / stride % size;
  })};
}

Values PatternLowering::lower(rt::FromCoordinatesOp) {
  Value coordinates = operands.front();
  Sizes sizes = b.wrap(operands.drop_front());
  for (auto [level, size] : llvm::enumerate(sizes))
    b.checkIndices(b.slice(coordinates, 0, level, 1), "coordinate", size);
  return coalesce(tabulate(b, b.getSize(coordinates, 1),
                           [&](Expr i) {
                             Sizes at;
                             for (size_t level : llvm::seq(sizes.size()))
                               at.push_back(
                                   asI64(b, b.read(coordinates, {level, i})));
                             return linearize(at, sizes);
                           }),
                  sizes);
}

Values PatternLowering::lower(rt::FromOffsetsOp) {
  Value offsets = operands[0], columns = operands[1];
  Sizes sizes = b.wrap(operands.drop_front(2));
  Expr count = b.getSize(columns, 0), last = b.getSize(offsets, 0) - 1;
  Value rises = b.reduce(Combiner::Min, {}, last, [&](Exprs, Exprs row) {
    return b.read(offsets, row[0]) <= b.read(offsets, row[0] + 1);
  });
  b.check(b.read(rises, {}) && b.read(offsets, Expr(0)) == 0 &&
              b.read(offsets, last) == count,
          "the offsets must rise from 0 to the number of entries");
  b.checkIndices(columns, "column", sizes.back());
  return coalesce(tabulate(b, count,
                           [&](Expr i) {
                             Expr row = countBelow(b, offsets, i + 1) - 1;
                             return row * sizes.back() + b.at(columns, i);
                           }),
                  sizes);
}

Values PatternLowering::lower(rt::FromMaskOp) {
  Sizes sizes = b.getSizes(operands.front());
  Value flat = b.view(operands.front(), product(sizes));
  return {findAll(b, product(sizes), [&](Expr i) { return b.at(flat, i); }),
          listSizes(sizes)};
}

Values PatternLowering::lower(rt::FillBlocksOp op) {
  Keys pattern = next();
  Sizes sizes = getSizes(pattern, op.getBlock().size()), block;
  for (auto [size, extent] : llvm::zip_equal(sizes, op.getBlock())) {
    block.push_back(extent ? extent : size);
    if (extent)
      b.check(size % extent == 0, "the blocks do not tile the tensor");
  }
  Value corners = sortDistinct(tabulate(b, pattern.count(b), [&](Expr entry) {
    Sizes at = delinearize(b.at(pattern.keys, entry), sizes);
    for (auto [index, extent] : llvm::zip_equal(at, block))
      index = index - index % extent;
    return linearize(at, sizes);
  }));
  Expr volume = product(block);
  Value keys = tabulate(b, b.getSize(corners, 0) * volume, [&](Expr i) {
    return b.read(corners, i / volume) +
           linearize(delinearize(i % volume, block), sizes);
  });
  return {b.take(keys, sortPositions(b, keys)), pattern.sizes};
}

Values PatternLowering::lower(rt::PermuteOp op) {
  Keys pattern = next();
  Sizes sizes = getSizes(pattern, op.getOrder().size());
  Sizes permuted = applyPermutation(Exprs(sizes), op.getOrder());
  Value keys = tabulate(b, pattern.count(b), [&](Expr entry) {
    Sizes at = delinearize(b.at(pattern.keys, entry), sizes);
    return linearize(applyPermutation(Exprs(at), op.getOrder()), permuted);
  });
  Value order = sortPositions(b, keys);
  return {b.take(keys, order), listSizes(permuted), order};
}

Values PatternLowering::lower(rt::FilterOp) {
  Keys pattern = next();
  Value kept = findAll(b, pattern.count(b),
                       [&](Expr entry) { return b.read(operands[0], entry); });
  return {b.take(pattern.keys, kept), pattern.sizes, kept};
}

Values PatternLowering::lower(rt::SelectRowsOp) {
  Keys pattern = next();
  Value rows = operands.front();
  Expr stride = pattern.getStride(b, 0), count = b.getSize(rows, 0);
  Ranges picked = Ranges::find(b, pattern, count, [&](Expr i, bool isEnd) {
    return (asI64(b, b.at(rows, i)) + int(isEnd)) * stride;
  });
  Value keys = tabulate(b, b.getSize(picked.items, 0), [&](Expr i) {
    return b.at(picked.items, i) * stride +
           b.read(pattern.keys, b.at(picked.entries, i)) % stride;
  });
  return {keys, replaceSize(pattern, 0, count), picked.entries};
}

Values PatternLowering::lower(rt::UniteOp) {
  Keys lhs = next(), rhs = next();
  return {sortDistinct(b.concat({lhs.keys, rhs.keys}, 0)), lhs.sizes};
}

Values PatternLowering::lower(rt::IntersectOp) {
  Keys lhs = next(), rhs = next();
  Value common = findAll(b, lhs.count(b), [&](Expr entry) {
    return rhs.find(b, b.at(lhs.keys, entry)) >= 0;
  });
  return {b.take(lhs.keys, common), lhs.sizes};
}

Values PatternLowering::lower(rt::MultiplyOp) {
  Keys lhs = next(), rhs = next();
  Value sizes =
      replaceSize(lhs, b.getSize(lhs.sizes, 0) - 1, rhs.getSize(b, -1));
  return {sortDistinct(ProductTerms(b, lhs, rhs).keys), sizes};
}

Values PatternLowering::lower(rt::AlignOp) {
  Value values = operands.front();
  operands = operands.drop_front();
  Keys from = next(), to = next();
  Value sources = tabulate(b, to.count(b), [&](Expr entry) {
    return from.find(b, b.at(to.keys, entry));
  });
  return {b.take(values, sources, /*axis=*/0, /*guarded=*/true)};
}

Values PatternLowering::lower(rt::AreEqualOp) {
  Keys lhs = next(), rhs = next();
  auto agree = [&](Value x, Value y) {
    Expr count = b.getSize(x, 0), otherCount = b.getSize(y, 0);
    Value same =
        b.reduce(Combiner::Min, {}, min(count, otherCount),
                 [&](Exprs, Exprs i) { return b.read(x, i) == b.read(y, i); });
    return count == otherCount && b.read(same, {});
  };
  return {
      b.materialize(agree(lhs.sizes, rhs.sizes) && agree(lhs.keys, rhs.keys))};
}

std::optional<Values> lowerPatternOp(Emitter &b, Operation *op,
                                     ValueRange operands) {
  return TypeSwitch<Operation *, std::optional<Values>>(op)
      .Case<rt::AlignOp, rt::AreEqualOp, rt::CoordinatesOp, rt::FillBlocksOp,
            rt::FilterOp, rt::FromCoordinatesOp, rt::FromMaskOp,
            rt::FromOffsetsOp, rt::IntersectOp, rt::LevelSizeOp, rt::MultiplyOp,
            rt::NumEntriesOp, rt::PermuteOp, rt::SelectRowsOp, rt::UniteOp>(
          [&](auto concrete) {
            return PatternLowering(b, operands).lower(concrete);
          })
      .Default(std::nullopt);
}

} // namespace sgrad
