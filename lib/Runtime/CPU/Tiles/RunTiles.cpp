//===- RunTiles.cpp - Runs a function on tiles of rows --------------------===//
//
// The function is ordinary generated code. Each thread calls it with a device
// of its own, which runs kernels serially and reuses a few buffers, so that a
// tile's temporaries stay in that core's cache.
//
//===----------------------------------------------------------------------===//

#include "Collector.h"

#include <deque>
#include <utility>

namespace sgrad::runtime::cpu {
namespace {

class TileDevice final : public CPUDevice {
public:
  explicit TileDevice(CPUDevice &parent)
      : CPUDevice({DeviceKind::CPU, /*threads=*/1}), parent(parent) {}

  Lookahead *getLookahead() override { return &lookahead; }

  Buffer allocate(SgradElement element, const Shape &shape) override {
    size_t number = allocated.size();
    Buffer buffer = number < reserved.size() && reserved[number]
                        ? Buffer(nullptr, reserved[number], element, shape)
                        : reuse(element, shape);
    allocated.emplace_back(buffer.getData(), buffer.getBytes());
    return buffer;
  }

  /// Which allocation of the last tile `buffer` was, or -1.
  int64_t findAllocation(const Buffer &buffer) const {
    auto found =
        std::find_if(allocated.rbegin(), allocated.rend(), [&](auto entry) {
          return entry.first == buffer.getData();
        });
    return found != allocated.rend() && found->second == buffer.getBytes()
               ? allocated.rend() - found - 1
               : -1;
  }
  void startTile() {
    reserved.assign(allocated.size(), nullptr);
    allocated.clear();
  }
  /// Places that allocation of this tile at `address`.
  void reserve(int64_t number, void *address) { reserved[number] = address; }

private:
  struct Block {
    Buffer storage;
    int64_t bytes;
  };

  Buffer reuse(SgradElement element, const Shape &shape) {
    int64_t bytes =
        checkedProduct(getNumElements(shape), getElementBytes(element));
    Block *best = nullptr;
    for (Block &block : blocks)
      if (block.bytes >= bytes && (!best || block.bytes < best->bytes) &&
          block.storage.getView().owner->hasOneReference())
        best = &block;
    if (!best)
      best =
          &blocks.emplace_back(Block{parent.allocate(element, shape), bytes});
    const SgradBuffer &storage = best->storage.getView();
    return {storage.owner, storage.data, element, shape};
  }

  CPUDevice &parent;
  Lookahead lookahead;
  std::vector<Block> blocks;
  std::vector<std::pair<void *, int64_t>> allocated;
  std::vector<void *> reserved;
};

using Collectors = std::vector<std::unique_ptr<Collector>>;

/// What one thread needs to call the function.
class Worker {
public:
  Worker(CPUDevice &parent, const RunTilesArgs &job,
         const Collectors &collectors)
      : job(job), collectors(collectors), device(parent),
        arguments{makeScalar(int64_t(0)), makeScalar(int64_t(0))} {
    arguments.insert(arguments.end(), job.operands.begin(), job.operands.end());
  }

  /// This thread's next tile will probably start at `nextRow`.
  void run(const TilePlace &place, int64_t numRows, int64_t nextRow) {
    *arguments[0].values.getData<int64_t>() = place.row;
    *arguments[1].values.getData<int64_t>() = numRows;
    for (size_t i = 0; i < job.operands.size(); ++i)
      if (job.sliced[i])
        arguments[2 + i].values =
            slice(job.operands[i].values, place.row, numRows);
    lookAhead(place.row, nextRow);
    reserveResults(place, numRows);
    context.results.clear();
    job.body(&context);
    for (size_t k = 0; k < collectors.size(); ++k)
      collectors[k]->take(place, context.results[k].values);
  }

private:
  void lookAhead(int64_t ownRow, int64_t nextRow) {
    Lookahead &lookahead = *device.getLookahead();
    lookahead.clear();
    auto add = [&](const Buffer &whole, int64_t row) {
      if (row >= job.count)
        return;
      Buffer rows = slice(whole, row, std::min(job.tileRows, job.count - row));
      lookahead.add(rows.getData(), rows.getBytes());
    };
    for (const TileResult &result : job.results)
      if (!result.combiner)
        add(result.buffer, ownRow);
    for (size_t i = 0; i < job.operands.size(); ++i)
      if (job.sliced[i])
        add(job.operands[i].values, nextRow);
  }

