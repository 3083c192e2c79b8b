//===- CpuTiles.cpp - An edge program as a function of a tile -------------===//

#include "Edges/Rows.h"
#include "Emitters.h"
#include "Policy.h"
#include "Tiler.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Builds a function that takes the rows of the op's inputs as arguments.
class CpuTiler : public Tiler {
public:
  CpuTiler(Emitter &b, rt::EdgesOp op, Block *body)
      : Tiler(b, op, b.wrap(body->getArgument(0)),
              b.wrap(body->getArgument(1))),
        body(body) {}

  /// The tensors behind the arguments that follow the first two.
  llvm::SetVector<Value> sliced;

private:
  Value load(Value tensor, bool isOptional) override {
    if (sliced.insert(tensor))
      body->addArgument(getRowsType(tensor), b.getLoc());
    return body->getArgument(2 + (llvm::find(sliced, tensor) - sliced.begin()));
  }

  /// The weights are packed once for all tiles.
  Value multiply(rt::GemmOp product, Type type, ValueRange operands) override {
    Value weights = operands[1];
    if (weights != product.getRhs())
      return Tiler::multiply(product, type, operands);
    Emitter outside(b.getLoc(), body->getParentOp());
    bool isTransposed = product.getTransposeRhs();
    Value packed = rt::PackOp::create(
        outside, getTensorType(Expr(), getElementType(product)), weights,
        isTransposed);
    return rt::PackedGemmOp::create(
        b, type, operands[0], packed,
        outside.materialize(outside.getSize(weights, !isTransposed)));
  }

  Block *body;
};

} // namespace

static Expr chooseTileRows(rt::EdgesOp op, Expr count) {
  int64_t rowBytes = 1, weights = 0;
  for (Operation &inner : op.getOps()) {
    std::optional<RowForm> form = getRowForm(&inner);
    if (form && !form->combiner && !isBlank(&inner))
      rowBytes = std::max(rowBytes, estimateRowBytes(inner.getResult(0)));
    else if (form && isa<rt::GemmOp>(inner))
      weights = std::max(weights, estimateRowWork(&inner, *form) *
                                      policy::kProductsPerAddition);
  }
  // The gradient of many weights is added up once for each tile.
  int64_t fitting =
      weights > policy::kMaxTileWeights
          ? policy::kMaxTileRows
          : std::min(policy::kTileBytes / rowBytes, policy::kMaxTileRows);
  Expr steps = min(fitting / policy::kTileStep,
                   ceilDiv(count, policy::kMinTiles * policy::kTileStep));
  return max(steps, 1) * policy::kTileStep;
}

/// Moves each sum over the rows behind the loop nests that follow it. It would
/// keep them from sharing a kernel that goes row by row.
static void delayTotals(Block &body) {
  Operation *barrier = body.getTerminator();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    std::optional<RowForm> form = getRowForm(&op);
    if (isa<rt::GemmOp, rt::PackedGemmOp>(op))
      barrier = &op;
    else if (form && form->combiner &&
             llvm::all_of(op.getUsers(), llvm::IsaPred<func::ReturnOp>))
      op.moveBefore(barrier);
  }
}

Values emitTiles(rt::EdgesOp op, OutlinedFunctions &bodies) {
  Emitter b(op);
  int64_t work = 1;
  for (Operation &inner : op.getOps())
    if (std::optional<RowForm> form = getRowForm(&inner))
      work += estimateRowWork(&inner, *form);
  Value tileRows = b.materialize(chooseTileRows(op, b.wrap(op.getCount())));

  // Until it is isolated, the body must stand where the op does.
  auto holder = scf::ExecuteRegionOp::create(b, TypeRange());
  Region &body = holder.getRegion();
  Type index = b.getIndexType();
  CpuTiler tiler(
      b, op,
      b.createBlock(&body, {}, {index, index}, {b.getLoc(), b.getLoc()}));
  func::ReturnOp::create(b, tiler.build());
  delayTotals(body.front());
  Values values = tiler.sliced.takeVector();
  SmallVector<int64_t> sliced(values.size(), true), combiners, scattered;
  auto [function, shared] = bodies.outline(body, op.getLoc());
  values.append(shared);
  sliced.resize(values.size(), false);
  holder.erase();

  b.setInsertionPoint(op);
  b.setLoc(op.getLoc());
  for (auto [result, value] :
       llvm::zip_equal(op.describeResults(), op.getResults())) {
    bool isNode = result.side.isNode();
    combiners.push_back(result.side.combines() ? int64_t(result.side.combiner)
                                               : -1);
    scattered.push_back(isNode);
    llvm::append_range(values, b.materializeIndices(b.getSizes(value)));
    if (isNode)
      values.push_back(result.side.list);
  }
  return rt::TilesOp::create(b, op.getResultTypes(), op.getCount(), tileRows,
                             values, function.getName(), work, sliced,
                             combiners, scattered)
      .getResults();
}

} // namespace sgrad
