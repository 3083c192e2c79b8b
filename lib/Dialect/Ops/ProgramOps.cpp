//===- ProgramOps.cpp - Differentiation and printing ----------------------===//

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Gradient calls
//===----------------------------------------------------------------------===//

LogicalResult verifyWrt(FunctionType type, ArrayRef<int64_t> wrt,
                        function_ref<InFlightDiagnostic()> emitError) {
  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t index : wrt) {
    if (uint64_t(index) >= type.getNumInputs())
      return emitError() << "'wrt' lists parameter " << index
                         << ", but the function has " << type.getNumInputs();
    if (!seen.insert(index).second)
      return emitError() << "'wrt' lists parameter " << index << " twice";
    if (!isDifferentiable(type.getInput(index)))
      return emitError() << "cannot differentiate parameter " << index
                         << ": its type " << type.getInput(index)
                         << " is not floating-point";
  }
  return success();
}

static SmallVector<Type> getWrtTypes(FunctionType type, ArrayRef<int64_t> wrt) {
  return llvm::map_to_vector(
      wrt, [&](int64_t index) { return type.getInput(index); });
}

static SmallVector<Type> getDifferentiableResults(FunctionType type) {
  return llvm::filter_to_vector(type.getResults(), isDifferentiable);
}

/// Checks all but the cotangents or tangents, and returns the callee's type.
template <typename Op>
static FailureOr<FunctionType> verifyCall(Op op,
                                          SymbolTableCollection &symbols) {
  auto callee =
      symbols.lookupNearestSymbolFrom<func::FuncOp>(op, op.getCalleeAttr());
  if (!callee)
    return op.emitOpError()
           << "calls " << op.getCalleeAttr() << ", which is not a function";
  FunctionType type = callee.getFunctionType();
  if (failed(verifyWrt(type, op.getWrt(), [&] { return op.emitOpError(); })))
    return failure();

  auto mismatch = [&](StringRef what, TypeRange actual, TypeRange expected) {
    InFlightDiagnostic error = op.emitOpError()
                               << "has the " << what << " (" << actual
                               << "), but must have (" << expected << ")";
    error.attachNote(callee.getLoc()) << "the function is here";
    return error;
  };
  TypeRange arguments = op.getInputs().getTypes();
  if (!std::is_same_v<Op, ValueAndGradOp>)
    arguments = arguments.take_front(type.getNumInputs());
  if (arguments != TypeRange(type.getInputs()))
    return mismatch("arguments", arguments, type.getInputs());
  SmallVector<Type> results(type.getResults());
  results.append(std::is_same_v<Op, JvpOp> ? getDifferentiableResults(type)
                                           : getWrtTypes(type, op.getWrt()));
  if (op.getResultTypes() != TypeRange(results))
    return mismatch("results", op.getResultTypes(), results);
  return type;
}

LogicalResult ValueAndGradOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> type = verifyCall(*this, symbols);
  if (failed(type))
    return failure();
  if (type->getNumResults() == 0)
    return emitOpError("needs a function with a result");
  Type first = type->getResult(0);
  auto tensor = dyn_cast<TensorType>(first);
  if (!isDifferentiable(first) ||
      (tensor && !(tensor.hasRank() && tensor.getRank() == 0)))
    return emitOpError(
               "needs a floating-point first result of rank 0, but got ")
           << first << "; use 'sgrad.vjp' with a cotangent";
  return success();
}

/// Checks that `op` has a `seed` for each `owner`, whose types are `expected`.
static LogicalResult verifySeeds(Operation *op, FunctionType callee,
                                 TypeRange expected, StringRef seed,
                                 StringRef owner, StringRef owners) {
  ValueRange seeds = op->getOperands().drop_front(callee.getNumInputs());
  if (seeds.size() != expected.size())
    return op->emitOpError("needs a ")
           << seed << " for each of the " << expected.size() << " " << owners
           << ", but got " << seeds.size();
  for (auto [wanted, given] : llvm::zip_equal(expected, seeds.getTypes()))
    if (failed(verifyCompatibleShape(wanted, given)) ||
        getElementTypeOrSelf(wanted) != getElementTypeOrSelf(given))
      return op->emitOpError("has a ")
             << seed << " of type " << given << " for a " << owner
             << " of type " << wanted;
  return success();
}

LogicalResult VjpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> type = verifyCall(*this, symbols);
  if (failed(type))
    return failure();
  return verifySeeds(*this, *type, getDifferentiableResults(*type), "cotangent",
                     "result", "floating-point results");
}

LogicalResult JvpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> type = verifyCall(*this, symbols);
  if (failed(type))
    return failure();
  return verifySeeds(*this, *type, getWrtTypes(*type, getWrt()), "tangent",
                     "parameter", "parameters in 'wrt'");
}

static ParseResult parseArgumentsAndSeeds(
    OpAsmParser &parser,
    SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands) {
  if (parser.parseOperandList(operands, AsmParser::Delimiter::Paren))
    return failure();
  (void)parser.parseOptionalComma();
  return parser.parseOperandList(operands);
}

static void printArgumentsAndSeeds(OpAsmPrinter &printer, Operation *,
                                   OperandRange operands) {
  printer << '(' << operands << ')';
}

//===----------------------------------------------------------------------===//
// Printing
//===----------------------------------------------------------------------===//

LogicalResult PrintOp::verify() {
  for (Type type : getOperandTypes())
    if (failed(verifyLayout(type, [&] { return emitError(); })))
      return failure();
  size_t places = getFormat().count("{}");
  if (places > getNumOperands())
    return emitOpError("'format' has ") << places << " places, but there are "
                                        << getNumOperands() << " values";
  return success();
}

Values PrintOp::decompose(Decomposer &b) {
  std::string format;
  StringRef rest = getFormat();
  Values printed;
  for (Value value : getValues()) {
    auto [before, after] = rest.split("{}");
    format += before;
    if (!rest.contains("{}") && !format.empty())
      format += ' ';
    rest = after;
    if (isSparse(value)) {
      format += "{indices = {}, values = {}}";
      printed.append({b.infer<IndicesOp>(value), b.infer<ValuesOp>(value)});
    } else {
      format += "{}";
      printed.push_back(value);
    }
  }
  rt::PrintOp::create(b, printed, format + rest.str());
  return {};
}

void SgradDialect::addProgramOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ProgramOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ProgramOps.cpp.inc"