  /// Tiles of one size allocate alike, since none branches on its data. So the
  /// last tile shows which buffers will be results, and those need no copy.
  void reserveResults(const TilePlace &place, int64_t numRows) {
    numbers.clear();
    if (std::exchange(lastRows, numRows) == numRows)
      for (const Tensor &result : context.results)
        numbers.push_back(device.findAllocation(result.values));
    device.startTile();
    for (size_t k = 0; k < numbers.size(); ++k)
      if (void *to = collectors[k]->getDestination(place);
          to && numbers[k] >= 0)
        device.reserve(numbers[k], to);
  }

  static Buffer slice(const Buffer &whole, int64_t row, int64_t numRows) {
    SgradBuffer view = whole.getView();
    if (view.shape[0]) {
      view.data =
          whole.getData<char>() + whole.getBytes() / view.shape[0] * row;
      view.shape[0] = numRows;
    }
    return Buffer(&view);
  }

  const RunTilesArgs &job;
  const Collectors &collectors;
  TileDevice device;
  std::vector<Tensor> arguments;
  int64_t lastRows = -1;
  std::vector<int64_t> numbers;
  const CallOptions options;
  Context context{device, arguments, options};
};

} // namespace

static void runTiles(CPUDevice &device, const RunTilesArgs &job) {
  // A long task repays its partial totals, and a short one evens out the
  // threads.
  constexpr int64_t kMaxTaskRows = 512, kEnoughTasks = 16;
  constexpr int64_t kWaveTasksPerThread = 4, kMaxWaveTasksWithoutTotals = 256;

  // Without rows, one empty tile gives the totals.
  const int64_t numTiles =
      std::max<int64_t>(divideCeil(job.count, job.tileRows), 1);
  const int64_t taskTiles = std::max<int64_t>(
      std::min(numTiles / kEnoughTasks, kMaxTaskRows / job.tileRows), 1);
  const int64_t taskRows = taskTiles * job.tileRows;
  const int64_t numTasks = divideCeil(numTiles, taskTiles);
  const int64_t threads = std::min<int64_t>(device.getNumThreads(), numTasks);
  bool combines =
      std::any_of(job.results.begin(), job.results.end(),
                  [](const TileResult &result) { return result.combiner; });
  const int64_t waveTasks =
      std::min(numTasks, threads * (combines ? kWaveTasksPerThread
                                             : kMaxWaveTasksWithoutTotals));

  Collectors collectors;
  for (const TileResult &result : job.results)
    collectors.push_back(Collector::create(
        device, result, waveTasks, std::min(job.count, waveTasks * taskRows)));
  std::deque<Worker> workers;
  while (int64_t(workers.size()) < threads)
    workers.emplace_back(device, job, collectors);

  for (int64_t first = 0; first < numTasks; first += waveTasks) {
    job.context.poll();
    const int64_t tasks = std::min(waveTasks, numTasks - first);
    const int64_t waveRow = first * taskRows;
    const int64_t waveRows = std::min(tasks * taskRows, job.count - waveRow);
    std::atomic<int64_t> next(0);
    auto work = [&](int64_t thread) {
      for (int64_t task; (task = next++) < tasks;) {
        int64_t row = waveRow + task * taskRows;
        const int64_t begin = row, end = std::min(job.count, row + taskRows);
        do {
          int64_t numRows = std::min(job.tileRows, end - row);
          workers[thread].run({row, waveRow, task, row == begin}, numRows,
                              row + numRows < end ? row + numRows
                                                  : begin + threads * taskRows);
        } while ((row += job.tileRows) < end);
      }
    };
    device.forEach(threads, double(waveRows) * job.rowWork / threads, work);
    for (const std::unique_ptr<Collector> &collector : collectors)
      collector->endWave(waveRow, waveRows, tasks);
  }
  for (const std::unique_ptr<Collector> &collector : collectors)
    collector->finish();
}

static const RegisterKernels<runTiles> registration;

} // namespace sgrad::runtime::cpu
