//===- Program.cpp - The compiled entry point -----------------------------===//

#include "Program.h"

#include "SparseGrad/Dialect/Levels.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Origin.h"
#include "SparseGrad/IO/Tool.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Parser.h"
#include "SparseGrad/Transforms/Autodiff.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Remarks.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace sgrad::run {

using runtime::fail;

static func::FuncOp findEntry(ModuleOp module, const Options &options) {
  std::string name = options.entry.empty() ? "main" : options.entry;
  SmallVector<func::FuncOp> publics;
  std::string names;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    if (function.getName() == name)
      return function;
    names += (names.empty() ? "" : ", ") + function.getName().str();
    if (function.isPublic())
      publics.push_back(function);
  }
  if (options.entry.empty() && publics.size() == 1)
    return publics.front();
  fail(options.program, " defines no function '", name, "'",
       names.empty() ? "" : "; --entry can name ", names);
}

static Program describe(func::FuncOp entry, const Options &options) {
  bool isForward = !options.tangents.empty();
  Program program;
  program.entry = entry.getName();
  program.wrt = options.wrt;
  for (auto [i, type] : llvm::enumerate(entry.getArgumentTypes())) {
    auto name = entry.getArgAttrOfType<StringAttr>(i, SgradDialect::kNameAttr);
    program.parameterNames.push_back(name ? name.str() : "");
    if ((options.checkGrad || isForward) && options.wrt.empty() &&
        isDifferentiable(type))
      program.wrt.push_back(int64_t(i));
  }
  if (options.checkGrad && program.wrt.empty())
    fail("--check-grad needs a floating-point parameter");

  for (unsigned k = 0; k < entry.getNumResults(); ++k) {
    auto name =
        entry.getResultAttrOfType<StringAttr>(k, SgradDialect::kNameAttr);
    program.outputNames.push_back(name ? name.str()
                                       : "result" + std::to_string(k));
  }
  program.numResults = entry.getNumResults();
  if (!isForward) {
    for (int64_t i : program.wrt)
      program.outputNames.push_back("grad" + std::to_string(i));
    return program;
  }

  if (options.tangents.size() != program.wrt.size())
    fail("@", program.entry, " takes ", program.wrt.size(),
         " --tangent, one for each ",
         options.wrt.empty() ? "floating-point parameter"
                             : "parameter of --wrt",
         ", but got ", options.tangents.size());
  for (auto [k, type] : llvm::enumerate(entry.getResultTypes()))
    if (isDifferentiable(type))
      program.outputNames.push_back("tangent" + std::to_string(k));
  return program;
}

/// Adds a function that is one `sgrad.jvp` of `primal`.
static FailureOr<func::FuncOp> addJvpFunction(func::FuncOp primal,
                                              ArrayRef<int64_t> wrt) {
  FunctionType type = primal.getFunctionType();
  if (failed(verifyWrt(type, wrt, [&] { return emitError(primal.getLoc()); })))
    return failure();
  SmallVector<Type> parameters(type.getInputs()), results(type.getResults());
  for (int64_t index : wrt)
    parameters.push_back(type.getInput(index));
  llvm::append_range(
      results, llvm::make_filter_range(type.getResults(), isDifferentiable));

  primal.getContext()->loadDialect<SgradDialect>();
  ImplicitLocOpBuilder b(
      withOrigin(primal.getLoc(),
                 "in the derivative of '" + primal.getName() + "',"),
      primal.getContext());
  auto jvp =
      func::FuncOp::create(primal.getLoc(), (primal.getName() + "_jvp").str(),
                           b.getFunctionType(parameters, results));
  SymbolTable(primal->getParentOp()).insert(jvp);
  b.setInsertionPointToStart(jvp.addEntryBlock());
  auto call =
      JvpOp::create(b, results, primal.getName(), jvp.getArguments(), wrt);
  func::ReturnOp::create(b, call.getResults());
  return jvp;
}

static void showRemarks(MLIRContext &context) {
  remark::RemarkCategories categories;
  categories.passed = categories.missed = ".*";
  (void)remark::enableOptimizationRemarks(
      context, nullptr, std::make_unique<remark::RemarkEmittingPolicyAll>(),
      categories, /*printAsEmitRemarks=*/true);
}

Program compileProgram(const Options &options) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(options.program);
  if (!file)
    fail(options.program,
         ": cannot read the file: ", file.getError().message());
  llvm::SourceMgr sources;

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  SourceMgrDiagnosticHandler handler(sources, &context);
  if (options.remarks)
    showRemarks(context);
  OwningOpRef<ModuleOp> module = parseProgram(
      (*file)->getBuffer(), (*file)->getBufferIdentifier(), sources, &context);
  if (!module)
    throw io::Reported();

  func::FuncOp entry = findEntry(*module, options);
  auto isRulebook = llvm::IsaPred<RulebookType>;
  if (llvm::any_of(entry.getArgumentTypes(), isRulebook) ||
      llvm::any_of(entry.getResultTypes(), isRulebook)) {
    emitError(entry.getLoc())
        << "no file holds a rulebook, so '" << entry.getName()
        << "' cannot take or give one; 'sgrad.rulebook_pairs' lists its pairs";
    throw io::Reported();
  }
  Program program = describe(entry, options);
  if (!program.wrt.empty()) {
    FailureOr<func::FuncOp> derived = options.tangents.empty()
                                          ? addVjpFunction(entry, program.wrt)
                                          : addJvpFunction(entry, program.wrt);
    if (failed(derived))
      throw io::Reported();
    entry = *derived;
  }
  for (ArrayRef<Type> types :
       {entry.getArgumentTypes(), entry.getResultTypes()})
    for (Type type : types)
      program.blocks.push_back(ArrayRef(getBlockSizes(type)).vec());
  for (auto function : module->getOps<func::FuncOp>())
    function.setPrivate();
  entry.setPublic();

  CompileOptions settings;
  settings.device = options.device.kind;
  settings.optimize = options.optimize;
  settings.checkFinite = options.checkFinite;
  settings.configurePasses = [](PassManager &passes) {
    applyDefaultTimingPassManagerCLOptions(passes);
    return applyPassManagerCLOptions(passes);
  };
  std::unique_ptr<Engine> engine = orThrow(Engine::compile(*module, settings));
  program.function = &orThrow(engine->lookup(entry.getName()));
  program.engine = std::move(engine);
  return program;
}

} // namespace sgrad::run
