//===- DenseConvDirect.cpp - Convolution over all channels ----------------===//
//
// Vectors run along the positions of a `ConvGrid`. A *term* is a channel and a
// tap, and has an offset in the planes. The output and the input's gradient sum
// terms times broadcast weights, and the weight's gradient is the dot products
// of terms with the cotangent. Tasks follow from the sizes alone, so the number
// of threads does not change the result.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "DenseConvGrid.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Conv/DenseConvDirect.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

/// Nearly equal parts of [0, size), in multiples of `unit`.
struct Parts {
  Parts(int64_t size, int64_t limit, int64_t unit = 1)
      : size(size),
        step(divideCeil(divideCeil(size, divideCeil(size, limit)), unit) *
             unit),
        count(divideCeil(size, step)) {}
  std::pair<int64_t, int64_t> operator[](int64_t i) const {
    return {i * step, std::min(size, (i + 1) * step)};
  }

  int64_t size, step, count;
};

struct Terms {
  void add(int64_t offset, int64_t weight) {
    offsets.push_back(offset);
    weights.push_back(weight);
  }
  int64_t size() const { return int64_t(offsets.size()); }

  /// In the planes, and in the weights of the result's first channel.
  std::vector<int64_t> offsets, weights;
};

template <typename T>
class Convolution {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kWidth = kLanes<D>;
  /// The sums in registers: channels by vectors, or channels by terms.
  static constexpr int kRows = 6, kVectors = kRegisters / 8;
  static constexpr int kDotRows = 4, kDotTerms = kRegisters * 3 / 16;

public:
  Convolution(CPUDevice &device, const ConvProblem &problem)
      : device(device), problem(problem), grid(problem),
        filterSize(problem.inChannels * problem.taps) {}

  void computeOutput() const {
    if (grid.phases.empty())
      return clear(problem.y);
    Planes x = grid.spreadInputs(device);
    sumTerms(x, listInputTerms(x), filterSize, grid.outputs, problem.y);
  }

  void computeInputGradient() const {
    int64_t reached = 0;
    for (const ConvGrid::Phase &phase : grid.phases)
      reached += phase.inputs.size();
    if (reached < problem.images * problem.inSize)
      clear(problem.x);
    Planes y = grid.spreadOutputs(device);
    for (const ConvGrid::Phase &phase : grid.phases) {
      Terms terms;
      for (int64_t o = 0; o < problem.outChannels; ++o)
        for (ConvGrid::Tap tap : phase.taps)
          terms.add(o * y.channelStep - tap.shift, o * filterSize + tap.index);
      sumTerms(y, terms, problem.taps, phase.inputs, problem.x);
    }
  }

  /// With few blocks of the weight, the positions are split too, and the
  /// partial sums added in order.
  void computeWeightGradient() const {
    constexpr int64_t kEnoughTasks = 32;
    if (grid.phases.empty())
      return clear(problem.weight);
    Planes x = grid.spreadInputs(device);
    Terms terms = listInputTerms(x);
    Parts chunks(grid.outputs.size(), 4096 / sizeof(T), 16);
    Parts channels(problem.outChannels, 64, kDotRows);
    Parts blocks(terms.size(), problem.taps > 1 ? 576 : 48, kDotTerms);
    // A task loads the cotangent once for all its blocks.
    Parts groups(blocks.count, divideCeil(576, blocks.step));
    const int64_t tiles = channels.count * groups.count;
    Parts splits(chunks.count,
                 divideCeil(chunks.count, divideCeil(kEnoughTasks, tiles)));
    const int64_t size = problem.weight.getNumElements();
    Buffer partials = splits.count == 1 ? problem.weight
                                        : device.allocate(getElement<T>(),
                                                          {splits.count, size});
    clear(partials);
    double cost = double(splits.step) * chunks.step * size / tiles;
    device.forEach(splits.count * tiles, cost, [&](int64_t task) {
      auto [firstChannel, endChannel] = channels[task % channels.count];
      auto [firstBlock, endBlock] = groups[task % tiles / channels.count];
      T *out = partials.getData<T>() + task / tiles * size +
               firstChannel * filterSize;
      for (auto [i, end] = splits[task / tiles]; i < end; ++i) {
        Cover cover(grid.outputs, chunks[i].first, chunks[i].second, kWidth);
        Array<T> y = loadCotangent(cover, firstChannel, endChannel);
        for (int64_t block = firstBlock; block < endBlock; ++block)
          addDots(x, terms, blocks[block], cover, y.data(),
                  endChannel - firstChannel, out);
      }
    });
    if (splits.count > 1)
      sumPartials(device, partials, problem.weight);
  }

private:
  void clear(const Buffer &buffer) const {
    T *data = buffer.getData<T>();
    int64_t count = buffer.getNumElements();
    device.parallelFor(count, count, [=](int64_t begin, int64_t end) {
      std::fill(data + begin, data + end, T(0));
    });
  }

