//===- sgrad-run.cpp - Compiles a function and runs it on files -----------===//

#include "Driver.h"

#include "llvm/Support/InitLLVM.h"

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  return sgrad::run::runCommandLine(argc, argv);
}
