//===- RowWalk.cuh - Lanes that share one sparse row ------------*- C++ -*-===//
//
// A *group* of 4 to 32 lanes takes one task of a `RowPlan`, and one head. The
// lanes load a *chunk* of entries, one each, and pass the columns round by
// shuffles. For each entry, each lane gathers one vector of the dense row; the
// columns that the group covers in this way are a *strip*. A *walk* is one such
// traversal of all tasks.
//
// All groups of a warp take equally many steps, so every shuffle can name the
// whole warp. A step past a task's end loads nothing.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWWALK_CUH
#define SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWWALK_CUH

#include "CUDA/Device/Launch.cuh"
#include "RowPlan.h"

namespace sgrad::runtime::cuda {

/// The gathers that a lane keeps in flight, and so the smallest group.
constexpr int kBatch = 4;

/// A plan as a kernel sees it, with groups of about `lanesWanted` lanes.
struct Walk {
  Walk(const RowPlan &plan, int64_t heads, int64_t lanesWanted)
      : tasks(plan.tasks.getData<Task>()), columns(plan.columns.get()),
        sources(plan.sources.get()), heads(heads),
        groups(checkedProduct(plan.numTasks, heads)) {
    while ((1 << laneBits) < least<int64_t>(lanesWanted, kWarpSize))
      ++laneBits;
    blocks = divideUp(groups, kBlockSize >> laneBits);
  }

  int64_t countStrips(int64_t vectors) const {
    return greatest<int64_t>(divideUp(vectors, 1 << laneBits), 1);
  }
  /// Blocks of one strip run together, so the cache holds only that strip.
  int64_t countBlocks(int64_t vectors) const {
    return blocks * countStrips(vectors);
  }

  const Task *tasks;
  const int32_t *columns, *sources;
  int64_t heads, groups;
  /// For one strip.
  int64_t blocks;
  int laneBits = 2;
};

struct Entry {
  /// -1 past the task's end.
  int32_t column;
  /// Its position among the pattern's entries.
  int32_t source;

  __device__ bool exists() const { return column >= 0; }
};

/// What one lane reads from each row of a dense [rows, heads, width] operand.
template <typename T, int N>
struct Strip {
  using Row = Vector<Accumulator<T>, N>;

  /// Zeros for a negative `row`, or beyond the width.
  __device__ Row load(int32_t row) const {
    Row result = {};
    if (inside && row >= 0)
      result = Row::load(reinterpret_cast<const T *>(
          first + uint64_t(uint32_t(row)) * rowBytes));
    return result;
  }

  const char *first;
  /// In 32 bits, so that an address takes one instruction.
  uint32_t rowBytes;
  bool inside;
};

class Group {
public:
  __device__ explicit Group(const Walk &walk)
      : lanes(1 << walk.laneBits), lane(int(threadIdx.x) & (lanes - 1)),
        strip(blockIdx.x / unsigned(walk.blocks)), heads(walk.heads),
        columns(walk.columns), sources(walk.sources) {
    int64_t block = blockIdx.x - strip * unsigned(walk.blocks);
    int64_t id = (block * kBlockSize + threadIdx.x) >> walk.laneBits;
    int64_t index = heads == 1 ? id : id / heads;
    head = id - index * heads;
    if (id < walk.groups)
      task = walk.tasks[index];
    steps = task.length;
    for (int distance = lanes; distance < kWarpSize; distance *= 2)
      steps = greatest(steps, __shfl_xor_sync(kWholeWarp, steps, distance));
  }

  /// False in the groups that only fill the last block.
  __device__ bool hasTask() const { return task.row >= 0; }

  /// The position of this group's head in row `row` of a [rows, heads] array.
  __device__ int64_t locate(int64_t row) const { return row * heads + head; }

  /// Where this lane's vector lies within a row, in the strip `index`.
  template <int N>
  __device__ int64_t getOffset(int64_t index) const {
    return (index * lanes + lane) * N;
  }

  template <int N, typename T>
  __device__ Strip<T, N> getStrip(const T *data, int64_t width,
                                  int64_t offset) const {
    return {reinterpret_cast<const char *>(data + head * width + offset),
            uint32_t(heads * width * sizeof(T)), offset < width};
  }

  /// This lane's entry in the chunk that starts `done` entries into the task.
  __device__ Entry fetch(int done) const {
    if (done + lane >= task.length)
      return {-1, 0};
    int32_t i = task.begin + done + lane;
    return {columns[i], sources ? sources[i] : i};
  }

  /// Calls `body(entry, count)` for each chunk, of which the first `count`
  /// lanes may have an entry. The next chunk loads meanwhile.
  template <typename Body>
  __device__ __forceinline__ void forEachChunk(Body body) const {
    Entry next = fetch(0);
    for (int done = 0; done < steps; done += lanes) {
      Entry entry = next;
      next = fetch(done + lanes);
      body(entry, least(lanes, steps - done));
    }
  }

  template <typename T>
  __device__ T read(T value, int fromLane) const {
    return __shfl_sync(kWholeWarp, value, fromLane, lanes);
  }

