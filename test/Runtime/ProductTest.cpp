//===- ProductTest.cpp - Products of a sparse and a dense matrix ----------===//

#include "SparseGrad/Runtime/Kernels/Product.h"
#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

#include <cmath>

namespace sgrad::runtime::test {
namespace {

/// A pattern [B, N, M], and dense rows [H, F].
struct Case {
  Shape shape;
  int64_t count;
  Shape block;
  bool hubs = false;
};

std::vector<Case> getCases() {
  std::vector<Case> cases = {{{5, 4}, 9, {0}},
                             {{5, 4}, 9, {0, 2}},
                             {{0, 5, 4}, 0, {2}},
                             {{3, 9, 7}, 60, {5}},
                             {{2, 2, 6, 5}, 50, {3, 8}},
                             {{11, 13}, 50, {2, 2, 9}},
                             {{11, 13}, 50, {8, 1}},
                             {{7, 2500}, 300, {19}, true},
                             {{2500, 7}, 300, {2, 4}, true},
                             {{300, 200}, 5000, {16}, true}};
  for (int64_t width : {1, 2, 3, 4, 7, 8, 9, 16, 24, 31, 32, 47, 64, 65, 150})
    cases.push_back({{23, 17}, 110, {width}});
  for (const Shape &shape : listShapes(2))
    for (int64_t count : {0, 1})
      for (const Shape &block : {Shape{1}, {3}, {130}, {2, 1}})
        cases.push_back({shape, count, block});
  return cases;
}

/// One term of a product: the positions of its value, and of its two rows.
struct Term {
  int64_t entry, value, row, column;
};

class ProductTest : public DeviceTest {
protected:
  /// Runs `check` for each case and element type.
  void forEachCase(const std::function<void()> &check) {
    for (const Case &next : getCases()) {
      SCOPED_TRACE(formatShape(next.shape) + " by " + formatShape(next.block));
      prepare(next);
      for (SgradElement type : kFloats) {
        element = type;
        check();
      }
    }
  }

  void prepare(const Case &next) {
    const Shape &shape = next.shape;
    Entries entries = next.hubs ? randomEntriesWithHubs(shape, next.count)
                                : randomEntries(shape, next.count);
    pattern = makePattern(entries, shape);
    size_t rowDim = shape.size() - 2;
    Shape batch(shape.begin(), shape.end() - 2);
    Shape headShape(next.block.begin(), next.block.end() - 1);
    values = randomDense(concat({int64_t(entries.size())}, headShape));
    byRow = randomDense(concat(concat(batch, {shape[rowDim]}), next.block));
    byColumn = randomDense(concat(concat(batch, {shape.back()}), next.block));

    terms.clear();
    int64_t heads = getNumElements(headShape), width = next.block.back();
    for (int64_t i = 0; i < int64_t(entries.size()); ++i) {
      int64_t matrix = 0;
      for (size_t dim = 0; dim < rowDim; ++dim)
        matrix = matrix * shape[dim] + entries[i][dim];
      int64_t row = matrix * shape[rowDim] + entries[i][rowDim];
      int64_t column = matrix * shape.back() + entries[i].back();
      for (int64_t j = 0; j < heads * width; ++j)
        terms.push_back({i, i * heads + j / width, row * heads * width + j,
                         column * heads * width + j});
    }
  }

  Buffer put(const Dense &dense) { return upload(dense, element); }

  Dense multiply(double alpha) {
    Dense result(byRow.shape);
    for (Term term : terms)
      result[term.row] += alpha * values[term.value] * byColumn[term.column];
    return result;
  }

  Dense multiplyTransposed(double alpha) {
    Dense result(byColumn.shape);
    for (Term term : terms)
      result[term.column] += alpha * values[term.value] * byRow[term.row];
    return result;
  }

  Dense sample(double alpha) {
    Dense result(values.shape);
    for (Term term : terms)
      result[term.value] += alpha * byRow[term.row] * byColumn[term.column];
    return result;
  }

