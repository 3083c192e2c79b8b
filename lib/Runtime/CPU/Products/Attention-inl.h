//===- Attention-inl.h - Attention's three passes ---------------*- C++ -*-===//
//
// With p = softmax(s), w = dropout(p) and result = sum of w * value,
//
//   ds = p * (dropout(dot(cotangent, value)) - dot(cotangent, result))
//
// Both backward passes compute p again from the log-sum-exp. Beside a huge
// score that has lost the logarithm to rounding, so they renormalise p.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_ATTENTION_INL_H
#undef SPARSEGRAD_CPU_ATTENTION_INL_H
#else
#define SPARSEGRAD_CPU_ATTENTION_INL_H
#endif

#include "Attention.h"
#include "CPU/Indexing/Random.h"
#include "EntryWindow-inl.h"
#include "SparseGrad/Runtime/Philox.h"

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numeric>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

constexpr struct {
  template <typename V>
  HWY_INLINE V operator()(V, V found) const {
    return found;
  }
} kReplace;

/// One pass over a range of rows, or of columns.
template <typename T>
class AttentionWalk {
  using A = Accumulator<T>;

public:
  AttentionWalk(const AttentionProblem &problem, const CompressedRows &matrix,
                int64_t begin, int64_t end)
      : problem(problem), options(problem.options), matrix(matrix),
        heads(problem.heads), begin(begin), end(end),
        window(matrix, heads, begin, end) {
    // Elementwise steps round their length up to whole vectors.
    int64_t size = divideCeil(window.capacity * heads, 64) * 64 + 16;
    A **arrays[] = {&weights, &slopes, &terms, &keeps, &maxima, &sums};
    int64_t row =
        heads * std::max({problem.keyWidth, problem.valueWidth, int64_t(1)});
    scratch = problem.device->allocateArray<A>(std::size(arrays) * size + row);
    std::fill(scratch.begin(), scratch.end(), A(0));
    spare = scratch.data();
    for (A **array : arrays)
      *array = std::exchange(spare, spare + size);
    if (options.dropout > 0) {
      blocks = problem.device->allocateArray<uint64_t>(
          window.capacity * getBlocksPerEntry() + 1);
      words = problem.device->allocateArray<uint32_t>(4 * blocks.size());
    }
  }

  /// An online softmax: a continued row rescales what it has so far.
  void runForward() {
    T *result = get(problem.forward.result);
    while (window.advance()) {
      score(get(problem.query), get(problem.key));
      std::copy_n(maxima, heads, spare);
      // Starting at a finite maximum turns a row of only -inf into zeros.
      window.reduce(maxima, heads, weights, std::numeric_limits<T>::lowest(),
                    kMax);
      lookUpPieces(weights, maxima, kSub);
      exponentiate(get(problem.value));
      for (int64_t h = 0; window.continued && h < heads; ++h)
        spare[h] = sums[h] *= std::exp(spare[h] - maxima[h]);
      window.reduce(sums, heads, weights, 0, kAdd);

      int64_t count = window.numPieces * heads;
      forEachVector(count, [&](int64_t i) SGRAD_INLINE_LAMBDA {
        V sum = load(sums + i);
        auto isEmpty = hn::Eq(sum, hn::Zero(d));
        sum = hn::IfThenElse(isEmpty, hn::Set(d, 1), sum);
        store(hn::Div(hn::Set(d, 1), sum), terms + i);
        V logSum = hn::Add(load(maxima + i), keepNaN(sum, hn::Log(d, sum)));
        store(hn::IfThenElse(isEmpty, hn::Neg(hn::Inf(d)), logSum), slopes + i);
      });
      std::copy_n(slopes, count,
                  get(problem.forward.logSumExp) + window.firstRow * heads);
      int64_t width = problem.valueWidth;
      for (int64_t h = 0; window.continued && h < heads; ++h)
        scale(result + (window.firstRow * heads + h) * width, width,
              spare[h] * terms[h]);
      lookUpPieces(weights, terms, kMul);
      drawDropout();
      applyDropout(weights);
      window.accumulate(result, weights, get(problem.value), width, spare);
    }
  }

  void runQueryGradient() {
    const T *cotangent = get(problem.cotangent);
    A *statistics = getStatistics();
    int64_t width = problem.valueWidth, stride = kNumStatistics * heads;
    while (window.advance()) {
      A *own = statistics + window.firstRow * stride;
      for (int64_t piece = window.continued; piece < window.numPieces; ++piece)
        startStatistics(own + piece * stride, window.firstRow + piece);
      score(get(problem.query), get(problem.key));
      recomputeWeights(window.rows, get(problem.value));
      window.reduce(own + kNormalizer * heads, stride, weights, 0, kAdd);
      multiply(slopes, weights);
      drawDropout();
      window.dot(terms, cotangent, get(problem.value), width);
      differentiateScores(window.rows);
      sumScoreGradients(get(problem.gradients.queryGradient), get(problem.key));
    }
    for (int64_t row = begin; row < end; ++row) {
      A *normalizers = statistics + row * stride + kNormalizer * heads;
      for (int64_t h = 0; h < heads; ++h)
        normalizers[h] = invert(normalizers[h]);
      T *gradient =
          get(problem.gradients.queryGradient) + row * heads * problem.keyWidth;
      for (int64_t h = 0; h < heads; ++h)
        scale(gradient + h * problem.keyWidth, problem.keyWidth,
              normalizers[h]);
    }
  }

