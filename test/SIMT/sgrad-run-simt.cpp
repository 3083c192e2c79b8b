//===- sgrad-run-simt.cpp - sgrad-run with the harness as its GPU ---------===//

#include "Driver.h"
#include "GeneratedKernels.h"

int main(int argc, char **argv) {
  simtRunGeneratedKernelsOnHost();
  return sgrad::run::main(argc, argv);
}
