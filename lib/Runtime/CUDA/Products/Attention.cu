//===- Attention.cu - Fused attention over a pattern ----------------------===//
//
// Each lane scores one entry of a chunk, and the group keeps a running maximum
// and sum (an online softmax). The backward pass recomputes each weight from
// the row's log-sum-exp: once by rows for the query's gradient, and once by
// columns for the key's and the value's. Nothing is stored per entry.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "Options.h"
#include "RowWalk.cuh"

#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Seeds.h"

namespace sgrad::runtime::cuda {
namespace {

constexpr double kNoScore = -HUGE_VAL;

__device__ float multiplyUnfused(float lhs, float rhs) {
  return __fmul_rn(lhs, rhs);
}
__device__ double multiplyUnfused(double lhs, double rhs) {
  return __dmul_rn(lhs, rhs);
}

/// In each lane, the dot product of the task's row of `resident` and its
/// entry's row of `gathered`.
template <int N, typename T>
__device__ __forceinline__ Accumulator<T>
dotEach(const Group &group, const T *resident, const T *gathered, int64_t width,
        Entry entry, int count) {
  using A = Accumulator<T>;
  A result = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    A parts[kBatch] = {};
#pragma unroll 1
    for (int64_t strip = 0; strip * group.lanes * N < width; ++strip) {
      int64_t offset = group.getOffset<N>(strip);
      Vector<A, N> own =
          group.getStrip<N>(resident, width, offset).load(group.task.row);
      Vector<A, N> rows[kBatch];
      group.gather(rows, group.getStrip<N>(gathered, width, offset), entry,
                   first);
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        parts[i] += own.dot(rows[i]);
    }
    group.sumEach(parts, first, result);
  }
  return result;
}

template <typename T, int N>
__device__ __forceinline__ void
addRows(const Group &group, Vector<Accumulator<T>, N> &sum,
        const Strip<T, N> &from, Accumulator<T> weight, Entry entry,
        int count) {
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    Vector<Accumulator<T>, N> rows[kBatch];
    group.gather(rows, from, entry, first);
    group.addWeighted(sum, rows, weight, first);
  }
}

template <typename T>
struct Inputs {
  using A = Accumulator<T>;

  Inputs(const Buffer &query, const Buffer &key, const Buffer &value,
         const AttentionOptions &options)
      : query(query.getData<T>()), key(key.getData<T>()),
        value(value.getData<T>()),
        keyWidth(options.additive ? 1 : key.getSize(-1)),
        valueWidth(value.getSize(-1)), seed(GpuSeed::find(options.seed)),
        scale(A(options.scale)), slope(A(options.negativeSlope)),
        keptScale(A(1 / (1 - options.dropout))),
        threshold(philox::getKeepThreshold(options.dropout)),
        additive(options.additive) {}

  /// The score before its activation. `resident` is the query or the key, as
  /// the walk is by rows or by columns.
  template <int N>
  __device__ __forceinline__ A getLogit(const Group &group, const T *resident,
                                        const T *gathered, Entry entry,
                                        int count) const {
    if (!additive)
      return scale *
             dotEach<N>(group, resident, gathered, keyWidth, entry, count);
    if (!entry.exists())
      return 0;
    return scale * (A(resident[group.locate(group.task.row)]) +
                    gathered[group.locate(entry.column)]);
  }

  __device__ A getSlope(A logit) const { return logit > 0 ? 1 : slope; }
  /// Every pass must round a score alike, so this must not fuse with its user.
  __device__ A getScore(A logit) const {
    return multiplyUnfused(logit, getSlope(logit));
  }

  /// What dropout multiplies the weight at `position` of [entries, H] by.
  __device__ A getDropoutScale(int64_t position) const {
    if (threshold == 0)
      return keptScale;
    philox::Block block = philox::generate(seed.get(), position >> 2);
    uint32_t low = position & 1 ? block.words[1] : block.words[0];
    uint32_t high = position & 1 ? block.words[3] : block.words[2];
    return (position & 2 ? high : low) >> 8 >= threshold ? keptScale : 0;
  }

  /// The width that gathers of queries or keys have.
  int64_t getGatheredKeyWidth() const { return additive ? 0 : keyWidth; }
  bool hasFullVectors() const {
    return cuda::hasFullVectors(valueWidth, value) &&
           (additive || cuda::hasFullVectors(keyWidth, query, key));
  }

  const T *query, *key, *value;
  int64_t keyWidth, valueWidth;
  GpuSeed seed;
  A scale, slope, keptScale;
  uint32_t threshold;
  bool additive;
};