  /// Renormalises only the rows whose log-sum-exp is too large to be accurate.
  void runStatistics() {
    constexpr A kMaxAccurate = 16;
    A *statistics = getStatistics();
    const int64_t stride = kNumStatistics * heads;
    auto isAccurate = [&](int64_t row, int64_t h) {
      return matrix.offsets[row] == matrix.offsets[row + 1] ||
             std::abs(statistics[row * stride + kLogSumExp * heads + h]) <=
                 kMaxAccurate;
    };
    bool allAccurate = true;
    for (int64_t row = begin; row < end; ++row) {
      startStatistics(statistics + row * stride, row);
      for (int64_t h = 0; h < heads; ++h)
        allAccurate &= isAccurate(row, h);
    }
    A *normalizers = statistics + kNormalizer * heads;
    while (!allAccurate && window.advance()) {
      score(get(problem.query), get(problem.key));
      recomputeWeights(window.rows, nullptr);
      window.reduce(normalizers + window.firstRow * stride, stride, weights, 0,
                    kAdd);
    }
    for (int64_t row = begin; row < end; ++row)
      for (int64_t h = 0; h < heads; ++h) {
        A &normalizer = normalizers[row * stride + h];
        normalizer = isAccurate(row, h) ? 1 : invert(normalizer);
      }
  }

  /// The window's rows are the pattern's columns.
  void runKeyValueGradients() {
    const T *cotangent = get(problem.cotangent);
    while (window.advance()) {
      score(get(problem.key), get(problem.query));
      recomputeWeights(window.columns, cotangent);
      lookUpStatistic(weights, kNormalizer, window.columns, kMul);
      multiply(slopes, weights);
      drawDropout();
      applyDropout(weights);
      window.accumulate(get(problem.gradients.valueGradient), weights,
                        cotangent, problem.valueWidth, spare, terms,
                        get(problem.value));
      differentiateScores(window.columns);
      sumScoreGradients(get(problem.gradients.keyGradient), get(problem.query));
      if (T *stored = get(problem.scoreGradients))
        window.scatter(stored, terms);
    }
  }

private:
  using D = hn::ScalableTag<A>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  enum Statistic { kLogSumExp, kMeanTerm, kNormalizer, kNumStatistics };

