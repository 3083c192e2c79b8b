//===- PatternTest.cpp - Building and combining patterns ------------------===//

#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "DeviceTest.h"

#include <algorithm>
#include <numeric>

namespace sgrad::runtime::test {
namespace {

using PatternTest = DeviceTest;

constexpr int64_t kHuge = int64_t(1) << 40;
const Shape kShapes[] = {
    {50}, {30, 40}, {3, 1, 9, 20}, {0, 5}, {kHuge, 3, kHuge, kHuge}};

Entries pick(const Entries &entries, const Shape &sources) {
  Entries picked;
  for (int64_t source : sources)
    picked.push_back(entries.at(source));
  return picked;
}

TEST_F(PatternTest, SortsAndMergesCoordinates) {
  for (const Shape &shape : kShapes) {
    Entries entries = randomEntries(shape, 400), listed = entries;
    listed.insert(listed.end(), entries.begin(),
                  entries.begin() + int64_t(entries.size() / 3));
    std::shuffle(listed.begin(), listed.end(), random);
    Coalesced result = coalesce(listed, shape);
    EXPECT_EQ(result.pattern->getShape(), shape);
    EXPECT_EQ(getEntries(*result.pattern), entries);
    EXPECT_EQ(pick(entries, downloadIndices(result.positions)), listed);
    EXPECT_EQ(result.wasCanonical, entries.empty());
  }
}

TEST_F(PatternTest, RecognisesCanonicalCoordinates) {
  Coalesced result = coalesce({{0, 1}, {0, 2}, {3, 0}}, {4, 3}, SGRAD_I32);
  EXPECT_TRUE(result.wasCanonical);
  EXPECT_EQ(downloadIndices(result.positions), (Shape{0, 1, 2}));
  EXPECT_FALSE(coalesce({{0, 1}, {0, 1}}, {4, 3}).wasCanonical);
}

TEST_F(PatternTest, NamesCoordinatesOutOfRange) {
  EXPECT_EQ(getError([&] { coalesce({{0, 0}, {977, 1}}, {4, 5}); }),
            "coordinate 977 of entry 1 is outside dimension 0, of size 4");
  EXPECT_EQ(getError([&] { coalesce({{0, -1}}, {4, 5}, SGRAD_I32); }),
            "coordinate -1 of entry 0 is outside dimension 1, of size 5");
}

TEST_F(PatternTest, ReadsBatchedOffsets) {
  Coalesced result =
      device->fromOffsets(uploadIndices({0, 3, 3, 3, 4}, SGRAD_I32),
                          uploadIndices({4, 1, 4, 0}), {2, 2, 5});
  EXPECT_EQ(getEntries(*result.pattern),
            (Entries{{0, 0, 1}, {0, 0, 4}, {1, 1, 0}}));
  EXPECT_EQ(downloadIndices(result.positions), (Shape{1, 0, 1, 2}));
  Tensor tensor = makeSparse(*device, SGRAD_CSR, result,
                             upload({{4, 1}, {1, 2, 4, 8}}, SGRAD_F32));
  EXPECT_EQ(tensor.getShape(), (Shape{2, 2, 5, 1}));
  EXPECT_TRUE(isClose(tensor.values, {{3, 1}, {2, 5, 8}}));
}

TEST_F(PatternTest, NamesBadOffsets) {
  auto expectNamed = [&](const Shape &offsets, const Shape &columns,
                         const char *number) {
    std::string message = getError([&] {
      device->fromOffsets(uploadIndices(offsets), uploadIndices(columns),
                          {2, 3});
    });
    EXPECT_NE(message.find(number), std::string::npos) << message;
  };
  expectNamed({-17, 1, 2}, {0, 1}, "-17");
  expectNamed({0, 977, 2}, {0, 1}, "977");
  expectNamed({0, 1, 55}, {0, 1}, "55");
  expectNamed({0, 1, 2, 2, 2, 2, 2}, {0, 1}, "7");
  expectNamed({0, 1, 2}, {0, 31}, "31");
}

TEST_F(PatternTest, ChecksEveryColumn) {
  constexpr int64_t kWidth = 40;
  Shape offsets{0}, columns;
  Entries entries;
  for (int64_t length : {0, 37, 0, 0, 1, 1, 20, 0}) {
    for (int64_t column = 0; column < length; ++column) {
      entries.push_back({int64_t(offsets.size()) - 1, column});
      columns.push_back(column);
    }
    offsets.push_back(int64_t(columns.size()));
  }
  for (SgradElement element : {SGRAD_I32, SGRAD_I64}) {
    auto read = [&](const Shape &list) {
      return device->fromOffsets(uploadIndices(offsets, element),
                                 uploadIndices(list, element),
                                 {int64_t(offsets.size()) - 1, kWidth});
    };
    EXPECT_TRUE(read(columns).wasCanonical);
    for (size_t i = 0; i < columns.size(); ++i) {
      Shape changed = columns;
      if (columns[i]) {
        std::swap(changed[i - 1], changed[i]);
        EXPECT_EQ(getEntries(*read(changed).pattern), entries) << i;
      }
      // The low half of the last is a column in order.
      for (int64_t bad :
           {kWidth, element == SGRAD_I32 ? -1 : kHuge + columns[i]}) {
        changed = columns;
        changed[i] = bad;
        EXPECT_NE(getError([&] { read(changed); }).find(std::to_string(bad)),
                  std::string::npos);
      }
    }
  }
}

TEST_F(PatternTest, ReadsMasks) {
  Dense mask({2, 1, 3}, {0, 1, 0, 1, 0, 1});
  EXPECT_EQ(getEntries(*kernels::fromMask(*device, {upload(mask, SGRAD_I1)})),
            (Entries{{0, 0, 1}, {1, 0, 0}, {1, 0, 2}}));
  EXPECT_EQ(kernels::fromMask(*device, {upload(Dense({4, 0}), SGRAD_I1)})
                ->getNumEntries(),
            0);
}

TEST_F(PatternTest, PermutesLevels) {
  for (const Shape &shape : {Shape{7, 9, 4}, Shape{kHuge, 2, kHuge}}) {
    Entries entries = randomEntries(shape, 150);
    PatternRef pattern = makePattern(entries, shape);
    Shape order{0, 1, 2};
    auto reorder = [&](const Shape &old) {
      return Shape{old[order[0]], old[order[1]], old[order[2]]};
    };
    do {
      Entries moved;
      std::transform(entries.begin(), entries.end(), std::back_inserter(moved),
                     reorder);
      Selection result = kernels::permute(*device, {*pattern, order});
      Entries sources = pick(moved, downloadIndices(result.sources));
      std::sort(moved.begin(), moved.end());
      EXPECT_EQ(result.pattern->getShape(), reorder(shape));
      EXPECT_EQ(getEntries(*result.pattern), moved);
      EXPECT_EQ(sources, moved);
      EXPECT_EQ(kernels::permute(*device, {*pattern, order}).pattern.get(),
                result.pattern.get());
    } while (std::next_permutation(order.begin(), order.end()));
  }
}

TEST_F(PatternTest, FiltersEntriesAndSelectsRows) {
  PatternRef pattern = makePattern({{0, 1}, {0, 2}, {3, 0}}, {kHuge, 3});
  Selection kept =
      kernels::filter(*device, {*pattern, upload({{3}, {1, 0, 1}}, SGRAD_I1)});
  EXPECT_EQ(getEntries(*kept.pattern), (Entries{{0, 1}, {3, 0}}));
  EXPECT_EQ(downloadIndices(kept.sources), (Shape{0, 2}));

  Selection rows = kernels::selectRows(
      *device, {*pattern, uploadIndices({3, 1, 0, 3}, SGRAD_I32)});
  EXPECT_EQ(rows.pattern->getShape(), (Shape{4, 3}));
  EXPECT_EQ(getEntries(*rows.pattern),
            (Entries{{0, 0}, {2, 1}, {2, 2}, {3, 0}}));
  EXPECT_EQ(downloadIndices(rows.sources), (Shape{2, 0, 1, 2}));
  EXPECT_EQ(kernels::selectRows(*device, {*pattern, uploadIndices({})})
                .pattern->getShape(),
            (Shape{0, 3}));
}

TEST_F(PatternTest, UnitesIntersectsAndAligns) {
  for (const Shape &shape : kShapes) {
    Entries left = randomEntries(shape, 300), right = randomEntries(shape, 40);
    Entries either, both;
    std::set_union(left.begin(), left.end(), right.begin(), right.end(),
                   std::back_inserter(either));
    std::set_intersection(left.begin(), left.end(), right.begin(), right.end(),
                          std::back_inserter(both));
    PatternRef lhs = makePattern(left, shape), rhs = makePattern(right, shape);
    PatternRef all = kernels::unite(*device, {*rhs, *lhs});
    EXPECT_EQ(getEntries(*all), either);
    EXPECT_EQ(getEntries(*kernels::intersect(*device, {*lhs, *rhs})), both);

    Dense values = randomDense({int64_t(right.size()), 2});
    Dense expected({int64_t(left.size()), 2});
    for (size_t i = 0; i < left.size(); ++i) {
      auto found = std::find(right.begin(), right.end(), left[i]);
      if (found != right.end())
        std::copy_n(&values[2 * (found - right.begin())], 2,
                    &expected.data[2 * i]);
    }
    EXPECT_TRUE(isClose(device->align(upload(values, SGRAD_F32), *rhs, *lhs),
                        expected));
  }
}

TEST_F(PatternTest, TakesPatternsWithoutEntries) {
  for (const Shape &shape : listShapes(2)) {
    PatternRef none = device
                          ->fromOffsets(uploadIndices(Shape(shape[0] + 1)),
                                        uploadIndices({}), shape)
                          .pattern;
    Entries entries = randomEntries(shape, 2);
    PatternRef some = makePattern(entries, shape);
    auto count = int64_t(entries.size());
    for (const PatternRef &empty :
         {kernels::permute(*device, {*none, {1, 0}}).pattern,
          kernels::filter(*device, {*none, upload(Dense({0}), SGRAD_I1)})
              .pattern,
          kernels::selectRows(*device, {*none, uploadIndices(Shape(shape[0]))})
              .pattern,
          kernels::fromMask(*device, {upload(Dense(shape), SGRAD_I1)}),
          kernels::intersect(*device, {*some, *none})})
      EXPECT_EQ(getEntries(*empty), Entries());
    EXPECT_EQ(getEntries(*kernels::unite(*device, {*none, *some})), entries);
    EXPECT_EQ(kernels::areEqual(*device, {*none, *some}), count == 0);
    EXPECT_TRUE(
        isClose(device->align(upload(Dense({0, 2}), SGRAD_F32), *none, *some),
                Dense({count, 2})));
    EXPECT_TRUE(isClose(
        device->align(upload(Dense({count, 2}), SGRAD_F32), *some, *none),
        Dense({0, 2})));
  }
}

TEST_F(PatternTest, ReturnsAnOperandThatEqualsTheResult) {
  PatternRef part = makePattern({{1}}, {4});
  PatternRef whole = makePattern({{1}, {3}}, {4});
  EXPECT_EQ(kernels::unite(*device, {*part, *whole}).get(), whole.get());
  EXPECT_EQ(kernels::unite(*device, {*whole, *part}).get(), whole.get());
  EXPECT_EQ(kernels::intersect(*device, {*part, *whole}).get(), part.get());
  EXPECT_EQ(kernels::intersect(*device, {*whole, *part}).get(), part.get());
  Buffer values = upload(Dense({2}), SGRAD_F32);
  EXPECT_EQ(device->align(values, *whole, *whole).getData(), values.getData());
}

TEST_F(PatternTest, ComparesCoordinatesAndShapes) {
  PatternRef pattern = makePattern({{1, 2}}, {4, 4});
  EXPECT_TRUE(
      kernels::areEqual(*device, {*pattern, *makePattern({{1, 2}}, {4, 4})}));
  EXPECT_FALSE(
      kernels::areEqual(*device, {*pattern, *makePattern({{1, 3}}, {4, 4})}));
  EXPECT_FALSE(
      kernels::areEqual(*device, {*pattern, *makePattern({{1, 2}}, {4, 5})}));
  EXPECT_FALSE(
      kernels::areEqual(*device, {*pattern, *makePattern({}, {4, 4})}));
}

} // namespace
} // namespace sgrad::runtime::test