/// exp(score - peak) is the unnormalised weight, and `total` their sum.
template <typename T>
struct Softmax {
  /// What to subtract from scores: a row of only -inf must not give NaN.
  __device__ T getShift() const { return peak == T(kNoScore) ? 0 : peak; }
  __device__ T getLogSumExp() const { return getShift() + log(total); }
  __device__ T normalize(T sum) const { return total == 0 ? 0 : sum / total; }

  T peak, total;
};

template <typename T, int N>
__global__ void __launch_bounds__(kBlockSize, sizeof(T) == 4 ? 3 : 2)
    forwardKernel(Walk walk, Inputs<T> inputs, RowOutput<T> result,
                  T *logSumExp, Softmax<Accumulator<T>> *pieces) {
  using A = Accumulator<T>;
  Group group(walk);
  int64_t offset = group.getOffset<N>(group.strip);
  Strip<T, N> value =
      group.getStrip<N>(inputs.value, inputs.valueWidth, offset);
  Softmax<A> softmax{A(kNoScore), 0};
  Vector<A, N> sum = {};
  group.forEachChunk([&](Entry entry, int count) {
    A logit = inputs.template getLogit<N>(group, inputs.query, inputs.key,
                                          entry, count);
    A score = entry.exists() ? inputs.getScore(logit) : A(kNoScore);
    A oldPeak = softmax.peak;
    softmax.peak = fmax(oldPeak, group.max(score));
    A decay = exp(oldPeak - softmax.getShift());
    A weight = exp(score - softmax.getShift());
    softmax.total = softmax.total * decay + weight;
    sum.scale(decay);
    if (entry.exists())
      weight *= inputs.getDropoutScale(group.locate(entry.source));
    addRows(group, sum, value, weight, entry, count);
  });
  softmax.total = group.sum(softmax.total);

  if (!group.hasTask())
    return;
  if (group.task.slot < 0) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      sum.at[i] = softmax.normalize(sum.at[i]);
  }
  if (value.inside)
    result.store(group, offset, sum);
  if (offset != 0)
    return;
  if (group.task.slot < 0)
    logSumExp[group.locate(group.task.row)] = softmax.getLogSumExp();
  else
    pieces[group.locate(group.task.slot)] = softmax;
}

template <typename T>
void mergeHubs(Stream &stream, const RowPlan &plan, int64_t heads,
               RowOutput<T> result, T *logSumExp,
               const Softmax<Accumulator<T>> *pieces) {
  using A = Accumulator<T>;
  const auto *hubs = plan.hubs.getData<Hub>();
  // Values without width still have a log-sum-exp.
  int64_t width = result.width, threads = greatest<int64_t>(width, 1);
  forEach(stream, plan.numHubs * heads * threads, [=] __device__(int64_t i) {
    Hub hub = hubs[i / threads / heads];
    int64_t head = i / threads % heads, column = i % threads;
    Softmax<A> whole{A(kNoScore), 0};
    for (int64_t slot = hub.firstSlot; slot < hub.endSlot; ++slot)
      whole.peak = fmax(whole.peak, pieces[slot * heads + head].peak);
    double total = 0, sum = 0;
    for (int64_t slot = hub.firstSlot; slot < hub.endSlot; ++slot) {
      int64_t piece = slot * heads + head;
      A decay = exp(pieces[piece].peak - whole.getShift());
      total += decay * pieces[piece].total;
      if (column < width)
        sum += decay * result.partials[piece * width + column];
    }
    whole.total = A(total);
    int64_t row = hub.row * heads + head;
    if (column < width)
      result.rows.store(row * width + column, whole.normalize(A(sum)));
    if (column == 0)
      logSumExp[row] = whole.getLogSumExp();
  });
}

template <typename T>
void attend(Stream &stream, const RowPlan &plan, int64_t heads,
            const Inputs<T> &inputs, const AttentionResults &attended) {
  RowResult<T> result(stream, plan, attended.result, heads, inputs.valueWidth);
  using A = Accumulator<T>;
  Buffer pieceStorage = stream.allocate<A>({plan.numSlots, heads, 2});
  auto *pieces = pieceStorage.getData<Softmax<A>>();
  T *logSumExp = attended.logSumExp.getData<T>();
  bool full = inputs.hasFullVectors();
  int n = full ? kFullVector<T> : 1;
  Walk walk(plan, heads,
            greatest(inputs.valueWidth, inputs.getGatheredKeyWidth()) / n);
  launch(stream, walk.countBlocks(inputs.valueWidth / n),
         full ? forwardKernel<T, kFullVector<T>> : forwardKernel<T, 1>, walk,
         inputs, result.output, logSumExp, pieces);
  mergeHubs<T>(stream, plan, heads, result.output, logSumExp, pieces);
}

