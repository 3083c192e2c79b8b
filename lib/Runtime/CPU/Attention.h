//===- Attention.h - The operands of attention's passes ---------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_ATTENTION_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_ATTENTION_H

#include "CPU/CompressedRows.h"

namespace sgrad::runtime::cpu {

enum class AttentionPass {
  /// By rows: the result and its log-sum-exp.
  Forward,
  /// By rows: the query's gradient, and the statistics.
  QueryGradient,
  /// By columns: the gradients of the key and the value.
  KeyValueGradients
};

struct AttentionProblem {
  CPUDevice *device = nullptr;
  AttentionOptions options;
  /// `keyWidth` is 1 for additive scores.
  int64_t heads = 0, keyWidth = 0, valueWidth = 0;
  Buffer query, key, value, cotangent;
  Attended forward;
  AttentionGradients gradients;
  /// [rows, 3, heads]: what the pass by columns gathers of each row.
  Buffer statistics;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_ATTENTION_H
