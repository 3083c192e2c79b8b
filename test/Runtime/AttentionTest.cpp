//===- AttentionTest.cpp - Fused attention and its gradients --------------===//

#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Random.h"

#include <cmath>

namespace sgrad::runtime::test {
namespace {

struct Operands {
  /// The pattern is [B, N, M], with at most one batch dimension.
  Shape shape;
  Entries entries;
  int64_t heads;
  Dense query, key, value, cotangent;
  AttentionSettings options;
};

struct Expected {
  Dense result, query, key, value;
};

/// `keep` is [entries, heads].
Expected attendPlainly(const Operands &in, const Dense &keep) {
  const AttentionSettings &options = in.options;
  Expected out{Dense(in.cotangent.shape), Dense(in.query.shape),
               Dense(in.key.shape), Dense(in.value.shape)};
  int64_t k = options.additive ? 1 : in.key.shape.back();
  int64_t f = in.value.shape.back();
  struct Term {
    int64_t source;
    double score, slope, keep, weight, change;
  };
  std::map<int64_t, std::vector<Term>> groups;
  for (size_t e = 0; e < in.entries.size(); ++e) {
    const Shape &at = in.entries[e];
    int64_t batch = at.size() == 3 ? at[0] : 0;
    for (int64_t h = 0; h < in.heads; ++h) {
      int64_t i = (batch * in.shape.end()[-2] + at.end()[-2]) * in.heads + h;
      int64_t j = (batch * in.shape.back() + at.back()) * in.heads + h;
      double raw = options.additive ? in.query[i] + in.key[j] : 0;
      for (int64_t c = 0; !options.additive && c < k; ++c)
        raw += in.query[i * k + c] * in.key[j * k + c];
      double slope =
          options.scale * (options.scale * raw > 0 ? 1 : options.negativeSlope);
      double kept = keep[e * in.heads + h] ? 1 / (1 - options.dropout) : 0;
      groups[i].push_back({j, raw * slope, slope, kept, 0, 0});
    }
  }

  for (auto &[i, terms] : groups) {
    double largest = -kInfinity, sum = 0, mean = 0;
    for (const Term &term : terms)
      largest = std::max(largest, term.score);
    if (largest == -kInfinity)
      continue;
    for (Term &term : terms)
      sum += term.weight = std::exp(term.score - largest);
    for (Term &term : terms) {
      term.weight /= sum;
      for (int64_t c = 0; c < f; ++c) {
        double x = in.value[term.source * f + c], g = in.cotangent[i * f + c];
        out.result[i * f + c] += term.weight * term.keep * x;
        out.value[term.source * f + c] += term.weight * term.keep * g;
        term.change += term.keep * x * g;
      }
      mean += term.weight * term.change;
    }
    for (const Term &term : terms) {
      double change = term.weight * (term.change - mean) * term.slope;
      for (int64_t c = 0; c < k; ++c) {
        int64_t q = i * k + c, j = term.source * k + c;
        out.query[q] += change * (options.additive ? 1 : in.key[j]);
        out.key[j] += change * (options.additive ? 1 : in.query[q]);
      }
    }
  }
  return out;
}

class AttentionTest : public DeviceTest {
protected:
  /// An empty `keyWidth` asks for additive scores.
  Operands draw(const Shape &shape, const Entries &entries, const Shape &heads,
                const Shape &keyWidth, int64_t valueWidth) {
    Shape rows = concat({shape.begin(), shape.end() - 1}, heads);
    Shape columns = rows;
    columns[shape.size() - 2] = shape.back();
    Operands in{shape,
                entries,
                getNumElements(heads),
                randomDense(concat(rows, keyWidth)),
                randomDense(concat(columns, keyWidth)),
                randomDense(concat(columns, {valueWidth})),
                randomDense(concat(rows, {valueWidth})),
                {}};
    in.options.additive = keyWidth.empty();
    in.options.scale = 0.75;
    in.options.negativeSlope = keyWidth.empty() ? 0.25 : 1;
    return in;
  }

  void check(const Operands &in, SgradElement element) {
    SCOPED_TRACE("query " + formatShape(in.query.shape) + ", value " +
                 formatShape(in.value.shape) + ", " + getElementName(element));
    Expected expected = attendPlainly(
        in, download(kernels::keepMask(
                *device, {in.options.seed,
                          in.options.dropout,
                          {int64_t(in.entries.size()), in.heads}})));
    PatternRef pattern = makePattern(in.entries, in.shape);
    Buffer query = upload(in.query, element), key = upload(in.key, element);
    Buffer value = upload(in.value, element);
    AttentionResults forward = kernels::attention(
        *device,
        {*pattern, query, key, value, in.options.seed, in.options.dropout,
         in.options.additive, in.options.scale, in.options.negativeSlope});
    EXPECT_TRUE(isClose(forward.result, expected.result));
    AttentionBackwardResults gradients = kernels::attentionBackward(
        *device,
        {*pattern, query, key, value, in.options.seed, in.options.dropout,
         forward.result, forward.logSumExp, upload(in.cotangent, element),
         in.options.additive, in.options.scale, in.options.negativeSlope});
    EXPECT_TRUE(isClose(gradients.queryGradient, expected.query));
    EXPECT_TRUE(isClose(gradients.keyGradient, expected.key));
    EXPECT_TRUE(isClose(gradients.valueGradient, expected.value));
  }

