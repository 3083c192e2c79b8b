//===- BlockProducts.cu - Products of blocks, on tensor cores -------------===//
//
// In a BSR matrix, the rows of a *block row* have the same columns, so its
// values are a dense matrix, and so are the rows that it gathers. The warps of
// a block take turns at 16 of those columns, and add up their sums in a fixed
// order.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Conv/Channels.cuh"
#include "CUDA/Device/TensorCores.cuh"
#include "Products.cuh"

namespace sgrad::runtime::cuda {
namespace {

struct BlockHeight {
  int rows;
};

bool hasBlocks(Stream &stream, const RowPlan &plan, int height) {
  const int32_t *offsets = plan.offsets.get(), *columns = plan.columns.get();
  auto differs = [=] __device__(int64_t row) {
    int64_t top = row - row % height;
    int32_t length = offsets[top + 1] - offsets[top];
    bool same = offsets[row + 1] - offsets[row] == length;
    for (int32_t i = 0; same && i < length; ++i)
      same = columns[offsets[row] + i] == columns[offsets[top] + i];
    return !same;
  };
  return plan.numRows % height == 0 &&
         findFirst(stream, plan.numRows, differs) < 0;
}

/// A plan as a kernel sees it.
struct Blocks {
  Blocks(const RowPlan &plan, int height)
      : offsets(plan.offsets.get()), columns(plan.columns.get()),
        sources(plan.sources.get()), height(height) {}

  const int32_t *offsets, *columns, *sources;
  int height;
};

struct BlockRow {
  __device__ BlockRow(const Blocks &blocks, unsigned index)
      : blocks(blocks), top(int32_t(index) * blocks.height),
        begin(blocks.offsets[top]), length(blocks.offsets[top + 1] - begin) {}

  /// These three give -1 outside the block row.
  __device__ int32_t getRow(int row) const {
    return row < blocks.height ? top + row : -1;
  }
  __device__ int32_t getColumn(int k) const {
    return k < length ? blocks.columns[begin + k] : -1;
  }
  __device__ int32_t getEntry(int row, int k) const {
    if (row >= blocks.height || k >= length)
      return -1;
    int32_t position = begin + row * length + k;
    return blocks.sources ? blocks.sources[position] : position;
  }

  const Blocks &blocks;
  int32_t top, begin, length;
};

/// A warp starts to fill `panel` with the rows `getRow(i)` of `from`, from
/// `channel` on.
template <typename Target, typename T, typename GetRow>
__device__ __forceinline__ void gatherPanel(Target &panel,
                                            const Channels<T> &from,
                                            int64_t channel, GetRow getRow) {
#pragma unroll
  for (int round = 0; round < Target::kPieces / kWarpSize; ++round) {
    int i = round * kWarpSize + int(threadIdx.x) % kWarpSize;
    from.fetch(panel.getPiece(i), getRow(Target::getRow(i)), 0,
               channel + Target::getColumn(i));
  }
}

__device__ __forceinline__ void waitForPanels() {
  closeBatch();
  waitForBatches<0>();
  __syncwarp();
}

constexpr int kStrip = 64;

template <typename T>
union SumShared {
  struct {
    Panel<T, kFragment, kFragment> values;
    Panel<T, kFragment, kStrip> rows;
  } stages[kWarps];
  float sums[kWarps][kFragment][kStrip];
};

/// A block takes one strip of the result's columns, for one block row.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    blockSumKernel(const __grid_constant__ Blocks blocks, const T *values,
                   Channels<T> x, Output<T> result, Epilogue<float> epilogue,
                   unsigned strips) {
  auto &shared = getShared<SumShared<T>>();
  const int thread = int(threadIdx.x), warp = thread / kWarpSize;
  auto &stage = shared.stages[warp];
  BlockRow own(blocks, blockIdx.x / strips);
  int64_t first = int64_t(blockIdx.x % strips) * kStrip;

  WarpTile<T, kFragment, kStrip> tile;
  for (int k = warp * kFragment; k < own.length; k += kWarps * kFragment) {
    gatherPanel(stage.rows, x, first,
                [&](int i) { return own.getColumn(k + i); });
    for (int i = thread % kWarpSize; i < kFragment * kFragment;
         i += kWarpSize) {
      int32_t entry = own.getEntry(i / kFragment, k + i % kFragment);
      stage.values.at[i / kFragment][i % kFragment] =
          entry < 0 ? T() : values[entry];
    }
    waitForPanels();
    tile.template multiply<kFragment, false, false>(stage.values, 0, stage.rows,
                                                    0);
    __syncwarp();
  }

  __syncthreads();
  tile.store(&shared.sums[warp][0][0], kStrip);
  __syncthreads();
  int column = thread % kStrip;
  for (int row = thread / kStrip;
       row < blocks.height && first + column < x.width;
       row += kBlockSize / kStrip) {
    float sum = 0;
#pragma unroll
    for (const auto &part : shared.sums)
      sum += part[row][column];
    int64_t position = own.getRow(row) * x.width + first + column;
    result.store(position, epilogue(sum, position));
  }
}

template <typename T>
union DotStage {
  static constexpr int kDepth = 32;

