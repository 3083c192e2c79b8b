//===- RowPlan.cu - A matrix pattern divided into tasks -------------------===//

#include "RowPlan.h"

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Patterns/CudaPattern.cuh"

namespace sgrad::runtime::cuda {
namespace {

/// How many consecutive rows are sorted by length; more would cost locality.
constexpr int64_t kSortWindow = 512;

/// Small matrices get short tasks, as their time is that of the longest one.
int64_t getLongestTask(int64_t entries) {
  return least<int64_t>(greatest<int64_t>(entries >> 22, 1), 8) * 64;
}

/// A huge row gets longer pieces, which balances the work of a piece against
/// that of combining them all.
__device__ int64_t countPieces(int64_t length, int64_t longestTask) {
  int64_t piece = longestTask;
  while (piece * piece * 4 < length)
    piece *= 2;
  return divideUp(length, piece);
}

/// Fills the plan's columns and sources, and gives the offsets of its rows.
Array<int32_t> compressRows(Stream &stream, const Pattern &pattern,
                            bool transposed, int64_t numRows, RowPlan &plan) {
  Coordinates from = view(pattern);
  PerLevel sizes(pattern.getShape());
  int rowLevel = from.rank - (transposed ? 1 : 2);
  int columnLevel = from.rank - (transposed ? 2 : 1);
  auto flatten = [=] __device__(int level, int64_t entry) {
    return from.flatten(entry, sizes, from.rank - 2) * sizes.at[level] +
           from.at(level, entry);
  };

  // Without a bit to sort by, the entries keep their order.
  Sorted rows =
      sortBy(stream, from.count, transposed ? countBits(numRows) : 0,
             [=] __device__(int64_t i) { return flatten(rowLevel, i); });
  const uint64_t *row = rows.keys.get();
  if (transposed)
    plan.sources = rows.order;

  plan.columns = stream.allocate<int32_t>({from.count});
  const int32_t *source = plan.sources.get();
  int32_t *column = plan.columns.get();
  forEach(stream, from.count, [=] __device__(int64_t i) {
    column[i] = int32_t(flatten(columnLevel, source ? source[i] : i));
  });

  Array<int32_t> offsets = stream.allocate<int32_t>({numRows + 1});
  int32_t *offset = offsets.get();
  forEach(stream, numRows + 1, [=] __device__(int64_t r) {
    offset[r] = int32_t(partitionPoint(
        0, from.count, [&](int64_t i) { return row[i] < uint64_t(r); }));
  });
  return offsets;
}

void divideIntoTasks(Stream &stream, const int32_t *offset, int64_t numRows,
                     RowPlan &plan) {
  int64_t longest = getLongestTask(plan.columns.getSize(0));
  Array<int64_t> hubRows = select(stream, numRows, [=] __device__(int64_t row) {
    return offset[row + 1] - offset[row] > longest;
  });
  const int64_t *hubRow = hubRows.get();
  int64_t numHubs = plan.numHubs = hubRows.getSize(0);
  Offsets slots = computeOffsets(stream, numHubs, [=] __device__(int64_t hub) {
    return countPieces(offset[hubRow[hub] + 1] - offset[hubRow[hub]], longest);
  });
  int64_t numSlots = plan.numSlots = slots.total;
  plan.numTasks = numSlots + numRows - numHubs;

  // Lengths count in fours, which keeps rows of about one length in order.
  // Hubs sort to the end, where no task reads them.
  int64_t classes = longest / 4 + 1;
  int64_t hubKey = divideUp(numRows, kSortWindow) * classes;
  Array<int32_t> order =
      sortBy(stream, numRows, countBits(hubKey + 1),
             [=] __device__(int64_t row) {
               int64_t slack = longest - (offset[row + 1] - offset[row]);
               return slack < 0 ? hubKey
                                : row / kSortWindow * classes + slack / 4;
             })
          .order;

  plan.tasks = stream.allocate(SGRAD_I8, {plan.numTasks, sizeof(Task)});
  plan.hubs = stream.allocate(SGRAD_I8, {numHubs, sizeof(Hub)});
  auto *tasks = plan.tasks.getData<Task>();
  auto *hubs = plan.hubs.getData<Hub>();
  const int32_t *sortedRow = order.get();
  const int64_t *firstSlot = slots.get();
  forEach(stream, plan.numTasks, [=] __device__(int64_t i) {
    if (i >= numSlots) {
      int32_t row = sortedRow[i - numSlots];
      tasks[i] = {row, offset[row], offset[row + 1] - offset[row], -1};
      return;
    }
    int64_t hub = findSegment(firstSlot, numHubs, i);
    auto row = int32_t(hubRow[hub]);
    int64_t piece = i - firstSlot[hub], length = offset[row + 1] - offset[row];
    int64_t pieces = firstSlot[hub + 1] - firstSlot[hub];
    auto begin = int32_t(length * piece / pieces);
    auto end = int32_t(length * (piece + 1) / pieces);
    tasks[i] = {row, offset[row] + begin, end - begin, int32_t(i)};
    if (piece == 0)
      hubs[hub] = {row, int32_t(i), int32_t(i + pieces)};
  });
}

} // namespace

const RowPlan &getRowPlan(Stream &stream, const Pattern &pattern,
                          bool transposed) {
  return stream.memoize<RowPlan>(pattern, {transposed}, [&] {
    const Shape &shape = pattern.getShape();
    RowPlan plan;
    int64_t numRows = plan.numRows = countLines(shape, /*columns=*/transposed);
    plan.numColumns = countLines(shape, /*columns=*/!transposed);
    plan.offsets = compressRows(stream, pattern, transposed, numRows, plan);
    divideIntoTasks(stream, plan.offsets.get(), numRows, plan);
    return plan;
  });
}

} // namespace sgrad::runtime::cuda