  Terms listInputTerms(const Planes &x) const {
    Terms terms;
    for (int64_t c = 0; c < problem.inChannels; ++c) {
      int64_t plane = c * x.channelStep;
      for (const ConvGrid::Phase &phase : grid.phases) {
        for (ConvGrid::Tap tap : phase.taps)
          terms.add(plane + tap.shift, c * problem.taps + tap.index);
        plane += grid.planeStep;
      }
    }
    return terms;
  }

  /// Rows an odd number of vectors apart do not evict each other.
  static int64_t getTileStride(const Cover &cover) {
    return int64_t(cover.starts.size() | 1) * kWidth;
  }

  /// Sets the positions `placement` of each channel of `result`, whose weights
  /// lie `weightStep` apart.
  void sumTerms(const Planes &planes, const Terms &terms, int64_t weightStep,
                const Placement &placement, const Buffer &result) const {
    const int64_t count = result.getSize(1), depth = terms.size();
    const int64_t size = result.getNumElements(2, result.getRank());
    const int64_t panels = divideCeil(count, kRows);
    auto packed = device.allocateArray<T>(panels * depth * kRows);
    device.forEach(panels, 2.0 * depth * kRows, [&](int64_t panel) {
      for (int64_t i = 0; i < kRows; ++i) {
        const T *from = problem.weight.getData<T>() +
                        std::min(panel * kRows + i, count - 1) * weightStep;
        T *to = &packed[panel * depth * kRows + i];
        for (int64_t k = 0; k < depth; ++k)
          to[k * kRows] = from[terms.weights[k]];
      }
    });

    Parts chunks(placement.size(), 2048 / sizeof(T), 64);
    Parts channels(count, 11 * kRows, kRows);
    // Without taps to share them, each term has cache lines of its own.
    Parts steps(depth, problem.taps > 1 ? 288 : 64);
    double cost = double(chunks.step) * channels.step * depth;
    device.forEach(chunks.count * channels.count, cost, [&](int64_t task) {
      auto [begin, end] = chunks[task / channels.count];
      auto [first, last] = channels[task % channels.count];
      Cover cover(placement, begin, end, kWidth);
      const auto vectors = int64_t(cover.starts.size());
      const int64_t stride = getTileStride(cover);
      auto tile = device.allocateArray<T>(channels.step * stride);
      for (int64_t step = 0; step < steps.count; ++step) {
        auto [k, stop] = steps[step];
        for (int64_t v = 0, width; v < vectors; v += width) {
          width = v + kVectors <= vectors ? kVectors : 1;
          for (int64_t row = first; row < last; row += kRows)
            (width == 1 ? sumTile<kRows, 1>
             : last - row > 4
                 ? sumTile<kRows, kVectors>
                 : sumTile<4, kVectors>)(planes.getData<T>(), &cover.starts[v],
                                         &terms.offsets[k], stop - k,
                                         &packed[row * depth + k * kRows],
                                         &tile[(row - first) * stride +
                                               v * kWidth],
                                         stride, step > 0);
        }
      }
      for (int64_t row = first; row < last; ++row)
        for (Cover::Line line : cover.lines)
          forEachStrided(line.length, placement.axes[3].arrayStep,
                         [from = &tile[(row - first) * stride + line.column],
                          to = result.getData<T>() + row * size + line.inArray](
                             int64_t i, int64_t j) { to[j] = from[i]; });
    });
  }

  template <int kHeight, int kCount>
  static HWY_NOINLINE void
  sumTile(const T *planes, const int64_t *starts, const int64_t *offsets,
          int64_t depth, const T *weights, T *out, int64_t stride, bool adds) {
    const D d;
    const T *from[kCount];
    V sums[kHeight][kCount];
    SGRAD_UNROLL for (int j = 0; j < kCount; ++j) {
      from[j] = keepAddress(planes + starts[j]);
      SGRAD_UNROLL for (int i = 0; i < kHeight; ++i) {
        sums[i][j] =
            adds ? hn::Load(d, out + i * stride + j * kWidth) : hn::Zero(d);
      }
    }
    for (int64_t k = 0; k < depth; ++k, weights += kRows) {
      V x[kCount];
      SGRAD_UNROLL for (int j = 0; j < kCount; ++j) {
        x[j] = hn::LoadU(d, from[j] + offsets[k]);
        keepInRegister(x[j]);
      }
      SGRAD_UNROLL for (int i = 0; i < kHeight; ++i) {
        V weight = hn::Set(d, weights[i]);
        SGRAD_UNROLL for (int j = 0; j < kCount; ++j) {
          sums[i][j] = hn::MulAdd(weight, x[j], sums[i][j]);
        }
      }
    }
    SGRAD_UNROLL for (int i = 0; i < kHeight; ++i) {
      SGRAD_UNROLL for (int j = 0; j < kCount; ++j) {
        hn::Store(sums[i][j], d, out + i * stride + j * kWidth);
      }
    }
  }