/// What the walk by columns gathers about a row and head.
template <typename T>
struct alignas(16) RowSummary {
  T logSumExp, delta, inverseTotal, unused;
};

template <typename T>
struct Saved {
  const T *result, *logSumExp, *cotangent;
  /// The walk by rows writes these two: dot(result, cotangent), and the sum of
  /// the weights. That is 1 unless a large score has rounded the log-sum-exp.
  Accumulator<T> *deltas;
  RowOutput<Accumulator<T>> totals;
  const RowSummary<Accumulator<T>> *summaries;
};

template <typename T>
__device__ T invert(T total) {
  return total == 0 ? 0 : 1 / total;
}

template <int N, typename T>
__device__ __forceinline__ Accumulator<T>
computeDelta(const Group &group, const Saved<T> &saved, int64_t width) {
  Accumulator<T> delta = 0;
  int32_t row = group.task.row;
  for (int64_t offset = group.getOffset<N>(0); offset < width;
       offset += group.lanes * N)
    delta +=
        group.getStrip<N>(saved.result, width, offset)
            .load(row)
            .dot(group.getStrip<N>(saved.cotangent, width, offset).load(row));
  return group.sum(delta);
}

/// `scored` is the gradient of the query, or of the key if `kByColumns`.
template <typename T, int N, bool kByColumns>
__global__ void __launch_bounds__(kBlockSize, sizeof(T) == 4 ? 3 : 2)
    backwardKernel(Walk walk, Inputs<T> inputs, Saved<T> saved,
                   RowOutput<T> scored, RowOutput<T> valueGradient) {
  using A = Accumulator<T>;
  Group group(walk);
  int64_t offset = group.getOffset<N>(group.strip);
  const T *resident = kByColumns ? inputs.key : inputs.query;
  const T *gathered = kByColumns ? inputs.query : inputs.key;
  RowSummary<A> row = {0, 0, 1, 0};
  if constexpr (!kByColumns) {
    row.delta = computeDelta<N>(group, saved, inputs.valueWidth);
    if (group.hasTask())
      row.logSumExp = saved.logSumExp[group.locate(group.task.row)];
  }

  A total = 0;
  Vector<A, N> scoredSum = {}, valueSum = {};
  group.forEachChunk([&](Entry entry, int count) {
    A logit =
        inputs.template getLogit<N>(group, resident, gathered, entry, count);
    A weightGradient =
        dotEach<N>(group, kByColumns ? inputs.value : saved.cotangent,
                   kByColumns ? saved.cotangent : inputs.value,
                   inputs.valueWidth, entry, count);
    A keptWeight = 0, logitGradient = 0;
    if (entry.exists()) {
      if constexpr (kByColumns)
        row = saved.summaries[group.locate(entry.column)];
      A slope = inputs.getSlope(logit), weight = 0;
      if (row.logSumExp != A(kNoScore))
        weight = exp(inputs.getScore(logit) - row.logSumExp) * row.inverseTotal;
      total += weight;
      keptWeight = weight * inputs.getDropoutScale(group.locate(entry.source));
      logitGradient = (keptWeight * weightGradient - weight * row.delta) *
                      slope * inputs.scale;
    }
    if (inputs.additive)
      scoredSum.at[0] += logitGradient;
    else
      addRows(group, scoredSum,
              group.getStrip<N>(gathered, inputs.keyWidth, offset),
              logitGradient, entry, count);
    if constexpr (kByColumns)
      addRows(group, valueSum,
              group.getStrip<N>(saved.cotangent, inputs.valueWidth, offset),
              keptWeight, entry, count);
  });

  if (inputs.additive)
    scoredSum.at[0] = group.sum(scoredSum.at[0]);
  if constexpr (!kByColumns) {
    total = group.sum(total);
    if (group.task.slot < 0)
      scoredSum.scale(invert(total));
  }
  if (!group.hasTask())
    return;
  if (!kByColumns && offset == 0) {
    saved.totals.store(group, 0, Vector<A, 1>{{total}});
    // The pieces of a hub all store the same value.
    saved.deltas[group.locate(group.task.row)] = row.delta;
  }
  if (inputs.additive && offset == 0)
    scored.store(group, 0, Vector<A, 1>{{scoredSum.at[0]}});
  if (!inputs.additive && offset < inputs.keyWidth)
    scored.store(group, offset, scoredSum);
  if (kByColumns && offset < inputs.valueWidth)
    valueGradient.store(group, offset, valueSum);
}

