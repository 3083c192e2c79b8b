//===- SparseBoundary.cpp - Sparse parameters and results -----------------===//
//
// An exported function keeps its signature. It lists the entries of its sparse
// arguments, calls a function that knows only dense tensors, and builds its
// sparse results. So it works with any layout that the sparsifier does.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "Loops.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/SparseOps.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"

using namespace mlir;

namespace sgrad {
namespace {

struct EntryList {
  /// Takes the list of a `type` from the front of `lists`.
  EntryList(ValueRange &lists, RankedTensorType type)
      : coordinates(lists[0]), values(lists[1]),
        sizes(lists.slice(2, type.getNumDynamicDims())) {
    lists = lists.drop_front(2 + sizes.size());
  }

  Value coordinates, values;
  ValueRange sizes;
};

} // namespace

static RankedTensorType getCooType(RankedTensorType type) {
  return getSparseType(type.getShape(), type.getElementType(),
                       {Layout::COO, unsigned(type.getRank())});
}

SmallVector<Type> getListedTypes(TypeRange types) {
  SmallVector<Type> listed;
  for (Type type : types) {
    if (!isSparse(type)) {
      listed.push_back(type);
      continue;
    }
    Builder b(type.getContext());
    auto tensor = cast<RankedTensorType>(type);
    listed.push_back(getTensorType({tensor.getRank(), Expr()}, b.getI64Type()));
    listed.push_back(getTensorType(Expr(), tensor.getElementType()));
    listed.append(tensor.getNumDynamicDims(), b.getIndexType());
  }
  return listed;
}

/// `values`, with each sparse one as the coordinates and the values that `list`
/// gives, and its dynamic sizes.
static Values listEach(Emitter &b, ValueRange values,
                       function_ref<Values(Value, RankedTensorType)> list) {
  Values lists;
  for (Value value : values) {
    if (!isSparse(value)) {
      lists.push_back(value);
      continue;
    }
    auto type = cast<RankedTensorType>(value.getType());
    lists.append(list(value, type));
    for (int64_t dim : llvm::seq(type.getRank()))
      if (type.isDynamicDim(dim))
        lists.push_back(tensor::DimOp::create(b, value, dim));
  }
  return lists;
}

/// The reverse.
static Values
buildEach(ValueRange lists, TypeRange types,
          function_ref<Value(const EntryList &, RankedTensorType)> build) {
  Values values;
  for (Type type : types) {
    if (auto tensor = dyn_cast<RankedTensorType>(type); isSparse(type)) {
      values.push_back(build(EntryList(lists, tensor), tensor));
    } else {
      values.push_back(lists.front());
      lists = lists.drop_front();
    }
  }
  return values;
}

Values buildFromLists(Emitter &b, ValueRange lists, TypeRange types) {
  return buildEach(
      lists, types, [&](const EntryList &list, RankedTensorType type) -> Value {
        return sparse_tensor::ConvertOp::create(
            b, type,
            CreateCooOp::create(b, getCooType(type), list.coordinates,
                                list.values, list.sizes));
      });
}

Values buildLists(Emitter &b, ValueRange values) {
  return listEach(
      b, values, [&](Value sparse, RankedTensorType type) -> Values {
        Value entries =
            sparse_tensor::ConvertOp::create(b, getCooType(type), sparse);
        SmallVector<Type> types = getListedTypes(type);
        return {IndicesOp::create(b, types[0], entries),
                ValuesOp::create(b, types[1], entries)};
      });
}

// Upstream cannot bufferize a `foreach` that carries tensors.
Values readStorage(Emitter &b, ValueRange values) {
  return listEach(
      b, values, [&](Value sparse, RankedTensorType type) -> Values {
        // A slice has fewer entries than this.
        Value most = sparse_tensor::NumberOfEntriesOp::create(b, sparse);
        Value coordinates = memref::AllocOp::create(
            b, b.getMixed({type.getRank(), b.wrap(most)}), b.getI64Type());
        Value stored = memref::AllocOp::create(b, b.getMixed(b.wrap(most)),
                                               type.getElementType());
        auto visit = sparse_tensor::ForeachOp::create(
            b, sparse, b.materialize(0),
            [&](OpBuilder &body, Location loc, ValueRange at, Value value,
                ValueRange next) {
              Emitter inner(loc, body);
              for (auto [dim, coordinate] : llvm::enumerate(at))
                memref::StoreOp::create(
                    inner,
                    inner.materialize(asI64(inner, inner.wrap(coordinate))),
                    coordinates, ValueRange{inner.materialize(dim), next[0]});
              memref::StoreOp::create(inner, value, stored, next[0]);
              sparse_tensor::YieldOp::create(
                  inner, inner.materialize(inner.wrap(next[0]) + 1));
            });
        Expr count = b.wrap(visit.getResult(0));
        return {b.slice(adoptBuffer(b, coordinates), 1, 0, count),
                b.slice(adoptBuffer(b, stored), 0, 0, count)};
      });
}

// The list is in row-major order, which is how compressed levels are filled.
Values writeStorage(Emitter &b, ValueRange lists, TypeRange types) {
  return buildEach(
      lists, types, [&](const EntryList &list, RankedTensorType type) -> Value {
        SmallVector<sparse_tensor::LevelType> levels(
            type.getRank(), sparse_tensor::LevelFormat::Compressed);
        RankedTensorType tree =
            type.cloneWithEncoding(sparse_tensor::SparseTensorEncodingAttr::get(
                b.getContext(), levels));
        Value filled = foldRange(
            b, 0, b.getSize(list.values, 0),
            tensor::EmptyOp::create(b, tree, list.sizes),
            [&](Expr entry, Value tensor) -> Value {
              auto extract = [&](Value from, Exprs at) {
                return tensor::ExtractOp::create(b, from,
                                                 b.materializeIndices(at));
              };
              Sizes at;
              for (int64_t dim : llvm::seq(type.getRank()))
                at.push_back(b.wrap(extract(list.coordinates, {dim, entry})));
              Values indices = b.materializeIndices(at);
              return tensor::InsertOp::create(b, extract(list.values, entry),
                                              tensor, indices);
            });
        filled = sparse_tensor::LoadOp::create(b, filled, /*hasInserts=*/true);
        if (tree == type)
          return filled;
        Value result = sparse_tensor::ConvertOp::create(b, type, filled);
        bufferization::DeallocTensorOp::create(b, filled);
        return result;
      });
}

} // namespace sgrad
