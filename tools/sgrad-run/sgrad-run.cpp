//===- sgrad-run.cpp - Compiles a function and runs it on files -----------===//

#include "Driver.h"

int main(int argc, char **argv) { return sgrad::run::main(argc, argv); }