  /// The channels [first, end) at the cover's columns, and zeros in between.
  Array<T> loadCotangent(const Cover &cover, int64_t first, int64_t end) const {
    const int64_t stride = getTileStride(cover);
    const int64_t rows = divideCeil(end - first, kDotRows) * kDotRows;
    auto tile = device.allocateArray<T>(rows * stride);
    for (int64_t row = 0; row < rows; ++row) {
      T *to = &tile[row * stride];
      std::fill_n(to, stride, T(0));
      if (first + row >= end)
        continue;
      const T *from = problem.y.getData<T>() + (first + row) * problem.outSize;
      for (Cover::Line line : cover.lines)
        forEachStrided(line.length, grid.outputs.axes[3].arrayStep,
                       [to = to + line.column, from = from + line.inArray](
                           int64_t i, int64_t j) { to[i] = from[j]; });
    }
    return tile;
  }

  /// Adds to the filters at `out` the dot products of `y`'s rows with a block
  /// of the terms.
  void addDots(const Planes &x, const Terms &terms,
               std::pair<int64_t, int64_t> block, const Cover &cover,
               const T *y, int64_t rows, T *out) const {
    const int64_t stride = getTileStride(cover);
    for (int64_t row = 0; row < rows; row += kDotRows) {
      for (auto [k, end] = block; k < end; k += kDotTerms) {
        const T *from[kDotTerms];
        for (int64_t j = 0; j < kDotTerms; ++j)
          from[j] = x.getData<T>() + terms.offsets[std::min(k + j, end - 1)];
        T dots[kDotTerms][kDotRows] = {};
        dotTile(from, cover.starts, y + row * stride, stride, dots);
        for (int64_t j = 0; j < kDotTerms && k + j < end; ++j)
          for (int64_t i = 0; i < kDotRows && row + i < rows; ++i)
            out[(row + i) * filterSize + terms.weights[k + j]] += dots[j][i];
      }
    }
  }

  static HWY_NOINLINE void dotTile(const T *const *terms,
                                   const std::vector<int64_t> &starts,
                                   const T *y, int64_t stride,
                                   T (*dots)[kDotRows]) {
    const D d;
    const T *from[kDotTerms];
    V sums[kDotTerms][kDotRows];
    SGRAD_UNROLL for (int j = 0; j < kDotTerms; ++j) {
      from[j] = terms[j];
      SGRAD_UNROLL for (int i = 0; i < kDotRows; ++i) sums[j][i] = hn::Zero(d);
    }
    for (int64_t start : starts) {
      V x[kDotTerms];
      SGRAD_UNROLL for (int j = 0; j < kDotTerms; ++j) {
        x[j] = hn::LoadU(d, from[j] + start);
        keepInRegister(x[j]);
      }
      SGRAD_UNROLL for (int i = 0; i < kDotRows; ++i) {
        V row = hn::Load(d, y + i * stride);
        keepInRegister(row);
        SGRAD_UNROLL for (int j = 0; j < kDotTerms; ++j) {
          sums[j][i] = hn::MulAdd(row, x[j], sums[j][i]);
        }
      }
      y += kWidth;
    }
    SGRAD_UNROLL for (int j = 0; j < kDotTerms; ++j) {
      addLaneSums4(d, sums[j], dots[j]);
    }
  }

  CPUDevice &device;
  const ConvProblem &problem;
  const ConvGrid grid;
  const int64_t filterSize;
};

template <typename T>
void runPassOf(CPUDevice &device, const ConvProblem &problem) {
  Convolution<T> convolution(device, problem);
  if (problem.pass == ConvPass::Output)
    convolution.computeOutput();
  else if (problem.pass == ConvPass::InputGradient)
    convolution.computeInputGradient();
  else
    convolution.computeWeightGradient();
}

void runPass(CPUDevice &device, const ConvProblem &problem) {
  dispatchFloat(problem.x.getElement(),
                [&](auto zero) { runPassOf<decltype(zero)>(device, problem); });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(runPass);

void convolveAllChannels(CPUDevice &device, const ConvProblem &problem) {
  HWY_DYNAMIC_DISPATCH(runPass)(device, problem);
}

} // namespace sgrad::runtime::cpu
#endif