  struct {
    Panel<T, kFragment, kDepth> own, gathered;
  } factors;
  float dots[kFragment][kFragment];
};

/// The warps of `parts` blocks share out one block row.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    blockDotKernel(const __grid_constant__ Blocks blocks, Channels<T> x,
                   Channels<T> y, float alpha, float *dots, unsigned parts) {
  constexpr int kDepth = DotStage<T>::kDepth;
  const int lane = int(threadIdx.x) % kWarpSize;
  const int warp = int(threadIdx.x) / kWarpSize;
  auto &stage = getShared<DotStage<T>[kWarps]>()[warp];
  BlockRow own(blocks, blockIdx.x / parts);
  for (int k = (int(blockIdx.x % parts) * kWarps + warp) * kFragment;
       k < own.length; k += int(parts) * kWarps * kFragment) {
    WarpTile<T, kFragment, kFragment> tile;
    for (int64_t channel = 0; channel < x.width; channel += kDepth) {
      gatherPanel(stage.factors.own, x, channel,
                  [&](int i) { return own.getRow(i); });
      gatherPanel(stage.factors.gathered, y, channel,
                  [&](int i) { return own.getColumn(k + i); });
      waitForPanels();
      tile.template multiply<kDepth, false, true>(stage.factors.own, 0,
                                                  stage.factors.gathered, 0);
      __syncwarp();
    }
    tile.store(&stage.dots[0][0], kFragment);
    __syncwarp();
    for (int i = lane; i < kFragment * kFragment; i += kWarpSize)
      if (int32_t entry = own.getEntry(i / kFragment, k + i % kFragment);
          entry >= 0)
        dots[entry] = alpha * stage.dots[i / kFragment][i % kFragment];
    __syncwarp();
  }
}

template <typename T>
Channels<T> asRows(const Buffer &dense) {
  return {dense.reshape({dense.getNumElements(0, dense.getRank() - 1),
                         dense.getSize(-1)}),
          1};
}

} // namespace

int findBlockHeight(Stream &stream, const Pattern &pattern, bool transposed,
                    const Buffer &dense) {
  constexpr int kMinHeight = 4;
  // Shorter or narrower rows would leave most of a fragment empty.
  if (!stream.usesTensorCores(dense.getElement()) ||
      dense.getRank() != pattern.getRank() || dense.getSize(-1) < kFragment ||
      pattern.getNumEntries() <
          kFragment * countLines(pattern.getShape(), transposed))
    return 0;
  const RowPlan &plan = getRowPlan(stream, pattern, transposed);
  auto find = [&] {
    int rows = 0;
    for (int next = kMinHeight;
         next <= kFragment && hasBlocks(stream, plan, next); next *= 2)
      rows = next;
    return BlockHeight{rows};
  };
  return stream.memoize<BlockHeight>(pattern, {transposed}, find).rows;
}

void multiplyBlocks(Stream &stream, const SpmmArgs &args, int height,
                    const Buffer &result) {
  const RowPlan &plan = getRowPlan(stream, args.pattern, args.transposed);
  int64_t strips = divideUp(args.x.getSize(-1), kStrip);
  dispatchFactor(args.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    launch<SumShared<T>>(
        stream, plan.numRows / height * strips, blockSumKernel<T>,
        Blocks(plan, height), args.values.getData<T>(), asRows<T>(args.x),
        Output<T>(result), getEpilogue<float>(args), unsigned(strips));
  });
}

void sampleBlocks(Stream &stream, const SddmmArgs &args, int height,
                  const Buffer &result) {
  const RowPlan &plan = getRowPlan(stream, args.pattern, /*transposed=*/false);
  int64_t parts = divideUp(args.pattern.getNumEntries() / plan.numRows,
                           int64_t(kWarps) * kFragment);
  dispatchFactor(args.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    launch<DotStage<T>[kWarps]>(
        stream, plan.numRows / height * parts, blockDotKernel<T>,
        Blocks(plan, height), asRows<T>(args.x), asRows<T>(args.y),
        float(args.alpha), result.getData<float>(), unsigned(parts));
  });
}

} // namespace sgrad::runtime::cuda
