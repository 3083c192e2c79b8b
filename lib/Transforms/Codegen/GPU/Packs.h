//===- Packs.h - Neighbouring points in one thread --------------*- C++ -*-===//
//
// A GPU reaches its bandwidth only if each thread moves 16 bytes at once. So a
// thread takes a *pack* of neighbouring points, which is first built as a short
// loop. Its iterations are then run side by side: what they share, such as the
// loop over a node's edges and its indices, is done once, and their adjoining
// loads and stores become vectors.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_PACKS_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_PACKS_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace sgrad {

/// Whether the index `value` is certain to be a multiple of `factor`.
bool isMultiple(mlir::Value value, int64_t factor);

/// Replaces `scope`, which is `loop` or an op around it, and gives its results.
///
/// If `isWhole` holds, `loop` has `length` iterations and starts at a multiple
/// of that, which is not negative. Only what it carries may link them. The loop
/// stays for the cases that need it, such as a misaligned argument, and gives
/// the same bits.
Values packLoop(mlir::scf::ForOp loop, mlir::Operation *scope, int64_t length,
                Expr isWhole);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_PACKS_H
