//===- DenseConvRepair.cpp - Takes padding out of a convolution's NaNs ----===//
//
// A convolution is a sum over the taps that fall inside x. The fast kernels
// also multiply by the zeros that stand for padding and for idle vector lanes,
// which changes nothing unless the other factor is infinite or NaN. Then the
// result is NaN, so only NaNs can be wrong, and this file computes those again
// term by term. A few probes rule that out for finite operands.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "DenseConv.h"

#include <cmath>

namespace sgrad::runtime::cpu {
namespace {

/// Where the input, the tap and the output of a product lie in their channels.
struct Positions {
  int64_t in, tap, out;
};

/// Calls `fn(positions)` for each product along the axes from `dim` on that has
/// the position `fixed` in the array that the pass computes. Stops, and returns
/// false, once `fn` does.
template <typename Fn>
bool forEachProduct(const ConvProblem &problem,
                    const std::array<int64_t, 3> &fixed, const Fn &fn,
                    int dim = 0, Positions outer = {0, 0, 0}) {
  if (dim == 3)
    return fn(outer);
  const ConvAxis &axis = problem.axes[dim];
  bool fixesTap = problem.pass == ConvPass::WeightGradient;
  for (int64_t i = 0; i < (fixesTap ? axis.out : axis.window); ++i) {
    int64_t tap = fixesTap ? fixed[dim] : i, out = fixesTap ? i : fixed[dim];
    int64_t shift = tap * axis.dilation - axis.padding;
    if (problem.pass == ConvPass::InputGradient) {
      if ((fixed[dim] - shift) % axis.stride != 0)
        continue;
      out = (fixed[dim] - shift) / axis.stride;
    }
    int64_t in = out * axis.stride + shift;
    if (in >= 0 && in < axis.in && out >= 0 && out < axis.out &&
        !forEachProduct(problem, fixed, fn, dim + 1,
                        {outer.in * axis.in + in, outer.tap * axis.window + tap,
                         outer.out * axis.out + out}))
      return false;
  }
  return true;
}

template <typename T>
class Repair {
public:
  Repair(CPUDevice &device, const ConvProblem &problem)
      : device(device), problem(problem), x(problem.x.getData<T>()),
        weight(problem.weight.getData<T>()), y(problem.y.getData<T>()),
        groupInputs(problem.weight.getSize(1)),
        groupOutputs(problem.outChannels * groupInputs / problem.inChannels) {}

  void repairOutput() const {
    // A weight that is not finite shows in every output of its channel.
    if (areFinite(y, problem.outChannels, problem.outSize))
      return;
    replaceNaNs(y, problem.images * problem.outChannels, &ConvAxis::out,
                [&](int64_t plane, const auto &addPlanes) {
                  int64_t o = plane % problem.outChannels;
                  for (int64_t c = 0; c < groupInputs; ++c)
                    addPlanes(getInput(plane / problem.outChannels, o, c),
                              &Positions::in, getWeight(o, c), &Positions::tap);
                });
  }

  void repairInputGradient() const {
    if (areFinite(weight, problem.weight.getNumElements(), 1))
      return;
    replaceNaNs(x, problem.images * problem.inChannels, &ConvAxis::in,
                [&](int64_t plane, const auto &addPlanes) {
                  int64_t c = plane % problem.inChannels;
                  int64_t first = c / groupInputs * groupOutputs;
                  for (int64_t o = first; o < first + groupOutputs; ++o)
                    addPlanes(getOutput(plane / problem.inChannels, o),
                              &Positions::out, getWeight(o, c % groupInputs),
                              &Positions::tap);
                });
  }

  void repairWeightGradient() const {
    if (areFinite(weight, problem.weight.getNumElements(), 1))
      return;
    replaceNaNs(weight, problem.outChannels * groupInputs, &ConvAxis::window,
                [&](int64_t plane, const auto &addPlanes) {
                  int64_t o = plane / groupInputs, c = plane % groupInputs;
                  for (int64_t image = 0; image < problem.images; ++image)
                    addPlanes(getInput(image, o, c), &Positions::in,
                              getOutput(image, o), &Positions::out);
                });
  }

private:
  bool areFinite(const T *data, int64_t count, int64_t step) const {
    return findFirst(device, count, [=](int64_t i) {
             return !std::isfinite(data[i * step]);
           }) < 0;
  }

  /// The `c`th of the input channels that output channel `o` reads.
  const T *getInput(int64_t image, int64_t o, int64_t c) const {
    return x +
           (image * problem.inChannels + o / groupOutputs * groupInputs + c) *
               problem.inSize;
  }
  const T *getWeight(int64_t o, int64_t c) const {
    return weight + (o * groupInputs + c) * problem.taps;
  }
  const T *getOutput(int64_t image, int64_t o) const {
    return y + (image * problem.outChannels + o) * problem.outSize;
  }

  /// `result` is `planes` arrays whose sizes are each axis's `extent`.
  /// `listFactors(plane, addPlanes)` names the pairs of planes whose products
  /// make up one of them.
  template <typename Fn>
  void replaceNaNs(T *result, int64_t planes, int64_t ConvAxis::*extent,
                   const Fn &listFactors) const {
    int64_t height = problem.axes[1].*extent, width = problem.axes[2].*extent;
    int64_t size = problem.axes[0].*extent * height * width;
    device.forEach(planes * size, problem.taps, [&](int64_t i) {
      if (!std::isnan(result[i]))
        return;
      double sum = 0;
      listFactors(i / size, [&](const T *lhs, int64_t Positions::*inLhs,
                                const T *rhs, int64_t Positions::*inRhs) {
        // A true NaN ends the sum, so operands full of them cost little.
        if (!std::isnan(sum))
          forEachProduct(
              problem,
              {i % size / width / height, i / width % height, i % width},
              [&](Positions at) {
                sum += Accumulator<T>(lhs[at.*inLhs]) * rhs[at.*inRhs];
                return !std::isnan(sum);
              });
      });
      result[i] = T(sum);
    });
  }

  CPUDevice &device;
  const ConvProblem &problem;
  T *x, *weight, *y;
  /// The channels of one group.
  const int64_t groupInputs, groupOutputs;
};

} // namespace

void repairConvolution(CPUDevice &device, const ConvProblem &problem) {
  dispatchFloat(problem.x.getElement(), [&](auto zero) {
    Repair<decltype(zero)> repair(device, problem);
    switch (problem.pass) {
    case ConvPass::Output:
      return repair.repairOutput();
    case ConvPass::InputGradient:
      return repair.repairInputGradient();
    case ConvPass::WeightGradient:
      return repair.repairWeightGradient();
    }
  });
}

} // namespace sgrad::runtime::cpu
