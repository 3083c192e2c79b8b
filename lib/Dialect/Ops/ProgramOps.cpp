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

/// Checks all but the cotangents, and returns the callee's type.
template <typename Op>
static FailureOr<FunctionType> verifyCall(Op op, SymbolTableCollection &symbols,
                                          bool takesCotangents) {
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
  if (takesCotangents)
    arguments = arguments.take_front(type.getNumInputs());
  if (arguments != TypeRange(type.getInputs()))
    return mismatch("arguments", arguments, type.getInputs());
  SmallVector<Type> results(type.getResults());
  for (int64_t index : op.getWrt())
    results.push_back(type.getInput(index));
  if (op.getResultTypes() != TypeRange(results))
    return mismatch("results", op.getResultTypes(), results);
  return type;
}

LogicalResult ValueAndGradOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> type =
      verifyCall(*this, symbols, /*takesCotangents=*/false);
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

LogicalResult VjpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> type =
      verifyCall(*this, symbols, /*takesCotangents=*/true);
  if (failed(type))
    return failure();
  auto results = llvm::filter_to_vector(type->getResults(), isDifferentiable);
  ValueRange cotangents = getInputs().drop_front(type->getNumInputs());
  if (cotangents.size() != results.size())
    return emitOpError("needs a cotangent for each of the ")
           << results.size() << " floating-point results, but got "
           << cotangents.size();
  for (auto [result, cotangent] :
       llvm::zip_equal(results, cotangents.getTypes()))
    if (failed(verifyCompatibleShape(result, cotangent)) ||
        getElementTypeOrSelf(result) != getElementTypeOrSelf(cotangent))
      return emitOpError("has a cotangent of type ")
             << cotangent << " for a result of type " << result;
  return success();
}

static ParseResult parseArgumentsAndCotangents(
    OpAsmParser &parser,
    SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands) {
  if (parser.parseOperandList(operands, AsmParser::Delimiter::Paren))
    return failure();
  (void)parser.parseOptionalComma();
  return parser.parseOperandList(operands);
}

static void printArgumentsAndCotangents(OpAsmPrinter &printer, VjpOp,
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
