//===- Program.cpp - The compiled entry point -----------------------------===//

#include "Program.h"

#include "SparseGrad/Dialect/Dialect.h"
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

  Program program;
  program.entry = entry.getName();
  program.wrt = options.wrt;
  for (auto [i, type] : llvm::enumerate(entry.getArgumentTypes())) {
    auto name = entry.getArgAttrOfType<StringAttr>(i, SgradDialect::kNameAttr);
    program.parameterNames.push_back(name ? name.str() : "");
    if (options.checkGrad && options.wrt.empty() &&
        isa<FloatType>(getElementTypeOrSelf(type)))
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
  for (int64_t i : program.wrt)
    program.outputNames.push_back("grad" + std::to_string(i));
  return program;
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
  Program program = describe(entry, options);
  if (!program.wrt.empty()) {
    FailureOr<func::FuncOp> vjp = addVjpFunction(entry, program.wrt);
    if (failed(vjp))
      throw io::Reported();
    entry = *vjp;
  }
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
