//===- sgrad-opt.cpp - mlir-opt with SparseGrad's dialects and passes -----===//

#include "SparseGrad/InitAll.h"
#include "SparseGrad/Parser.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

static mlir::LogicalResult optimize(llvm::StringRef inputName,
                                    llvm::StringRef outputName,
                                    mlir::DialectRegistry &registry,
                                    const mlir::MlirOptMainConfig &config) {
  std::string error;
  auto input = mlir::openInputFile(inputName, &error);
  auto output = input ? mlir::openOutputFile(outputName, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << "\n";
    return mlir::failure();
  }
  input = sgrad::copySource(input->getBuffer(), input->getBufferIdentifier());
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(*input),
                             llvm::SMLoc());
  if (std::optional<llvm::SMDiagnostic> hazard =
          sgrad::findParserHazard(sources)) {
    hazard->print(nullptr, llvm::errs());
    return mlir::failure();
  }
  if (failed(
          mlir::MlirOptMain(output->os(), std::move(input), registry, config)))
    return mlir::failure();
  output->keep();
  return mlir::success();
}

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  sgrad::registerDialects(registry);
  sgrad::registerPasses();
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "SparseGrad optimiser\n", registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return failed(mlir::MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  return failed(optimize(input, output, registry, config));
}
