//===- Collector.h - Makes one result of the tiles' values ------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_TILES_COLLECTOR_H
#define SPARSEGRAD_RUNTIME_CPU_TILES_COLLECTOR_H

#include "CPU/Device/CPUDevice.h"
#include "Tiles.h"

namespace sgrad::runtime::cpu {

/// One thread runs the tiles of a *task* in order. The tasks of a *wave* run in
/// parallel, and the waves one after another.
struct TilePlace {
  /// The tile's first row, and that of its wave.
  int64_t row, waveRow;
  /// Counted within the wave.
  int64_t task;
  bool startsTask;
};

/// No result depends on how the tasks are divided into waves.
class Collector {
public:
  /// A wave has at most `waveTasks` tasks and `waveRows` rows.
  static std::unique_ptr<Collector> create(CPUDevice &device,
                                           const TileResult &result,
                                           int64_t waveTasks, int64_t waveRows);
  virtual ~Collector() = default;

  /// Where a tile's value will be copied, unless it is there already. Null if
  /// it will not be copied.
  virtual void *getDestination(const TilePlace &place) const = 0;
  /// Called by many threads at once.
  virtual void take(const TilePlace &place, const Buffer &value);
  virtual void endWave(int64_t row, int64_t numRows, int64_t numTasks) {}
  virtual void finish() {}
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_TILES_COLLECTOR_H
