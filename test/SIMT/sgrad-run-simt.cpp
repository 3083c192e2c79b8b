//===- sgrad-run-simt.cpp - sgrad-run with the harness as its GPU ---------===//

#include "Driver.h"

#include "llvm/Support/InitLLVM.h"

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  return sgrad::run::runCommandLine(argc, argv);
}
