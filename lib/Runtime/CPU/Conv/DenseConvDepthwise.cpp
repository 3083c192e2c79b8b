//===- DenseConvDepthwise.cpp - The direct depthwise convolution ----------===//
//
// One channel of x is copied into zero-padded grids, one for each phase (the
// position modulo the stride), and y is given the same line lengths. A tap of
// the window is then a fixed offset in flat arrays, so the vector loops know no
// lines, edges or strides. DenseConvRepair.cpp undoes what the zeros do to
// infinities.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "DenseConv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Conv/DenseConvDepthwise.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
class Depthwise {
  using A = Accumulator<T>;

public:
  Depthwise(CPUDevice &device, const ConvProblem &problem)
      : problem(problem), multiplier(problem.outChannels / problem.inChannels) {
    for (int dim = 0; dim < 3; ++dim) {
      const ConvAxis &axis = problem.axes[dim];
      extent[dim] = axis.out + (axis.window - 1) * axis.dilation / axis.stride;
    }
    gridSize =
        divideCeil(getNumElements({extent.begin(), extent.end()}), kStep) *
        kStep;
    groupTaps();
    outLength = gridSize - reach;
    // Vector loops run past a grid's end, and the input's gradient reads y from
    // before its start.
    pitch = gridSize + reach + kStep;
    scratch = Array<A>(device.allocateZeros(
        getElement<A>(), {int64_t(phases.size()) + multiplier + 1, pitch}));
  }

  void computeOutput(int64_t plane) {
    loadInput(plane);
    for (int64_t m = 0; m < multiplier; ++m) {
      terms.clear();
      for (size_t i = 0; i < phases.size(); ++i)
        for (Tap tap : phases[i].taps)
          terms.push_back(
              {getInputGrid(i) + tap.offset, getWeights(plane, m)[tap.index]});
      sumTerms(getOutputGrid(0), outLength);
      pairOutput(plane, m, getOutputGrid(0),
                 [](A &grid, T &y) { y = T(grid); });
    }
  }

  void computeInputGradient(int64_t plane) {
    loadOutputs(plane);
    std::fill_n(problem.x.getData<T>() + plane * problem.inSize, problem.inSize,
                T(0));
    for (size_t i = 0; i < phases.size(); ++i) {
      terms.clear();
      for (int64_t m = 0; m < multiplier; ++m)
        for (Tap tap : phases[i].taps)
          terms.push_back(
              {getOutputGrid(m) - tap.offset, getWeights(plane, m)[tap.index]});
      sumTerms(getInputGrid(i), gridSize);
      pairInput(plane, i, [](A &grid, T &x) { x = T(grid); });
    }
  }

  /// `partials` is [images, the weight's elements].
  void computeWeightGradient(int64_t plane, A *partials) {
    loadInput(plane);
    loadOutputs(plane);
    for (int64_t m = 0; m < multiplier; ++m)
      for (size_t i = 0; i < phases.size(); ++i)
        for (Tap tap : phases[i].taps)
          partials[(plane * multiplier + m) * problem.taps + tap.index] =
              dot(getOutputGrid(m), getInputGrid(i) + tap.offset);
  }

private:
  using D = hn::ScalableTag<A>;
  static constexpr int kVectors = 8;
  static constexpr int64_t kStep = kVectors * kLanes<D>;
  using Point = std::array<int64_t, 3>;

  struct Tap {
    int64_t index, offset;
  };
  /// Point i of its grid is the input i * stride + shift, where that is one.
  struct Phase {
    Point shift, begin, end;
    std::vector<Tap> taps;
  };
  struct Term {
    const A *data;
    A weight;
  };

  void groupTaps() {
    for (int64_t index = 0; index < problem.taps; ++index) {
      Point tap = problem.splitTap(index);
      Phase phase;
      int64_t offset = 0;
      for (int dim = 0; dim < 3; ++dim) {
        const ConvAxis &axis = problem.axes[dim];
        int64_t distance = tap[dim] * axis.dilation;
        phase.shift[dim] = distance % axis.stride - axis.padding;
        std::tie(phase.begin[dim], phase.end[dim]) =
            axis.clip(phase.shift[dim], extent[dim]);
        offset = offset * extent[dim] + distance / axis.stride;
      }
      size_t i = 0;
      while (i < phases.size() && phases[i].shift != phase.shift)
        ++i;
      if (i == phases.size())
        phases.push_back(phase);
      phases[i].taps.push_back({index, offset});
      reach = std::max(reach, offset);
    }
  }

  A *getInputGrid(int64_t phase) const { return &scratch[phase * pitch]; }
  A *getOutputGrid(int64_t m) const {
    return getInputGrid(phases.size() + m) + pitch;
  }
  const T *getWeights(int64_t plane, int64_t m) const {
    return problem.weight.getData<T>() +
           (plane % problem.inChannels * multiplier + m) * problem.taps;
  }

