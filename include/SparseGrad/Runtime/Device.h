//===- Device.h - Memory and kernels of one device --------------*- C++ -*-===//
//
// Generated code has checked ranks, element types and sizes before it calls a
// kernel; a kernel checks what only it can see, such as an index's range. Any
// size may be zero. Operands are read-only, results are newly allocated unless
// said otherwise, and every method may be called from several threads at once.
//
// In shapes, B stands for any batch dimensions and H for any head dimensions,
// or none. A matrix pattern is [B, N, M], and its values are [entries, H].
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_DEVICE_H
#define SPARSEGRAD_RUNTIME_DEVICE_H

#include "SparseGrad/Runtime/Rulebook.h"

namespace sgrad::runtime {

constexpr int kMaxThreads = 1024;

struct DeviceOptions {
  DeviceKind kind = DeviceKind::CPU;
  /// 0 follows OpenMP's setting.
  int threads = 0;
  /// In bytes, over everything that the device holds; 0 is all of its memory.
  int64_t memoryLimit = 0;
  /// The `cudaStream_t` to run on, or null for one of the device's own.
  void *stream = nullptr;
};

struct MemoryUse {
  int64_t current, peak;
  /// The sum of all allocations so far.
  int64_t total;
};

enum class Activation { None, Relu, LeakyRelu };

struct SpmmOptions {
  /// Multiplies by the transpose of the sparse matrix.
  bool transposed = false;
  double alpha = 1, beta = 1;
  Activation activation = Activation::None;
  double negativeSlope = 0;
};

struct SpmmGradients {
  Buffer values, x;
};

enum class Combiner { Sum, Max, Last };

struct AttentionOptions {
  /// Additive scores are query + key, both [B, N or M, H]. Otherwise they are
  /// the dot product of query [B, N, H, K] and key [B, M, H, K].
  bool additive = false;
  /// A score s becomes leaky_relu(scale * s).
  double scale = 1, negativeSlope = 1;
  /// Drops weights after the softmax, as `keepMask` over [entries, H] would.
  double dropout = 0;
  int64_t seed = 0;
};

struct Attended {
  Buffer result;
  /// [B, N, H].
  Buffer logSumExp;
};

struct AttentionGradients {
  Buffer query, key, value;
};

/// Of a dense convolution; the lists have one entry for each of its two or
/// three spatial dimensions.
struct ConvOptions {
  Shape stride, padding, dilation;
  /// Either one group, or one for each input channel.
  bool depthwise = false;
};

class Device : public Object {
public:
  /// Fails, and never falls back, if there is no such device. Buffers and
  /// patterns may outlive their device, and go to any other of the same kind.
  static Ref<Device> open(const DeviceOptions &options = {});

  const DeviceOptions &getOptions() const { return options; }

  //===-- Memory ----------------------------------------------------------===//

  /// Uninitialised.
  virtual Buffer allocate(SgradElement element, const Shape &shape) = 0;
  virtual MemoryUse getMemoryUse() const = 0;
  /// The source may be reused as soon as this returns.
  virtual void copyFromHost(void *to, const void *from, int64_t bytes) = 0;
  /// Waits for earlier work.
  virtual void copyToHost(void *to, const void *from, int64_t bytes) = 0;
  virtual void copy(void *to, const void *from, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Runs `tasks` tasks of a generated kernel, which take about `work` scalar
  /// operations in all.
  virtual void launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
                      const int64_t *slots, int64_t numSlots) = 0;

  //===-- Patterns --------------------------------------------------------===//

  /// From i32 or i64 `coordinates` [levels, n], in any order, with duplicates.
  /// Costs nothing per empty row; the product of `shape` may pass 64 bits.
  virtual Coalesced fromCoordinates(const Buffer &coordinates,
                                    const Shape &shape) = 0;
  /// From i32 or i64 `offsets` [B * N + 1] and `columns` [n], in any order
  /// within a row, with duplicates.
  virtual Coalesced fromOffsets(const Buffer &offsets, const Buffer &columns,
                                const Shape &shape) = 0;
  /// The true elements of a dense i1 tensor.
  virtual PatternRef fromMask(const Buffer &mask) = 0;
  /// i64 [entries], memoised.
  virtual Buffer getCoordinates(const Pattern &pattern, int level) = 0;
  /// Level i of the result is level `order[i]` of `pattern`. Memoised.
  virtual Selection permute(const Pattern &pattern, const Shape &order) = 0;
  /// The entries whose i1 in `keep` is true.
  virtual Selection filter(const Pattern &pattern, const Buffer &keep) = 0;
  /// Slice i of the result's first level is slice `rows[i]` of the pattern's.
  /// `rows` is i32 or i64, in range, and may repeat.
  virtual Selection selectRows(const Pattern &pattern, const Buffer &rows) = 0;
  /// These two return an operand itself where the result equals it.
  virtual PatternRef unite(const Pattern &lhs, const Pattern &rhs) = 0;
  virtual PatternRef intersect(const Pattern &lhs, const Pattern &rhs) = 0;
  /// The structural product of [B, N, K] and [B, K, M].
  virtual PatternRef multiply(const Pattern &lhs, const Pattern &rhs) = 0;
  /// Reads `values` [entries of `from`, ...] at the entries of `to`, with zeros
  /// where `from` has none. Returns `values` itself if the two are one object.
  virtual Buffer align(const Buffer &values, const Pattern &from,
                       const Pattern &to) = 0;
  /// Whether two patterns hold the same coordinates in the same shape.
  virtual bool areEqual(const Pattern &lhs, const Pattern &rhs) = 0;

