//===- DenseConvGrid.cpp - A layout in which a tap is a shift -------------===//

#include "DenseConvGrid.h"

#include <map>

namespace sgrad::runtime::cpu {
namespace {

/// The most that a vector has.
constexpr int64_t kMaxLanes = 16;

/// The taps of one axis that reach x.
struct AxisTaps {
  explicit AxisTaps(const ConvAxis &axis) {
    int64_t last = 0;
    for (int64_t tap = 0; tap < axis.window; ++tap) {
      int64_t offset = tap * axis.dilation - axis.padding;
      if (auto [begin, end] = axis.clip(offset, axis.out); begin == end)
        continue;
      last = -divideCeil(-offset, axis.stride);
      if (byRemainder.empty())
        first = last;
      byRemainder[offset - last * axis.stride].push_back({tap, last - first});
    }
    length = axis.out + last - first;
  }

  std::map<int64_t, std::vector<ConvGrid::Tap>> byRemainder;
  /// Place i of the plane holds input (i + first) * stride + remainder.
  int64_t first = 0, length;
};

} // namespace

ConvGrid::ConvGrid(const ConvProblem &problem) : problem(problem) {
  const auto &axes = problem.axes;
  const AxisTaps taps[] = {AxisTaps(axes[0]), AxisTaps(axes[1]),
                           AxisTaps(axes[2])};
  // Short lines would leave many lanes on padding, so a line is then one
  // position of all images.
  const bool imagesLast = axes[2].out < 12 && taps[2].length > axes[2].out &&
                          problem.images > axes[2].out;
  int64_t steps[3], size = imagesLast ? problem.images : 1;
  for (int dim = 2; dim >= 0; --dim)
    steps[dim] = std::exchange(size, checkedProduct(size, taps[dim].length));
  const int64_t imageStep =
      imagesLast ? 1
                 : std::exchange(size, checkedProduct(size, problem.images));
  // An odd number of cache lines keeps the planes in different sets.
  planeStep = (divideCeil(size, kMaxLanes) | 1) * kMaxLanes;

  outputs.axes[0] = {problem.images, imageStep,
                     problem.outChannels * problem.outSize};
  phases.push_back({{}, {{0, 0}}});
  phases[0].inputs.axes[0] = {problem.images, imageStep,
                              problem.inChannels * problem.inSize};
  int64_t inStep = problem.inSize, outStep = problem.outSize;
  for (int dim = 0; dim < 3; ++dim) {
    const ConvAxis &axis = axes[dim];
    const int64_t first = taps[dim].first,
                  skipped = std::max<int64_t>(first, 0);
    inStep /= axis.in;
    outputs.axes[dim + 1] = {axis.out, steps[dim], outStep /= axis.out};
    maxShift += (taps[dim].length - axis.out) * steps[dim];
    for (const Phase &outer : std::exchange(phases, {})) {
      for (const auto &[remainder, own] : taps[dim].byRemainder) {
        Phase &phase = phases.emplace_back(Phase{outer.inputs, {}});
        int64_t end = std::min(first + taps[dim].length,
                               divideCeil(axis.in - remainder, axis.stride));
        phase.inputs.axes[dim + 1] = {end - skipped, steps[dim],
                                      std::min(axis.stride, axis.in) * inStep};
        phase.inputs.planeStart += (skipped - first) * steps[dim];
        phase.inputs.arrayStart += (skipped * axis.stride + remainder) * inStep;
        for (Tap before : outer.taps)
          for (Tap tap : own)
            phase.taps.push_back({before.index * axis.window + tap.index,
                                  before.shift + tap.shift * steps[dim]});
      }
    }
  }

  isInPlace = problem.taps == 1 && problem.inSize == problem.outSize &&
              problem.inSize % kMaxLanes == 0 && phases.size() == 1 &&
              phases[0].inputs.size() == problem.images * problem.inSize;
  auto arrange = [&](Placement &placement) {
    auto &own = placement.axes;
    if (imagesLast)
      std::rotate(own.begin(), own.begin() + 1, own.end());
    // The array that is read decides how far apart the images are.
    if (isInPlace)
      own[0].planeStep =
          problem.inSize * (problem.pass == ConvPass::InputGradient
                                ? problem.outChannels
                                : problem.inChannels);
    for (int dim = 2; dim >= 0 && own[dim].planeStep == own[3].count &&
                      own[dim].arrayStep == own[3].count * own[3].arrayStep;
         --dim)
      own[3].count *= std::exchange(own[dim].count, 1);
  };
  arrange(outputs);
  for (Phase &phase : phases)
    arrange(phase.inputs);
}

Planes ConvGrid::spread(CPUDevice &device, const Buffer &array,
                        const std::vector<Placement> &placements) const {
  const int64_t size = array.getNumElements(2, array.getRank());
  if (isInPlace)
    return {array, 0, size};
  const auto count = int64_t(placements.size());
  const int64_t planes = array.getSize(1) * count;
  const int64_t margin = (maxShift / kMaxLanes + 1) * kMaxLanes;
  Buffer storage = device.allocate(
      array.getElement(), {checkedProduct(planes, planeStep) + 2 * margin});
  dispatchFloat(array.getElement(), [&](auto zero) {
    using T = decltype(zero);
    T *first = std::fill_n(storage.getData<T>(), margin, zero);
    std::fill_n(first + planes * planeStep, margin, zero);
    device.forEach(planes, planeStep, [&](int64_t i) {
      const Placement &placement = placements[i % count];
      const T *channel = array.getData<T>() + i / count * size;
      T *plane = first + i * planeStep;
      // A few lines at a time, so that the zeros are still in the cache.
      constexpr int64_t kZeros = 2048;
      int64_t cleared = 0;
      placement.forEachLine(
          0, placement.size(), [&](int64_t to, int64_t from, int64_t length) {
            if (to + length > cleared) {
              int64_t end = std::min(planeStep, to + length + kZeros);
              std::fill(plane + std::exchange(cleared, end), plane + end, zero);
            }
            forEachStrided(length, placement.axes[3].arrayStep,
                           [to = plane + to, from = channel + from](
                               int64_t i, int64_t j) { to[i] = from[j]; });
          });
      std::fill(plane + cleared, plane + planeStep, zero);
    });
  });
  return {storage, margin, count * planeStep};
}

Planes ConvGrid::spreadInputs(CPUDevice &device) const {
  std::vector<Placement> placements;
  placements.reserve(phases.size());
  for (const Phase &phase : phases)
    placements.push_back(phase.inputs);
  return spread(device, problem.x, placements);
}

Planes ConvGrid::spreadOutputs(CPUDevice &device) const {
  return spread(device, problem.y, {outputs});
}

Cover::Cover(const Placement &placement, int64_t begin, int64_t end,
             int64_t lanes) {
  placement.forEachLine(
      begin, end, [&](int64_t inPlane, int64_t inArray, int64_t length) {
        if (starts.empty() || inPlane >= starts.back() + lanes)
          starts.push_back(inPlane);
        int64_t column = (int64_t(starts.size()) - 1) * lanes;
        lines.push_back({column + inPlane - starts.back(), inArray, length});
        while (starts.back() + lanes < inPlane + length)
          starts.push_back(starts.back() + lanes);
      });
}

} // namespace sgrad::runtime::cpu
