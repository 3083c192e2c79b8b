// The files beside this one are as users stored them with version 1 of the
// dialect. Those in v1/ hold the ops of the first release, and v1-later-ops/ has
// those added up to 0.2.0. They must open, agree and compile in every release.

// RUN: sgrad-opt %S/v1/ops.txt > %t.text
// RUN: sgrad-opt %S/v1/ops.mlirbc > %t.bytecode
// RUN: diff %t.text %t.bytecode
// RUN: sgrad-opt %S/v1/ops.mlirbc --sgrad-pipeline | FileCheck %s

// RUN: sgrad-opt %S/v1-later-ops/ops.txt > %t.text
// RUN: sgrad-opt %S/v1-later-ops/ops.mlirbc > %t.bytecode
// RUN: diff %t.text %t.bytecode

// CHECK: llvm.func @sgrad.entry.program