  void checkProducts() {
    EXPECT_TRUE(
        isClose(kernels::spmm(*device, {*pattern, put(values), put(byColumn)}),
                multiply(1)));
    EXPECT_TRUE(isClose(kernels::spmm(*device, {*pattern,
                                                put(values),
                                                put(byRow),
                                                {},
                                                /*transposed=*/true,
                                                /*alpha=*/-2}),
                        multiplyTransposed(-2)));
    EXPECT_TRUE(isClose(
        kernels::sddmm(*device, {*pattern, put(byRow), put(byColumn), 0.5}),
        sample(0.5)));
    SpmmBackwardResults gradients = kernels::spmmBackward(
        *device, {*pattern, put(values), put(byColumn), put(byRow), 3});
    EXPECT_TRUE(isClose(gradients.valuesGradient, sample(3)));
    EXPECT_TRUE(isClose(gradients.xGradient, multiplyTransposed(3)));
  }

  SgradElement element = SGRAD_F32;
  PatternRef pattern;
  std::vector<Term> terms;
  Dense values{Shape()}, byRow{Shape()}, byColumn{Shape()};
};

TEST_F(ProductTest, MatchesTheReference) {
  forEachCase([&] { checkProducts(); });
}

TEST_F(ProductTest, HandlesOperandsLargerThanACache) {
  for (const Shape &block : {Shape{135}, {15, 9}, {2, 66}}) {
    prepare({{1100, 800}, 7500, block, /*hubs=*/true});
    element = block[0] == 2 ? SGRAD_F64 : SGRAD_F32;
    checkProducts();
    Dense bias = randomDense({block.back()}), expected = multiply(1);
    for (int64_t i = 0; i < expected.size(); ++i)
      expected[i] += bias[i % bias.size()];
    EXPECT_TRUE(isClose(kernels::spmm(*device, {*pattern, put(values),
                                                put(byColumn), put(bias)}),
                        expected));
  }
}

TEST_F(ProductTest, TakesOperandsAtAnyAlignment) {
  prepare({{30, 10}, 200, {16}});
  Dense shifted({byColumn.size() + 1});
  std::copy(byColumn.data.begin(), byColumn.data.end(), &shifted[1]);
  Buffer storage = put(shifted);
  Buffer x(nullptr, storage.getData<float>() + 1, element, byColumn.shape);
  EXPECT_TRUE(
      isClose(kernels::spmm(*device, {*pattern, put(values), x}), multiply(1)));
}

TEST_F(ProductTest, KeepsInfinityToItsOwnTerms) {
  for (int64_t width : {1, 3, 11, 16, 107}) {
    prepare({{23, 17}, 110, {width}});
    byColumn[width / 2] = kInfinity;
    byRow[byRow.size() - width / 2 - 1] = -kInfinity;
    checkProducts();
    values[0] = values[values.size() - 1] = kInfinity;
    checkProducts();
  }
}

TEST_F(ProductTest, FusesAddendAndActivation) {
  forEachCase([&] {
    Dense bias = randomDense({byRow.shape.back()});
    Dense biased = multiply(2), added = biased;
    for (int64_t i = 0; i < biased.size(); ++i) {
      biased[i] = std::max(0.0, biased[i] + bias[i % bias.size()]);
      added[i] -= 0.5 * byRow[i];
      added[i] *= added[i] < 0 ? 0.25 : 1;
    }
    EXPECT_TRUE(
        isClose(kernels::spmm(*device, {*pattern, put(values), put(byColumn),
                                        put(bias), false, 2, 1, /*relu=*/true}),
                biased));
    EXPECT_TRUE(
        isClose(kernels::spmm(*device,
                              {*pattern, put(values), put(byColumn), put(byRow),
                               false, 2, -0.5, /*relu=*/true, 0.25}),
                added));
  });
}

TEST_F(ProductTest, IgnoresTheAddendIfBetaIsZero) {
  prepare({{4, 5}, 8, {3}});
  byRow[0] = kNaN;
  EXPECT_TRUE(
      isClose(kernels::spmm(*device, {*pattern, put(values), put(byColumn),
                                      put(byRow), false, 1, /*beta=*/0}),
              multiply(1)));
}

TEST_F(ProductTest, FindsTheBestTerm) {
  forEachCase([&] {
    // Small integers multiply exactly, and tie often.
    for (Dense *dense : {&values, &byColumn})
      for (double &value : dense->data)
        value = value > 0.97 ? kNaN : std::round(3 * value);
    for (bool largest : {true, false}) {
      bool weighted = largest == (element == SGRAD_F32);
      Dense best(byRow.shape);
      Shape expected(best.size(), -1);
      for (Term term : terms) {
        double score = (largest ? 1 : -1) * byColumn[term.column] *
                       (weighted ? values[term.value] : 1);
        double &known = best[term.row];
        if (expected[term.row] < 0 ||
            (!std::isnan(known) && !(score <= known))) {
          known = score;
          expected[term.row] = term.entry;
        }
      }
      Buffer found = kernels::spmmArgBest(
          *device, {*pattern, put(byColumn), weighted ? put(values) : Buffer(),
                    largest});
      EXPECT_EQ(found.getShape(), byRow.shape);
      EXPECT_EQ(downloadIndices(found), expected);
      if (!weighted)
        continue;
      Dense extrema = download(kernels::spmmBest(
          *device, {*pattern, put(values), put(byColumn), largest}));
      for (int64_t i = 0; i < best.size(); ++i)
        ASSERT_TRUE(std::isnan(best[i])
                        ? std::isnan(extrema[i])
                        : extrema[i] == (largest ? best[i] : -best[i]))
            << i;
    }
  });
}

TEST_F(ProductTest, RefusesRowsBeyond32Bits) {
  PatternRef tall = makePattern({}, {int64_t(1) << 33, 2});
  std::string message = getError([&] {
    kernels::spmm(*device, {*tall, put(Dense({0})), put(Dense({2, 1}))});
  });
  EXPECT_NE(message.find("8589934592"), std::string::npos) << message;
  EXPECT_NE(message.find("rows"), std::string::npos) << message;
}

using SpgemmTest = DeviceTest;

TEST_F(SpgemmTest, NoEntriesGiveZeros) {
  for (const Shape &size : listShapes(3)) {
    Shape left{size[0], size[1]}, right{size[1], size[2]};
    Shape shape{size[0], size[2]};
    PatternRef mask = makePattern(randomEntries(shape, 2), shape);
    for (int64_t count : {0, 2}) {
      PatternRef lhs = makePattern(randomEntries(left, count), left);
      PatternRef rhs = makePattern(randomEntries(right, 2 - count), right);
      EXPECT_EQ(kernels::multiply(*device, {*lhs, *rhs})->getNumEntries(), 0);
      Buffer a = upload(randomDense({lhs->getNumEntries()}), SGRAD_F32);
      Buffer b = upload(randomDense({rhs->getNumEntries()}), SGRAD_F32);
      EXPECT_TRUE(
          isClose(kernels::spgemm(*device, {*lhs, a, *rhs, b, *mask, 2}),
                  Dense({mask->getNumEntries()})));
    }
  }
}

TEST_F(SpgemmTest, MatchesTheReference) {
  for (int64_t count : {0, 30, 400}) {
    Entries left = randomEntries({2, 15, 20}, count);
    Entries right = randomEntries({2, 20, 25}, 200);
    Dense a = randomDense({int64_t(left.size())});
    Dense b = randomDense({int64_t(right.size())});
    std::map<Shape, double> product;
    for (int64_t i = 0; i < a.size(); ++i)
      for (int64_t j = 0; j < b.size(); ++j)
        if (left[i][0] == right[j][0] && left[i][2] == right[j][1])
          product[{left[i][0], left[i][1], right[j][2]}] += a[i] * b[j];
    Entries structure;
    for (const auto &term : product)
      structure.push_back(term.first);

    PatternRef lhs = makePattern(left, {2, 15, 20});
    PatternRef rhs = makePattern(right, {2, 20, 25});
    PatternRef result = kernels::multiply(*device, {*lhs, *rhs});
    EXPECT_EQ(result->getShape(), (Shape{2, 15, 25}));
    EXPECT_EQ(getEntries(*result), structure);
    for (const Entries &mask : {structure, randomEntries({2, 15, 25}, 100)}) {
      Dense expected({int64_t(mask.size())});
      for (int64_t i = 0; i < expected.size(); ++i)
        expected[i] = product[mask[i]];
      for (SgradElement element : kFloats)
        EXPECT_TRUE(isClose(
            kernels::spgemm(*device,
                            {*lhs, upload(a, element), *rhs, upload(b, element),
                             *makePattern(mask, {2, 15, 25}), /*rank=*/3}),
            expected));
    }
  }
}

} // namespace
} // namespace sgrad::runtime::test
