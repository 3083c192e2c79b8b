// The files in v1/ are as users stored them with version 1 of the dialect, and
// hold every public op. They must open, agree and compile in every release.

// RUN: sgrad-opt %S/v1/ops.txt > %t.text
// RUN: sgrad-opt %S/v1/ops.mlirbc > %t.bytecode
// RUN: diff %t.text %t.bytecode
// RUN: sgrad-opt %S/v1/ops.mlirbc --sgrad-pipeline | FileCheck %s

// CHECK: llvm.func @sgrad.entry.program
