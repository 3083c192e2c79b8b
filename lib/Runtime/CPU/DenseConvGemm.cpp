//===- DenseConvGemm.cpp - Convolution as im2col and GEMM -----------------===//
//
// The unfolded x (im2col) has a row for each channel and tap of the window, and
// a column for each image and output position, and y = weight * unfolded. Only
// one tile of it exists at a time on each thread. The tiles follow from the
// sizes alone, so the number of threads does not change the result.
//
//===----------------------------------------------------------------------===//

#include "CPU/Algorithms.h"
#include "CPU/DenseConv.h"
#include "CPU/Gemm.h"

namespace sgrad::runtime::cpu {
namespace {

/// The largest tile: its columns, its unfolded rows and its output channels.
constexpr int64_t kColumns = 384, kRows = 288, kChannels = 256;
constexpr int64_t kEnoughTasks = 32;

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

/// Nearly equal parts of a range, of at most `limit`.
struct Parts {
  Parts(Range whole, int64_t limit)
      : whole(whole), count(divideCeil(whole.size(), limit)),
        step(divideCeil(whole.size(), count)) {
    if (limit % 16 == 0)
      step = divideCeil(step, 16) * 16;
    count = divideCeil(whole.size(), step);
  }
  Range operator[](int64_t i) const {
    return {whole.begin + i * step,
            std::min(whole.end, whole.begin + (i + 1) * step)};
  }

  Range whole;
  int64_t count, step;
};

/// A range of columns, with room for a tile of the unfolded x and one of y.
template <typename T>
class Tile {
public:
  Tile(CPUDevice &device, const ConvProblem &problem)
      : problem(problem),
        scratch(device.allocateArray<T>(
            std::min(kColumns, problem.images * problem.outSize) *
            (getMaxRows() + std::min(kChannels, problem.outChannels)))) {}

  void select(Range newColumns) {
    columns = newColumns;
    runs.clear();
    const auto &[depth, height, width] = problem.axes;
    for (int64_t column = columns.begin; column < columns.end;
         column += runs.back().length) {
      int64_t line = column / width.out, w = column % width.out;
      runs.push_back({column - columns.begin,
                      std::min(width.out - w, columns.end - column),
                      column / problem.outSize,
                      line / height.out % depth.out * depth.stride,
                      line % height.out * height.stride, w});
    }
  }

  int64_t getWidth() const { return columns.size(); }
  T *getUnfolded() const { return scratch.data(); }
  T *getOutputs() const { return scratch.data() + getWidth() * getMaxRows(); }

  void unfold(Range rows) const {
    std::fill_n(getUnfolded(), rows.size() * getWidth(), T(0));
    forEachElement(rows, [](T &unfolded, T &input) { unfolded = input; });
  }
  /// Adds the unfolded tile to x.
  void fold(Range rows) const {
    forEachElement(rows, [](T &unfolded, T &input) { input += unfolded; });
  }

  void loadOutputs(Range channels) const {
    forEachOutputLine(channels, [](T *tile, T *y, int64_t count) {
      std::copy_n(y, count, tile);
    });
  }
  void storeOutputs(Range channels) const {
    forEachOutputLine(channels, [](T *tile, T *y, int64_t count) {
      std::copy_n(tile, count, y);
    });
  }

private:
  /// Columns on one line of an image. `d` and `h` are multiplied by the stride.
  struct Run {
    int64_t column, length, image, d, h, w;
  };

  int64_t getMaxRows() const {
    return std::min(kRows, problem.inChannels * problem.taps);
  }

  /// Pairs the tile's elements with those of x, leaving out the padding.
  template <typename Fn>
  void forEachElement(Range rows, const Fn &fn) const {
    const auto &[depth, height, width] = problem.axes;
    const int64_t taps = problem.taps, inSize = problem.inSize;
    const int64_t step = taps * getWidth(), stride = width.stride;
    for (int64_t row = rows.begin; row < std::min(rows.end, rows.begin + taps);
         ++row) {
      auto [tapD, tapH, tapW] = problem.splitTap(row % taps);
      int64_t shift = tapW * width.dilation - width.padding;
      auto [low, high] = width.clip(shift, width.out);
      int64_t channel = row / taps, channels = divideCeil(rows.end - row, taps);
      for (const Run &run : runs) {
        int64_t d = run.d + tapD * depth.dilation - depth.padding;
        int64_t h = run.h + tapH * height.dilation - height.padding;
        int64_t w = std::max(run.w, low);
        int64_t count = std::min(run.w + run.length, high) - w;
        if (d < 0 || d >= depth.in || h < 0 || h >= height.in || count <= 0)
          continue;
        T *tile = getUnfolded() + (row - rows.begin) * getWidth() + run.column +
                  (w - run.w);
        T *x = problem.x.getData<T>() +
               (run.image * problem.inChannels + channel) * inSize +
               (d * height.in + h) * width.in + (w * stride + shift);
        for (int64_t c = 0; c < channels; ++c)
          forEachStrided(count, stride,
                         [&fn, to = tile + c * step, from = x + c * inSize](
                             int64_t i, int64_t j) { fn(to[i], from[j]); });
      }
    }
  }

  template <typename Fn>
  void forEachOutputLine(Range channels, const Fn &fn) const {
    int64_t size = problem.outSize;
    for (int64_t column = columns.begin; column < columns.end;) {
      int64_t image = column / size, position = column % size;
      int64_t count = std::min(size - position, columns.end - column);
      for (int64_t o = channels.begin; o < channels.end; ++o)
        fn(getOutputs() + (o - channels.begin) * getWidth() + column -
               columns.begin,
           problem.y.getData<T>() + (image * problem.outChannels + o) * size +
               position,
           count);
      column += count;
    }
  }

