//===- Attention.h - The operands of attention's passes ---------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ATTENTION_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ATTENTION_H

#include "CPU/Patterns/CompressedRows.h"
#include "Options.h"
#include "SparseGrad/Runtime/Kernels/Attention.h"

namespace sgrad::runtime::cpu {

enum class AttentionPass {
  /// By rows: the result and its log-sum-exp.
  Forward,
  /// By rows: the query's gradient, and the statistics.
  QueryGradient,
  /// By rows: the statistics alone.
  Statistics,
  /// By columns: the gradients of the key and the value.
  KeyValueGradients
};

struct AttentionProblem {
  /// From the arguments of either kernel.
  template <typename Args>
  AttentionProblem(CPUDevice &device, const Args &args)
      : device(&device), options(args), query(args.query), key(args.key),
        value(args.value),
        heads(value.getNumElements(args.pattern.getRank() - 1,
                                   value.getRank() - 1)),
        keyWidth(options.additive ? 1 : key.getSize(-1)),
        valueWidth(value.getSize(-1)) {}

  CPUDevice *device;
  AttentionOptions options;
  Buffer query, key, value, cotangent;
  int64_t heads, keyWidth, valueWidth;
  AttentionResults forward;
  AttentionBackwardResults gradients;
  /// [rows, 3, heads]: what the pass by columns gathers of each row.
  Buffer statistics;
  /// [entries, heads]. If present, the pass by columns writes it.
  Buffer scoreGradients;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ATTENTION_H
