//===- Detour.cpp - Routes that reuse gathered rows sooner ----------------===//
//
// A fairly dense matrix, such as a pruned weight, is visited in tiles: a block
// of rows by a panel of as many columns as have their operands in one cache. A
// graph is visited by communities, whose rows gather much the same columns.
// Either way, neighbours on the route are sorted by length, which makes the
// ends of their loops predictable.
//
//===----------------------------------------------------------------------===//

#include "Detour.h"

#include "CPU/Device/Algorithms.h"
#include "CPU/Device/Tuner.h"

namespace sgrad::runtime::cpu {
namespace {

/// How often a tile must use each of its operands and of its sums.
constexpr int64_t kMinTileReuse = 8;

void sortByLength(Segment *begin, Segment *end) {
  std::stable_sort(begin, end, [](const Segment &lhs, const Segment &rhs) {
    return lhs.length < rhs.length;
  });
}

double getDensity(const RowPlan &plan) {
  return double(plan.numEntries) / plan.numRows / plan.numColumns;
}

Route visitByTiles(CPUDevice &device, const RowPlan &plan,
                   int64_t panelColumns) {
  const Route &own = plan.route;
  const int64_t count = own.segments.size();
  const int64_t height =
      std::max<int64_t>(128, int64_t(kMinTileReuse / getDensity(plan)));
  std::vector<std::vector<Segment>> blocks(divideCeil(count, height));
  auto cutBlock = [&](int64_t block) {
    std::vector<std::vector<Segment>> panels(
        divideCeil(plan.numColumns, panelColumns));
    for (int64_t i = block * height; i < std::min(count, (block + 1) * height);
         ++i) {
      Segment piece = own.segments[i];
      const int32_t *next = &own.columns[piece.position];
      const int32_t *end = next + piece.length;
      do {
        int64_t panel = next < end ? *next / panelColumns : 0;
        piece.length = int16_t(
            std::lower_bound(next, end, (panel + 1) * panelColumns) - next);
        panels[panel].push_back(piece);
        piece.position += piece.length;
        piece.resumes = true;
      } while ((next += piece.length) < end);
    }
    for (std::vector<Segment> &pieces : panels) {
      sortByLength(pieces.data(), pieces.data() + pieces.size());
      blocks[block].insert(blocks[block].end(), pieces.begin(), pieces.end());
    }
  };
  auto numBlocks = int64_t(blocks.size());
  device.forEach(numBlocks, 8.0 * plan.numEntries / numBlocks, cutBlock);

  std::vector<int32_t> firsts;
  firsts.reserve(numBlocks);
  int64_t total = 0;
  for (const std::vector<Segment> &pieces : blocks)
    firsts.push_back(int32_t(std::exchange(total, total + pieces.size())));
  checkNumEntries(total);
  auto segments = device.allocateArray<Segment>(total);
  for (int64_t i = 0; i < numBlocks; ++i)
    std::copy(blocks[i].begin(), blocks[i].end(), &segments[firsts[i]]);
  return makeRoute(device, own.columns, segments, firsts);
}

/// Label propagation: each segment joins the community that most of its
/// columns are in. In a square matrix, so does the column of its row. In any
/// other, each column then takes the majority of its rows.
Array<uint64_t> findCommunities(CPUDevice &device, const RowPlan &plan) {
  constexpr int kRounds = 4;
  const Route &own = plan.route;
  const bool isSquare = plan.numRows == plan.numColumns;
  auto labels = device.allocateArray<uint64_t>(own.segments.size());
  auto columnLabels =
      tabulate<int32_t>(device, plan.numColumns, [](int64_t i) { return i; });
  Array<int32_t> votes(device.allocateZeros(SGRAD_I32, {plan.numColumns}));
  for (int round = 1; round <= kRounds; ++round) {
    for (int64_t i = 0; i < labels.size(); ++i) {
      const Segment &segment = own.segments[i];
      int32_t seen[kMaxSegmentEntries], winner = 0, most = 0;
      for (int j = 0; j < segment.length; ++j) {
        seen[j] = columnLabels[own.columns[segment.position + j]];
        int32_t count = ++votes[seen[j]];
        winner = count > most ? seen[j] : winner;
        most = std::max(most, count);
      }
      for (int j = 0; j < segment.length; ++j)
        votes[seen[j]] = 0;
      labels[i] = winner;
      if (isSquare && most)
        columnLabels[segment.row] = winner;
    }
    if (isSquare || round == kRounds)
      continue;
    // Boyer and Moore's vote needs no transpose.
    for (int64_t i = 0; i < labels.size(); ++i) {
      const Segment &segment = own.segments[i];
      for (int j = 0; j < segment.length; ++j) {
        int32_t column = own.columns[segment.position + j];
        int32_t &label = columnLabels[column];
        label = votes[column] ? label : int32_t(labels[i]);
        votes[column] += label == int32_t(labels[i]) ? 1 : -1;
      }
    }
    std::fill(votes.begin(), votes.end(), 0);
  }
  return labels;
}

Route visitByCommunities(CPUDevice &device, const RowPlan &plan) {
  constexpr int64_t kSorted = 256;
  const Route &own = plan.route;
  const int64_t count = own.segments.size();
  Array<uint64_t> labels = findCommunities(device, plan);
  auto order = tabulate<int32_t>(device, count, [](int64_t i) { return i; });
  sortByKey(device, labels, order, countBits(plan.numColumns));
  auto segments = tabulate<Segment>(
      device, count, [&](int64_t i) { return own.segments[order[i]]; });
  device.forEach(divideCeil(count, kSorted), 32 * kSorted, [&](int64_t i) {
    sortByLength(&segments[i * kSorted],
                 &segments[std::min(count, (i + 1) * kSorted)]);
  });
  return makeRoute(device, own.columns, segments);
}

} // namespace

int64_t choosePanelColumns(const RowPlan &plan) {
  if (!plan.hasSortedRows)
    return 0;
  for (int64_t bytes : {getCacheSizes().first, getCacheSizes().second}) {
    // The rest is for the values, the columns and the sums.
    int64_t columns = bytes * 3 / 4 / kBandBytes;
    if (plan.numColumns > columns &&
        getDensity(plan) * columns >= kMinTileReuse * (1 + (columns > 1024)))
      return columns;
  }
  return 0;
}

double estimateDetourSeconds(const RowPlan &plan) {
  return (choosePanelColumns(plan) ? 4e-9 : 32e-9) * plan.numEntries;
}

const Route &getDetour(CPUDevice &device, const RowPlan &plan) {
  return plan.memo->memoize<Route>({}, [&] {
    int64_t columns = choosePanelColumns(plan);
    return columns ? visitByTiles(device, plan, columns)
                   : visitByCommunities(device, plan);
  });
}

} // namespace sgrad::runtime::cpu