  template <typename Fn>
  HWY_INLINE void pairLine(A *grid, T *array, int64_t count, int64_t stride,
                           const Fn &fn) const {
    forEachStrided(count, stride,
                   [&](int64_t i, int64_t j) { fn(grid[i], array[j]); });
  }

  template <typename Fn>
  void pairInput(int64_t plane, int64_t index, const Fn &fn) const {
    const auto &[depth, height, width] = problem.axes;
    const auto &[shift, begin, end, taps] = phases[index];
    if (begin[2] == end[2])
      return;
    T *x = problem.x.getData<T>() + plane * problem.inSize +
           (begin[2] * width.stride + shift[2]);
    for (int64_t d = begin[0]; d < end[0]; ++d)
      for (int64_t h = begin[1]; h < end[1]; ++h)
        pairLine(getInputGrid(index) + (d * extent[1] + h) * extent[2] +
                     begin[2],
                 x + ((d * depth.stride + shift[0]) * height.in +
                      h * height.stride + shift[1]) *
                         width.in,
                 end[2] - begin[2], width.stride, fn);
  }

  template <typename Fn>
  void pairOutput(int64_t plane, int64_t m, A *grid, const Fn &fn) const {
    const auto &[depth, height, width] = problem.axes;
    T *y = problem.y.getData<T>() + (plane * multiplier + m) * problem.outSize;
    for (int64_t d = 0; d < depth.out; ++d)
      for (int64_t h = 0; h < height.out; ++h, y += width.out)
        pairLine(grid + (d * extent[1] + h) * extent[2], y, width.out, 1, fn);
  }

  void loadInput(int64_t plane) const {
    for (size_t i = 0; i < phases.size(); ++i)
      pairInput(plane, i, [](A &grid, T &x) { grid = x; });
  }
  void loadOutputs(int64_t plane) const {
    for (int64_t m = 0; m < multiplier; ++m)
      pairOutput(plane, m, getOutputGrid(m), [](A &grid, T &y) { grid = y; });
  }

  void sumTerms(A *to, int64_t length) const {
    D d;
    for (int64_t i = 0; i < length; i += kStep) {
      hn::Vec<D> sums[kVectors];
      SGRAD_UNROLL
      for (auto &sum : sums)
        sum = hn::Zero(d);
      for (Term term : terms) {
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[v] =
              hn::MulAdd(hn::Set(d, term.weight),
                         hn::LoadU(d, term.data + i + v * kLanes<D>), sums[v]);
      }
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        hn::StoreU(sums[v], d, to + i + v * kLanes<D>);
    }
  }

  A dot(const A *x, const A *y) const {
    constexpr int kChains = 4;
    D d;
    hn::Vec<D> sums[kChains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d),
                                hn::Zero(d)};
    for (int64_t i = 0; i < outLength;) {
      SGRAD_UNROLL
      for (int chain = 0; chain < kChains; ++chain, i += kLanes<D>)
        sums[chain] =
            hn::MulAdd(hn::LoadU(d, x + i), hn::LoadU(d, y + i), sums[chain]);
    }
    return sumLanes(
        d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }

  const ConvProblem &problem;
  const int64_t multiplier;
  Point extent;
  /// `reach` is the largest offset of a tap.
  int64_t gridSize = 0, outLength = 0, reach = 0, pitch = 0;
  std::vector<Phase> phases;
  std::vector<Term> terms;
  Array<A> scratch;
};

template <typename T>
void convolvePlanesOf(CPUDevice &device, const ConvProblem &problem,
                      Accumulator<T> *partials, int64_t begin, int64_t end) {
  Depthwise<T> depthwise(device, problem);
  for (int64_t plane = begin; plane < end; ++plane) {
    if (problem.pass == ConvPass::Output)
      depthwise.computeOutput(plane);
    else if (problem.pass == ConvPass::InputGradient)
      depthwise.computeInputGradient(plane);
    else
      depthwise.computeWeightGradient(plane, partials);
  }
}

void convolvePlanes(CPUDevice &device, const ConvProblem &problem,
                    const Buffer &partials, int64_t begin, int64_t end) {
  dispatchFloat(problem.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    convolvePlanesOf<T>(device, problem, partials.getData<Accumulator<T>>(),
                        begin, end);
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(convolvePlanes);

void convolveDepthwise(CPUDevice &device, const ConvProblem &problem) {
  Buffer partials;
  if (problem.pass == ConvPass::WeightGradient)
    partials =
        device.allocate(getAccumulatorElement(problem.x.getElement()),
                        {problem.images, problem.weight.getNumElements()});
  auto *kernel = HWY_DYNAMIC_DISPATCH(convolvePlanes);
  device.parallelFor(problem.images * problem.inChannels,
                     double(problem.y.getNumElements()) * problem.taps,
                     [&](int64_t begin, int64_t end) {
                       kernel(device, problem, partials, begin, end);
                     });
  if (partials)
    sumPartials(device, partials, problem.weight);
}

} // namespace sgrad::runtime::cpu
#endif