  static T *get(const Buffer &buffer) { return buffer.getData<T>(); }
  A *getStatistics() const { return problem.statistics.getData<A>(); }
  template <typename Element>
  static HWY_INLINE V load(const Element *from) {
    return loadWidened(d, from);
  }
  static HWY_INLINE void store(V v, A *to) { hn::StoreU(v, d, to); }
  /// Highway's Exp and Log lose a NaN.
  static HWY_INLINE V keepNaN(V argument, V result) {
    return hn::IfThenElse(hn::IsNaN(argument), argument, result);
  }
  static A invert(A sum) { return A(1) / (sum == 0 ? A(1) : sum); }
  static HWY_INLINE void scale(T *data, int64_t count, A factor) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      data[i] *= factor;
  }

  template <typename Fn>
  static HWY_INLINE void forEachVector(int64_t count, const Fn &fn) {
    for (int64_t i = 0; i < count; i += kLanes<D>)
      fn(i);
  }
  int64_t getNumElements() const { return window.numEntries * heads; }
  void multiply(A *to, const A *factors) const {
    forEachVector(getNumElements(), [=](int64_t i) SGRAD_INLINE_LAMBDA {
      store(hn::Mul(load(to + i), load(factors + i)), to + i);
    });
  }

  template <typename Combine>
  void lookUpPieces(A *to, const A *table, Combine combine) const {
    window.lookUp(to, table, heads, window.pieces, combine);
  }
  template <typename Combine>
  void lookUpStatistic(A *to, Statistic which, const int32_t *indices,
                       Combine combine) const {
    window.lookUp(to, getStatistics() + which * heads, kNumStatistics * heads,
                  indices, combine);
  }

  /// Sets `weights` to the scores, and `slopes` to their derivatives.
  void score(const T *own, const T *gathered) {
    if (options.additive) {
      window.lookUp(weights, gathered, heads, window.columns, kReplace);
      window.lookUp(weights, own, heads, window.rows, kAdd);
    } else {
      window.dot(weights, own, gathered, problem.keyWidth);
    }
    V factor = hn::Set(d, A(options.scale));
    V negative = hn::Set(d, A(options.negativeSlope)), one = hn::Set(d, 1);
    forEachVector(getNumElements(), [&, weights = weights, slopes = slopes](
                                        int64_t i) SGRAD_INLINE_LAMBDA {
      V x = hn::Mul(load(weights + i), factor);
      V slope = hn::IfThenElse(hn::Gt(x, hn::Zero(d)), one, negative);
      store(hn::Mul(x, slope), weights + i);
      store(hn::Mul(factor, slope), slopes + i);
    });
  }

  /// This step only computes, so meanwhile it fetches the rows of `gathered`
  /// that a later one reads, if any.
  void exponentiate(const T *gathered) {
    constexpr int64_t kLine = 64 / sizeof(T), kMaxLines = 8;
    const int64_t stride = heads * problem.valueWidth, count = getNumElements();
    const int64_t ahead = gathered ? std::min(stride, kMaxLines * kLine) : 0;
    const int64_t step = heads;
    const int32_t *column = window.columns;
    A *data = weights;
    for (int64_t i = 0, fetched = 0; i < count; i += kLanes<D>) {
      for (; fetched <= i; fetched += step, ++column)
        for (int64_t j = 0; j < ahead; j += kLine)
          __builtin_prefetch(gathered + *column * stride + j);
      V x = load(data + i);
      store(keepNaN(x, hn::Exp(d, x)), data + i);
    }
  }

  void recomputeWeights(const int32_t *patternRows, const T *gathered) {
    lookUpStatistic(weights, kLogSumExp, patternRows, kSub);
    exponentiate(gathered);
  }

  void startStatistics(A *to, int64_t row) const {
    int64_t width = problem.valueWidth, whole = width / kLanes<D> * kLanes<D>;
    const T *x = get(problem.cotangent) + row * heads * width;
    const T *y = get(problem.forward.result) + row * heads * width;
    for (int64_t h = 0; h < heads; ++h, x += width, y += width) {
      V products = hn::Zero(d);
      for (int64_t f = 0; f < whole; f += kLanes<D>)
        products = hn::MulAdd(load(x + f), load(y + f), products);
      A sum = sumLanes(d, products);
      for (int64_t f = whole; f < width; ++f)
        sum += A(x[f]) * y[f];
      to[kMeanTerm * heads + h] = sum;
      // As in the forward pass, a row of only -inf is shifted by a finite
      // number.
      to[kLogSumExp * heads + h] =
          std::max<A>(get(problem.forward.logSumExp)[row * heads + h],
                      std::numeric_limits<T>::lowest());
    }
  }

  /// Turns `terms` from dot(cotangent, value) into the raw scores' gradients.
  /// `slopes` has been multiplied by the weights.
  void differentiateScores(const int32_t *patternRows) {
    applyDropout(terms);
    lookUpStatistic(terms, kMeanTerm, patternRows, kSub);
    multiply(terms, slopes);
  }

  void sumScoreGradients(T *to, const T *gathered) const {
    if (options.additive)
      window.reduce(to + window.firstRow * heads, heads, terms, 0, kAdd);
    else
      window.accumulate(to, terms, gathered, problem.keyWidth, spare);
  }

  /// Gathers the window's words of the random stream, which a pass by columns
  /// finds scattered.
  const uint32_t *drawWords() {
    int64_t count = window.numEntries;
    if (!matrix.entries) {
      int64_t first = window.position * heads;
      generateBlocks(options.seed, first / 4,
                     divideCeil(first % 4 + count * heads, 4), words.data());
      return &words[first % 4];
    }
    const int32_t *entries = &matrix.entries[window.position];
    int64_t span = getBlocksPerEntry();
    for (int64_t j = 0; j < span; ++j)
      for (int64_t i = 0; i < count; ++i)
        blocks[i * span + j] = uint64_t(entries[i]) * heads / 4 + j;
    generateListedBlocks(options.seed, blocks.data(), count * span,
                         words.data());
    for (int64_t i = 0; heads % 4 != 0 && i < count; ++i)
      for (int64_t h = 0; h < heads; ++h)
        words[i * heads + h] = words[i * span * 4 + entries[i] * heads % 4 + h];
    return words.data();
  }

  int64_t getBlocksPerEntry() const {
    return divideCeil(heads + 4 - std::gcd(heads, 4), 4);
  }

  void drawDropout() {
    if (!words)
      return;
    const uint32_t *stream = drawWords();
    auto threshold = int32_t(philox::getKeepThreshold(options.dropout));
    A kept = options.dropout < 1 ? A(1 / (1 - options.dropout)) : A(0);
    int64_t count = getNumElements();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      keeps[i] = int32_t(stream[i] >> 8) >= threshold ? kept : A(0);
  }

  void applyDropout(A *to) const {
    if (words)
      multiply(to, keeps);
  }

  const AttentionProblem &problem;
  const AttentionOptions &options;
  const CompressedRows &matrix;
  const int64_t heads, begin, end;
  EntryWindow<T> window;

  Array<A> scratch;
  /// [entries, heads].
  A *weights, *slopes, *terms, *keeps;
  /// [pieces, heads].
  A *maxima, *sums;
  /// One row of any operand.
  A *spare;
  /// Absent without dropout.
  Array<uint64_t> blocks;
  Array<uint32_t> words;
};

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_ATTENTION_INL_H
