//===- Tiles.h - What `sgrad_rt.tiles` asks of a device ---------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_TILES_H
#define SPARSEGRAD_RUNTIME_TILES_H

#include "ABI.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <optional>

namespace sgrad::runtime {

struct TileResult {
  Buffer buffer;
  /// Absent if it collects the tiles' rows.
  std::optional<ScatterArgs::Kind> combiner;
  /// Absent unless it scatters them.
  Buffer indices;
};

/// The kernel behind `sgrad_rt.tiles`, which fills the buffers of `results`.
struct RunTilesArgs {
  static constexpr const char *kName = "tiles";
  using Result = void;
  Context &context;
  Entry body;
  int64_t count, tileRows, rowWork;
  /// None has an owner, whose count all threads would contend for.
  std::vector<Tensor> operands;
  const Shape &sliced;
  std::vector<TileResult> results;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_TILES_H