  void check(const Operands &in) {
    for (SgradElement element : kFloats)
      check(in, element);
  }
};

TEST_F(AttentionTest, HeadsAndWidths) {
  Entries entries = randomEntries({13, 9}, 40);
  for (const Shape &heads : {Shape{}, {2}, {7}, {8}, {2, 6}})
    for (int64_t width : {1, 3, 8, 20, 77, 96, 192}) {
      check(draw({13, 9}, entries, heads, {}, width));
      check(draw({13, 9}, entries, heads, {width + 1}, width));
    }
}

TEST_F(AttentionTest, LongRowsAndColumnsWithDropout) {
  Entries entries = randomEntriesWithHubs({600, 700}, 900);
  for (double dropout : {0.0, 0.375})
    for (int64_t heads : {1, 3, 8})
      for (const Shape &keyWidth : {Shape{}, {5}}) {
        Operands in = draw({600, 700}, entries, {heads}, keyWidth, 4);
        in.options.dropout = dropout;
        in.options.seed = -77;
        check(in, kFloats[heads == 3]);
      }
}

TEST_F(AttentionTest, WideValuesOnLongRowsWithLargeScores) {
  Entries entries = randomEntriesWithHubs({600, 700}, 900);
  Operands in = draw({600, 700}, entries, {2}, {}, 64);
  in.options.dropout = 0.375;
  for (int64_t i = 0; i < in.query.size(); i += 3)
    in.query[i] += 32;
  check(in);
}

TEST_F(AttentionTest, Batches) {
  Operands in = draw({3, 5, 6}, randomEntries({3, 5, 6}, 40), {2}, {4}, 3);
  in.options.dropout = 0.5;
  check(in);
}

TEST_F(AttentionTest, EmptySizes) {
  for (const Shape &shape : listShapes(2, {0, 3}))
    for (const Shape &sizes : listShapes(2))
      for (const Shape &keyWidth : {Shape{}, {0}, {1}, {3}})
        for (int64_t count : {0, 4}) {
          Operands in = draw(shape, randomEntries(shape, count), {sizes[0]},
                             keyWidth, sizes[1]);
          in.options.dropout = keyWidth.empty() ? 0.25 : 0;
          check(in, SGRAD_F32);
        }
}

TEST_F(AttentionTest, DroppingEverythingGivesZeros) {
  Operands in = draw({4, 5}, randomEntries({4, 5}, 9), {2}, {}, 3);
  in.options.dropout = 1;
  check(in);
}

TEST_F(AttentionTest, KeepsNaNToItsOwnTerms) {
  Entries entries = randomEntries({13, 9}, 25);
  for (const Shape &keyWidth : {Shape{}, {11}})
    for (Dense Operands::*operand : {&Operands::value, &Operands::cotangent}) {
      Operands in = draw({13, 9}, entries, {3}, keyWidth, 11);
      (in.*operand)[40] = kNaN;
      check(in);
    }
}

TEST_F(AttentionTest, ExtremeScores) {
  Entries entries = {{0, 0}, {0, 1}, {1, 0}, {1, 2}, {2, 1}, {2, 2}, {3, 3}};
  Operands in = draw({4, 4}, entries, {}, {}, 3);
  in.options.scale = in.options.negativeSlope = 1;
  in.key.data = {0.5, -kInfinity, -0.25, -kInfinity};
  in.query.data = {0, 0, -kInfinity, 0};
  check(in);
  in.key.data = {1, 2, 0, 0};
  in.query.data = {-0x1p20, 0x1p20, 200, -200};
  check(in);
  in.query[1] = kNaN;
  PatternRef pattern = makePattern(entries, in.shape);
  Dense result = download(
      kernels::attention(*device, {*pattern, upload(in.query, SGRAD_F32),
                                   upload(in.key, SGRAD_F32),
                                   upload(in.value, SGRAD_F32), in.options.seed,
                                   in.options.dropout, in.options.additive,
                                   in.options.scale, in.options.negativeSlope})
          .result);
  for (int64_t i = 0; i < result.size(); ++i)
    EXPECT_EQ(std::isnan(result[i]), i / 3 == 1) << i;
}

} // namespace
} // namespace sgrad::runtime::test