  /// Loads the rows of the entries in lanes [first, first + kBatch).
  template <typename T, int N>
  __device__ __forceinline__ void
  gather(Vector<Accumulator<T>, N> (&rows)[kBatch], const Strip<T, N> &from,
         Entry entry, int first) const {
    int32_t batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      batch[i] = read(entry.column, first + i);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      rows[i] = from.load(batch[i]);
  }

  /// `weight` is zero in a lane without an entry.
  template <typename T, int N>
  __device__ __forceinline__ void
  addWeighted(Vector<T, N> &sum, const Vector<T, N> (&rows)[kBatch], T weight,
              int first) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      sum.addScaled(read(weight, first + i), rows[i]);
  }

  /// Sums each of `parts` over the group, and leaves sum i in `result` of lane
  /// `first + i`. The first two rounds halve the values that a lane carries.
  template <typename T>
  __device__ __forceinline__ void sumEach(const T (&parts)[kBatch], int first,
                                          T &result) const {
    T total =
        trade(trade(parts[0], parts[1], 1), trade(parts[2], parts[3], 1), 2);
    for (int distance = kBatch; distance < lanes; distance *= 2)
      total += __shfl_xor_sync(kWholeWarp, total, distance);
    if ((lane & -kBatch) == first)
      result = total;
  }

  template <typename T>
  __device__ T sum(T value) const {
    for (int distance = 1; distance < lanes; distance *= 2)
      value += __shfl_xor_sync(kWholeWarp, value, distance);
    return value;
  }

  /// Ignores NaN.
  template <typename T>
  __device__ T max(T value) const {
    for (int distance = 1; distance < lanes; distance *= 2)
      value = fmax(value, __shfl_xor_sync(kWholeWarp, value, distance));
    return value;
  }

  const int lanes, lane;
  /// The strip that this block was launched for.
  const unsigned strip;
  const int64_t heads;
  int64_t head;
  Task task = {-1, 0, 0, -1};

private:
  /// Of two lanes `distance` apart, the lower gets the sum of their `low` and
  /// the upper that of their `high`.
  template <typename T>
  __device__ T trade(T low, T high, int distance) const {
    bool upper = lane & distance;
    return (upper ? high : low) +
           __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
  }

  const int32_t *columns, *sources;
  /// The longest task of the warp.
  int steps;
};

/// A dense [rows, heads, width] result, and the partial results of its hubs.
template <typename T>
struct RowOutput {
  /// Writes `sum` from `offset` on, in the row or the partial result of the
  /// group's task.
  template <int N>
  __device__ void store(const Group &group, int64_t offset,
                        const Vector<Accumulator<T>, N> &sum) const {
    const Task &task = group.task;
    if (task.slot < 0)
      rows.store(group.locate(task.row) * width + offset, sum);
    else
      sum.store(partials + group.locate(task.slot) * width + offset);
  }

  Output<T> rows;
  Accumulator<T> *partials;
  int64_t width;
};

template <typename T>
class RowResult {
public:
  RowResult(Stream &stream, const RowPlan &plan, const Buffer &result,
            int64_t heads, int64_t width)
      : partials(
            stream.allocate<Accumulator<T>>({plan.numSlots, heads, width})),
        output{Output<T>(result), partials.get(), width} {}

  const Array<Accumulator<T>> partials;
  const RowOutput<T> output;
};

struct KeepSum {
  template <typename T>
  __device__ T operator()(T sum, int64_t position) const {
    return sum;
  }
};

/// Sums each hub's pieces in order and in f64, and stores `finish(sum,
/// position)` at each position of its row.
template <typename T, typename Finish>
void sumHubs(Stream &stream, const RowPlan &plan, const RowResult<T> &result,
             Finish finish) {
  const auto *hubs = plan.hubs.getData<Hub>();
  RowOutput<T> output = result.output;
  int64_t stride = result.partials.getNumElements(1, 3);
  forEach(stream, plan.numHubs * stride, [=] __device__(int64_t i) {
    Hub hub = hubs[i / stride];
    int64_t column = i % stride, position = hub.row * stride + column;
    double sum = 0;
#pragma unroll 8
    for (int64_t slot = hub.firstSlot; slot < hub.endSlot; ++slot)
      sum += output.partials[slot * stride + column];
    output.rows.store(position, finish(Accumulator<T>(sum), position));
  });
}

/// The sizes of a dense operand [B, rows, H, width] of `pattern`.
struct RowShape {
  RowShape(const Pattern &pattern, const Buffer &dense)
      : heads(dense.getNumElements(pattern.getRank() - 1, dense.getRank() - 1)),
        width(dense.getSize(-1)) {
    if (heads * width > UINT32_MAX / getElementBytes(dense.getElement()))
      fail("on a GPU, a row of a sparse product's dense operand must be under "
           "4 GiB, but the operand is ",
           formatShape(dense.getShape()));
  }

  int64_t heads, width;
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWWALK_CUH
