//===- InnerGradients.cpp - Gradients in the middle of a function ---------===//

#include "InnerGradients.h"

#include "SparseGrad/Dialect/Ops/ProgramOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace sgrad::python {

/// `values` and all that they are computed from, but nothing behind `stops`.
static DenseSet<Value> findSources(ArrayRef<Value> values,
                                   ArrayRef<Value> stops = {}) {
  DenseSet<Value> sources(stops.begin(), stops.end());
  for (SmallVector<Value> pending(values); !pending.empty();) {
    Value value = pending.pop_back_val();
    if (sources.insert(value).second && value.getDefiningOp())
      llvm::append_range(pending, value.getDefiningOp()->getOperands());
  }
  return sources;
}

/// For `inputs` of which none is computed from another.
static ValueRange buildVjp(ImplicitLocOpBuilder &b, ArrayRef<Value> outputs,
                           ArrayRef<Value> cotangents, ArrayRef<Value> inputs) {
  Block *block = b.getInsertionBlock();
  DenseSet<Value> sources = findSources(outputs, inputs);
  for (Value input : inputs)
    sources.erase(input);
  SmallVector<Value> operands(inputs);
  for (Value argument : block->getArguments())
    if (sources.contains(argument))
      operands.push_back(argument);

  auto function =
      func::FuncOp::create(b.getLoc(), "differentiated",
                           b.getFunctionType(ValueRange(operands).getTypes(),
                                             ValueRange(outputs).getTypes()));
  function.setPrivate();
  SymbolTable(block->getParentOp()->getParentOp()).insert(function);
  auto inner = OpBuilder::atBlockEnd(function.addEntryBlock());
  IRMapping mapping;
  mapping.map(operands, function.getArguments());
  for (Operation &op : *block)
    if (llvm::any_of(op.getResults(),
                     [&](Value result) { return sources.contains(result); }))
      inner.clone(op, mapping);
  func::ReturnOp::create(inner, b.getLoc(),
                         llvm::map_to_vector(outputs, [&](Value output) {
                           return mapping.lookup(output);
                         }));

  SmallVector<Type> types(function.getResultTypes());
  llvm::append_range(types, ValueRange(inputs).getTypes());
  llvm::append_range(operands, cotangents);
  return VjpOp::create(b, types, function.getName(), operands,
                       llvm::to_vector(llvm::seq<int64_t>(inputs.size())))
      .getResults()
      .take_back(inputs.size());
}

std::vector<Value> buildGradients(ImplicitLocOpBuilder &b,
                                  ArrayRef<Value> outputs,
                                  ArrayRef<Value> cotangents,
                                  ArrayRef<Value> inputs) {
  IRMapping gradients;
  // An input's gradient also flows through the inputs that follow from it.
  for (SmallVector<Value> rest(inputs); !rest.empty();) {
    SmallVector<Value> operands;
    for (Value input : rest)
      if (Operation *op = input.getDefiningOp())
        llvm::append_range(operands, op->getOperands());
    DenseSet<Value> earlier = findSources(operands);
    auto isLast = [&](Value input) { return !earlier.contains(input); };
    SmallVector<Value> last = llvm::filter_to_vector(rest, isLast);
    gradients.map(last, buildVjp(b, outputs, cotangents, last));
    llvm::erase_if(rest, isLast);
  }
  std::vector<Value> results;
  for (Value input : inputs)
    results.push_back(gradients.lookup(input));
  return results;
}

} // namespace sgrad::python