  //===-- Products --------------------------------------------------------===//

  /// activation(alpha * A * x + beta * addend): x is [B, M, H, F] and the
  /// result [B, N, H, F]. `addend` is absent, [F], or shaped like the result.
  virtual Buffer spmm(const Pattern &pattern, const Buffer &values,
                      const Buffer &x, const Buffer &addend,
                      const SpmmOptions &options) = 0;
  /// Both gradients of alpha * A * x.
  virtual SpmmGradients spmmBackward(const Pattern &pattern,
                                     const Buffer &values, const Buffer &x,
                                     const Buffer &cotangent, double alpha) = 0;
  /// [entries, H]: alpha * dot(x[row], y[column]), for x [B, N, H, K] and
  /// y [B, M, H, K].
  virtual Buffer sddmm(const Pattern &pattern, const Buffer &x, const Buffer &y,
                       double alpha) = 0;
  /// i64, shaped like `spmm`'s result: the entry of each row whose term is the
  /// largest or the smallest, or -1 in an empty row. The first NaN wins, or
  /// else the first of a tie. Absent `values` are ones.
  virtual Buffer spmmArgBest(const Pattern &pattern, const Buffer &values,
                             const Buffer &x, bool largest) = 0;
  /// The product of two sparse matrices without heads, at the entries of any
  /// pattern `mask`.
  virtual Buffer spgemm(const Pattern &lhs, const Buffer &lhsValues,
                        const Pattern &rhs, const Buffer &rhsValues,
                        const Pattern &mask) = 0;
  /// [B, N, K] times [B, K, M]; a flag swaps an operand's last two dimensions.
  virtual Buffer gemm(const Buffer &lhs, const Buffer &rhs, bool transposeLhs,
                      bool transposeRhs) = 0;

  //===-- Attention -------------------------------------------------------===//

  /// softmax(scores at the pattern's entries, by row) * value [B, M, H, F],
  /// with nothing stored per entry. A row that is empty or only -inf gives 0.
  virtual Attended attention(const Pattern &pattern, const Buffer &query,
                             const Buffer &key, const Buffer &value,
                             const AttentionOptions &options) = 0;
  virtual AttentionGradients
  attentionBackward(const Pattern &pattern, const Buffer &query,
                    const Buffer &key, const Buffer &value,
                    const Attended &forward, const Buffer &cotangent,
                    const AttentionOptions &options) = 0;

  //===-- Sparse convolution ----------------------------------------------===//

  /// The search is memoised on `sites`.
  virtual Ref<const Rulebook> getRulebook(const Pattern &sites,
                                          const Window &window) = 0;
  /// i64 [3, pairs] of (tap, input row, output row), in lexicographic order.
  virtual Buffer getPairs(const Rulebook &rulebook) = 0;
  /// Takes x [input sites, C] to [output sites, O], or the other way if
  /// `reversed`. `kernel` is [kD, kH, kW, C / groups, O], or with `adjoint`
  /// that of the convolution from O to C, [kD, kH, kW, O / groups, C].
  virtual Buffer sparseConv(const Rulebook &rulebook, const Buffer &x,
                            const Buffer &kernel, int64_t groups, bool reversed,
                            bool adjoint) = 0;
  /// The gradient of `sparseConv`'s kernel, [kD, kH, kW, C / groups, O].
  virtual Buffer sparseConvKernelGrad(const Rulebook &rulebook, const Buffer &x,
                                      const Buffer &cotangent, int64_t groups,
                                      bool reversed) = 0;

  //===-- Dense convolution -----------------------------------------------===//

  /// x is [N, C, spatial] and `weight` [O, C, window], or [C * multiplier, 1,
  /// window] if depthwise.
  virtual Buffer conv(const Buffer &x, const Buffer &weight,
                      const ConvOptions &options) = 0;
  /// `shape` is x's. Positions that no window reaches get zeros, and windows of
  /// the cotangent may reach past x's padded end.
  virtual Buffer convInputGrad(const Buffer &cotangent, const Buffer &weight,
                               const Shape &shape,
                               const ConvOptions &options) = 0;
  /// `shape` is the weight's. The cotangent may have fewer positions than x
  /// has windows; it then belongs to the first ones.
  virtual Buffer convWeightGrad(const Buffer &x, const Buffer &cotangent,
                                const Shape &shape,
                                const ConvOptions &options) = 0;

  //===-- Indexing and random draws ---------------------------------------===//

  /// Combines slice i of `updates` along `axis` into slice `indices[i]` of a
  /// result that has `size` slices and starts as zeros, or as -inf for `Max`.
  /// Indices are i32 or i64 and below `size`; negative ones are skipped. Long
  /// f32 sums do not drift, and `Max` propagates NaN. `Sum` takes integers too.
  /// `Last` keeps the last of a repeated index.
  virtual Buffer scatter(const Buffer &indices, const Buffer &updates, int axis,
                         int64_t size, Combiner combiner) = 0;
  /// The position of the first element that is NaN, or outside [low, high] and
  /// unequal to `exempt`; or -1. Compares as f64.
  virtual int64_t findOutside(const Buffer &buffer, double low, double high,
                              double exempt) = 0;
  /// See Philox.h for these two.
  virtual Buffer uniform(int64_t seed, SgradElement element,
                         const Shape &shape) = 0;
  virtual Buffer keepMask(int64_t seed, double dropProbability,
                          const Shape &shape) = 0;

protected:
  explicit Device(const DeviceOptions &options) : options(options) {}

private:
  DeviceOptions options;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_DEVICE_H
