//===- sgrad-run-simt.cpp - sgrad-run with the harness as its GPU ---------===//

#include "Driver.h"
#include "GeneratedKernels.h"

#include "llvm/Support/InitLLVM.h"

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  simtRunGeneratedKernelsOnHost();
  return sgrad::run::runCommandLine(argc, argv);
}
