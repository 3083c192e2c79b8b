//===- Frameworks.cpp - What a framework asks of a program ----------------===//

#include "SparseGrad/JIT/Frameworks.h"
#include "Source.h"

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/SparseParts.h"
#include "SparseGrad/Parser.h"
#include "SparseGrad/Runtime/ForkGuard.h"
#include "SparseGrad/Transforms/Autodiff.h"
#include "SparseGrad/Transforms/Passes.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace sgrad {

/// Parses a program for `action`, and gives the errors that either reports.
static llvm::Error withModule(StringRef source, StringRef name,
                              function_ref<LogicalResult(ModuleOp)> action) {
  runtime::ForkGuard guard;
  llvm::Expected<ParsedModule> parsed = parseModule(source, name);
  if (!parsed)
    return parsed.takeError();
  ErrorCollector errors(parsed->context.get());
  LogicalResult result = success();
  runOnDeepStack([&] { result = action(*parsed->module); });
  return succeeded(result) ? llvm::Error::success() : errors.takeError();
}

static void setResults(func::FuncOp function, ValueRange results) {
  function.front().getTerminator()->setOperands(results);
  function.removeResAttrsAttr();
  function.setFunctionType(FunctionType::get(
      function.getContext(), function.getArgumentTypes(), results.getTypes()));
}

llvm::Expected<Pullback> buildPullback(StringRef source, StringRef name,
                                       const Derivative &derivative) {
  CompileOptions options;
  options.derivatives = {derivative};
  options.onlyDerivatives = true;
  Pullback pullback;
  auto build = [&](ModuleOp module) {
    if (failed(addDerivatives(module, options)))
      return failure();
    func::FuncOp vjp =
        *llvm::find_if(module.getOps<func::FuncOp>(),
                       [](func::FuncOp other) { return other.isPublic(); });
    setResults(vjp, Values(vjp.front().getTerminator()->getOperands().take_back(
                        derivative.wrt.size())));
    // The host has run the function already.
    silence(module.lookupSymbol((*vjp.getOps<VjpOp>().begin()).getCallee()));
    pullback.function = vjp.getName();
    llvm::raw_string_ostream out(pullback.bytecode);
    return writeBytecodeToFile(module, out);
  };
  if (llvm::Error error = withModule(source, name, build))
    return error;
  return pullback;
}

/// Makes `function` return the sizes of its results in their place, and gives
/// a blank for each.
static std::vector<ResultSizes> returnSizes(func::FuncOp function) {
  Operation *terminator = function.front().getTerminator();
  Emitter b(terminator);
  std::vector<ResultSizes> blanks;
  Sizes all;
  for (Value result : terminator->getOperands()) {
    Sizes sizes;
    if (isa<ShapedType>(result.getType()))
      sizes = b.getSizes(result);
    unsigned sparseRank = getSparseRank(result.getType());
    if (sparseRank > 0)
      sizes.insert(
          sizes.begin() + sparseRank,
          SparseParts::of(b, getPatternSource(result)).getNumEntries(b));
    blanks.push_back({std::vector<std::string>(sparseRank),
                      std::vector<std::string>(sizes.size() - sparseRank)});
    llvm::append_range(all, sizes);
  }
  setResults(function, b.materializeIndices(all));
  return blanks;
}

/// `depth` bounds the formula, in which a value is spelt out at each use.
static std::string formatSize(Value size, int depth = 10) {
  auto query = [](StringRef what, Value of, const Twine &more = "") {
    auto argument = dyn_cast<BlockArgument>(of);
    return argument ? (what + "(" + Twine(argument.getArgNumber()) + more + ")")
                          .str()
                    : "";
  };
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return std::to_string(*constant);
  Operation *op = size.getDefiningOp();
  if (!op)
    return query("value", size);
  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
    return query("size", dim.getSource(),
                 ", " + Twine(*dim.getConstantIndex()));
  if (isa<rt::NumEntriesOp>(op)) {
    auto parts = op->getOperand(0).getDefiningOp<rt::DisassembleOp>();
    return parts ? query("entries", parts.getX()) : "";
  }
  const char *format =
      llvm::StringSwitch<const char *>(op->getName().getStringRef())
          .Case(arith::AddIOp::getOperationName(), "({0} + {1})")
          .Case(arith::SubIOp::getOperationName(), "({0} - {1})")
          .Case(arith::MulIOp::getOperationName(), "({0} * {1})")
          .Default(nullptr);
  if (!format || depth == 0)
    return "";
  std::string lhs = formatSize(op->getOperand(0), depth - 1);
  std::string rhs = formatSize(op->getOperand(1), depth - 1);
  return lhs.empty() || rhs.empty() ? ""
                                    : llvm::formatv(format, lhs, rhs).str();
}

llvm::Expected<std::vector<ResultSizes>>
inferResultSizes(StringRef source, StringRef name, StringRef function) {
  std::vector<ResultSizes> results;
  auto infer = [&](ModuleOp module) {
    for (auto other : module.getOps<func::FuncOp>())
      if (other.getName() != function)
        other.setPrivate();
    PassManager front(module.getContext()), resolve(module.getContext());
    PipelineOptions options;
    options.optimize = false;
    buildFrontPipeline(front, options);
    if (failed(front.run(module)))
      return failure();
    auto entry = module.lookupSymbol<func::FuncOp>(function);
    if (!entry)
      return LogicalResult(emitError(module.getLoc())
                           << "there is no function '" << function << "'");
    results = returnSizes(entry);
    // Decomposing an op answers questions about its sizes from its shape rule.
    resolve.addNestedPass<func::FuncOp>(createDecomposePass());
    resolve.addNestedPass<func::FuncOp>(createSimplifyPass());
    if (failed(resolve.run(module)))
      return failure();
    auto size = entry.front().getTerminator()->operand_begin();
    for (ResultSizes &result : results)
      for (std::string &formula :
           llvm::concat<std::string>(result.pattern, result.values))
        formula = formatSize(*size++);
    return success();
  };
  if (llvm::Error error = withModule(source, name, infer))
    return error;
  return results;
}

} // namespace sgrad
