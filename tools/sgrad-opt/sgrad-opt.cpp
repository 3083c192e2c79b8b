//===- sgrad-opt.cpp - mlir-opt with SparseGrad's dialects and passes -----===//

#include "SparseGrad/InitAll.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  sgrad::registerDialects(registry);
  sgrad::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "SparseGrad optimiser\n", registry));
}