  const ConvProblem &problem;
  Array<T> scratch;
  Range columns{0, 0};
  std::vector<Run> runs;
};

template <typename T>
class GemmConvolution {
public:
  GemmConvolution(CPUDevice &device, const ConvProblem &problem)
      : device(device), problem(problem),
        numRows(problem.inChannels * problem.taps),
        allColumns({0, problem.images * problem.outSize}, kColumns),
        allRows({0, numRows}, kRows),
        outputs({0, problem.outChannels}, kChannels),
        weight{problem.weight.getData<T>(), numRows} {}

  void computeOutput() const {
    forEachTask(allColumns.count * outputs.count, [&](Tile<T> &tile,
                                                      int64_t task) {
      Range channels = outputs[task / allColumns.count];
      tile.select(allColumns[task % allColumns.count]);
      for (int64_t i = 0; i < allRows.count; ++i) {
        tile.unfold(allRows[i]);
        serialGemm<T>(channels.size(), tile.getWidth(), allRows[i].size(),
                      weight.from(channels.begin, allRows[i].begin),
                      {tile.getUnfolded(), tile.getWidth()}, tile.getOutputs(),
                      tile.getWidth(), /*accumulate=*/i > 0);
      }
      tile.storeOutputs(channels);
    });
  }

  /// Windows overlap, so a task owns whole channels of whole images.
  void computeInputGradient() const {
    Parts images({0, problem.images}, divideCeil(kColumns, problem.outSize));
    int64_t rowsPerTask = images.count > 1 ? kRows : kRows / 4;
    Parts inputs({0, problem.inChannels},
                 std::max<int64_t>(1, rowsPerTask / problem.taps));
    forEachTask(images.count * inputs.count, [&](Tile<T> &tile, int64_t task) {
      Range group = images[task / inputs.count];
      Range channels = inputs[task % inputs.count];
      for (int64_t image = group.begin; image < group.end; ++image)
        std::fill_n(problem.x.getData<T>() +
                        (image * problem.inChannels + channels.begin) *
                            problem.inSize,
                    channels.size() * problem.inSize, T(0));
      Parts columns(
          {group.begin * problem.outSize, group.end * problem.outSize},
          kColumns);
      Parts rows({channels.begin * problem.taps, channels.end * problem.taps},
                 kRows);
      for (int64_t i = 0; i < columns.count; ++i) {
        tile.select(columns[i]);
        for (int64_t j = 0; j < rows.count; ++j)
          addInputGradient(tile, rows[j]);
      }
    });
  }

  /// With few tiles of the weight, the columns are split too, and the partial
  /// sums added in order.
  void computeWeightGradient() const {
    int64_t tiles = allRows.count * outputs.count;
    Parts splits({0, allColumns.count},
                 divideCeil(allColumns.count, divideCeil(kEnoughTasks, tiles)));
    int64_t size = problem.weight.getNumElements();
    Buffer partials = splits.count == 1 ? problem.weight
                                        : device.allocate(getElement<T>(),
                                                          {splits.count, size});
    forEachTask(splits.count * tiles, [&](Tile<T> &tile, int64_t task) {
      Range rows = allRows[task % allRows.count], split = splits[task / tiles];
      Range channels = outputs[task % tiles / allRows.count];
      T *out = partials.getData<T>() + task / tiles * size +
               channels.begin * numRows + rows.begin;
      for (int64_t i = split.begin; i < split.end; ++i) {
        tile.select(allColumns[i]);
        tile.unfold(rows);
        tile.loadOutputs(channels);
        serialGemm<T>(channels.size(), rows.size(), tile.getWidth(),
                      {tile.getOutputs(), tile.getWidth()},
                      {tile.getUnfolded(), tile.getWidth(), true}, out, numRows,
                      /*accumulate=*/i > split.begin);
      }
    });
    if (splits.count > 1)
      sumPartials(device, partials, problem.weight);
  }

private:
  template <typename Fn>
  void forEachTask(int64_t count, const Fn &fn) const {
    double work = double(problem.y.getNumElements()) * numRows;
    device.parallelFor(count, work, [&](int64_t begin, int64_t end) {
      Tile<T> tile(device, problem);
      for (int64_t task = begin; task < end; ++task)
        fn(tile, task);
    });
  }

  void addInputGradient(const Tile<T> &tile, Range rows) const {
    MatrixRef<T> transposed{weight.data, numRows, true};
    for (int64_t i = 0; i < outputs.count; ++i) {
      tile.loadOutputs(outputs[i]);
      serialGemm<T>(rows.size(), tile.getWidth(), outputs[i].size(),
                    transposed.from(rows.begin, outputs[i].begin),
                    {tile.getOutputs(), tile.getWidth()}, tile.getUnfolded(),
                    tile.getWidth(), /*accumulate=*/i > 0);
    }
    tile.fold(rows);
  }

  CPUDevice &device;
  const ConvProblem &problem;
  const int64_t numRows;
  const Parts allColumns, allRows, outputs;
  const MatrixRef<T> weight;
};

} // namespace

void convolveByGemm(CPUDevice &device, const ConvProblem &problem) {
  dispatchFloat(problem.x.getElement(), [&](auto zero) {
    GemmConvolution<decltype(zero)> convolution(device, problem);
    if (problem.pass == ConvPass::Output)
      convolution.computeOutput();
    else if (problem.pass == ConvPass::InputGradient)
      convolution.computeInputGradient();
    else
      convolution.computeWeightGradient();
  });
}

} // namespace sgrad::runtime::cpu
