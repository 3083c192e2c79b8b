//===- NonZeros.cpp - Where a body may not give zero ----------------------===//
//
// The body is folded once for each set of operands that could be absent. The
// ops' own folders know that sin(0) is 0 and that 0 > 0 is false, so the only
// rules here are those by which an absent entry annihilates.
//
//===----------------------------------------------------------------------===//

#include "NonZeros.h"
#include "PassSupport.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace sgrad {
namespace {

/// A value of the body, as far as it is known.
struct Folded {
  bool isZero() const {
    return constant && (matchPattern(constant, m_AnyZeroFloat()) ||
                        matchPattern(constant, m_Zero()));
  }
  bool annihilates() const { return isFromAbsent && isZero(); }

  Attribute constant;
  /// Whether an absent entry led to it. A literal zero annihilates nothing.
  bool isFromAbsent = false;
};

class BodyFolder {
public:
  BodyFolder(linalg::LinalgOp op, ValueRange absent, Value total);

  Folded get(Value value) const {
    Attribute constant;
    return matchPattern(value, m_Constant(&constant)) ? Folded{constant}
                                                      : known.lookup(value);
  }

private:
  Folded fold(Operation *op) const;

  DenseMap<Value, Folded> known;
};

} // namespace

BodyFolder::BodyFolder(linalg::LinalgOp op, ValueRange absent, Value total) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value argument = op.getMatchingBlockArgument(input);
    if (std::optional<double> constant = matchUniformConstant(input->get()))
      known[argument] = {FloatAttr::get(argument.getType(), *constant)};
  }
  Builder b(op);
  for (Value value : absent)
    known[value] = {b.getZeroAttr(value.getType()), true};
  if (total)
    known[total] = {b.getZeroAttr(total.getType())};
  for (Operation &nested : op.getBlock()->without_terminator())
    if (nested.getNumResults() == 1 && nested.hasTrait<OpTrait::Elementwise>())
      known.try_emplace(nested.getResult(0), fold(&nested));
}

Folded BodyFolder::fold(Operation *op) const {
  auto in = llvm::map_to_vector(op->getOperands(),
                                [&](Value operand) { return get(operand); });
  if (isa<arith::MulFOp, arith::MulIOp, arith::AndIOp, math::FmaOp>(op))
    for (Folded factor : ArrayRef(in).take_front(2))
      if (factor.annihilates())
        return isa<math::FmaOp>(op) ? Folded{in[2].constant, true} : factor;
  if (isa<arith::DivFOp, arith::DivSIOp, arith::DivUIOp, arith::ShLIOp,
          arith::ShRSIOp, arith::ShRUIOp>(op) &&
      in[0].annihilates() && !in[1].constant)
    return in[0];
  bool isFromAbsent = llvm::any_of(in, std::mem_fn(&Folded::isFromAbsent));
  if (isa<arith::SelectOp>(op) && in[1].isZero() && in[2].isZero())
    return {in[1].constant, isFromAbsent};
  if (isa<math::PowFOp>(op) && in[0].isZero() && in[1].constant &&
      cast<FloatAttr>(in[1].constant).getValueAsDouble() > 0)
    return in[0];

  // A folder may change its op.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> results;
  if (failed(copy->fold(llvm::map_to_vector(in, std::mem_fn(&Folded::constant)),
                        results)) ||
      results.empty())
    return {};
  auto value = dyn_cast<Value>(results[0]);
  return {value ? get(value).constant : cast<Attribute>(results[0]),
          isFromAbsent};
}

SmallVector<OperandSet> findNonZeros(linalg::LinalgOp op, Value term,
                                     ValueRange sparse, Value total,
                                     bool onlyAbsence) {
  SmallVector<OperandSet> least;
  // A set comes after its subsets.
  for (OperandSet present : llvm::seq(1u << sparse.size())) {
    if (llvm::any_of(least, [&](OperandSet set) { return !(set & ~present); }))
      continue;
    Values absent;
    for (auto [i, value] : llvm::enumerate(sparse))
      if (!(present >> i & 1))
        absent.push_back(value);
    Folded folded = BodyFolder(op, absent, total).get(term);
    if (!(onlyAbsence ? folded.annihilates() : folded.isZero()))
      least.push_back(present);
  }
  return least;
}

} // namespace sgrad