template <bool kByColumns, typename T>
void walkBackward(Stream &stream, const RowPlan &plan, int64_t heads,
                  const Inputs<T> &inputs, const Saved<T> &saved,
                  RowOutput<T> scored, RowOutput<T> valueGradient) {
  bool full = inputs.hasFullVectors() &&
              hasFullVectors(inputs.valueWidth, saved.result, saved.cotangent);
  int n = full ? kFullVector<T> : 1;
  int64_t keyWidth = inputs.getGatheredKeyWidth();
  Walk walk(plan, heads, greatest(keyWidth, inputs.valueWidth) / n);
  launch(stream, walk.countBlocks(greatest(keyWidth, valueGradient.width) / n),
         full ? backwardKernel<T, kFullVector<T>, kByColumns>
              : backwardKernel<T, 1, kByColumns>,
         walk, inputs, saved, scored, valueGradient);
}

template <typename T>
void differentiate(Stream &stream, const Pattern &pattern, int64_t heads,
                   const Inputs<T> &inputs, const AttentionResults &forward,
                   const Buffer &cotangent,
                   const AttentionBackwardResults &gradients) {
  const RowPlan &rows = getRowPlan(stream, pattern, /*transposed=*/false);
  const RowPlan &columns = getRowPlan(stream, pattern, /*transposed=*/true);
  int64_t count = forward.logSumExp.getNumElements();
  using A = Accumulator<T>;
  Array<A> deltas = stream.allocate<A>({count});
  Array<A> totalStorage = stream.allocate<A>({count});
  Array<A> summaryStorage = stream.allocate<A>({count, 4});
  auto *summaries = reinterpret_cast<RowSummary<A> *>(summaryStorage.get());
  RowResult<A> totals(stream, rows, totalStorage, heads, 1);
  Saved<T> saved{forward.result.getData<T>(),
                 forward.logSumExp.getData<T>(),
                 cotangent.getData<T>(),
                 deltas.get(),
                 totals.output,
                 summaries};

  int64_t keyWidth = inputs.keyWidth;
  RowResult<T> query(stream, rows, gradients.queryGradient, heads, keyWidth);
  walkBackward<false>(stream, rows, heads, inputs, saved, query.output, {});
  sumHubs(stream, rows, totals, KeepSum());
  sumHubs(stream, rows, query, [=] __device__(A sum, int64_t position) {
    return sum * invert(saved.totals.rows.load(position / keyWidth));
  });
  forEach(stream, count, [=] __device__(int64_t i) {
    summaries[i] = {saved.logSumExp[i], saved.deltas[i],
                    invert(saved.totals.rows.load(i)), 0};
  });

  RowResult<T> key(stream, columns, gradients.keyGradient, heads, keyWidth);
  RowResult<T> value(stream, columns, gradients.valueGradient, heads,
                     inputs.valueWidth);
  walkBackward<true>(stream, columns, heads, inputs, saved, key.output,
                     value.output);
  sumHubs(stream, columns, key, KeepSum());
  sumHubs(stream, columns, value, KeepSum());
}

/// Also checks the size of each row that is gathered.
int64_t countHeads(const Pattern &pattern, const Buffer &key,
                   const Buffer &value, const AttentionOptions &options) {
  int64_t heads = RowShape(pattern, value).heads;
  return options.additive ? heads : RowShape(pattern, key).heads;
}

} // namespace

static AttentionResults attention(CudaDevice &device,
                                  const AttentionArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &value = args.value;
  AttentionOptions options(args);
  SgradElement element = value.getElement();
  Shape shape = getProductShape(args.pattern, value);
  int64_t heads = countHeads(args.pattern, args.key, value, options);
  AttentionResults attended{
      stream.allocate(element, shape),
      stream.allocate(element, Shape(shape.begin(), shape.end() - 1))};
  dispatchFloat(element, [&](auto zero) {
    attend(stream, getRowPlan(stream, args.pattern, /*transposed=*/false),
           heads, Inputs<decltype(zero)>(args.query, args.key, value, options),
           attended);
  });
  return attended;
}

static AttentionBackwardResults
attentionBackward(CudaDevice &device, const AttentionBackwardArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &value = args.value;
  AttentionOptions options(args);
  SgradElement element = value.getElement();
  AttentionBackwardResults gradients{
      stream.allocate(element, args.query.getShape()),
      stream.allocate(element, args.key.getShape()),
      stream.allocate(element, value.getShape())};
  int64_t heads = countHeads(args.pattern, args.key, value, options);
  dispatchFloat(element, [&](auto zero) {
    differentiate(stream, args.pattern, heads,
                  Inputs<decltype(zero)>(args.query, args.key, value, options),
                  {args.result, args.logSumExp}, args.cotangent, gradients);
  });
  return gradients;
}

static const RegisterKernels<attention, attentionBackward> registration;

} // namespace sgrad::runtime::cuda
