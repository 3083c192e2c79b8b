//===- GradientCheck.cpp - Gradients beside finite differences ------------===//
//
// The objective is the sum of each result times its cotangent. A gradient
// passes if it lies between the objective's slopes to the left and to the
// right, give or take their errors, which also admits either side of a kink.
//
//===----------------------------------------------------------------------===//

#include "GradientCheck.h"

#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Random.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace sgrad::run {

using namespace runtime;

static double load(const Buffer &buffer, int64_t i) {
  return dispatchAnyFloat(buffer.getElement(), [&](auto zero) -> double {
    return buffer.getData<decltype(zero)>()[i];
  });
}

static void store(const Buffer &buffer, int64_t i, double value) {
  dispatchAnyFloat(buffer.getElement(), [&](auto zero) {
    buffer.getData<decltype(zero)>()[i] = decltype(zero)(value);
  });
}

static double getEpsilon(const Buffer &buffer) {
  return dispatchAnyFloat(buffer.getElement(), [](auto zero) -> double {
    using T = decltype(zero);
    if constexpr (kIsHalf<T>)
      return T::kEpsilon;
    else
      return std::numeric_limits<T>::epsilon();
  });
}

Tensors drawCotangents(const Tensors &results, Device &host) {
  Tensors cotangents;
  for (Tensor tensor : results) {
    if (!isFloat(tensor.values.getElement()))
      continue;
    SgradElement element = tensor.values.getElement();
    Buffer draws = runtime::kernels::uniform(
        host, {/*seed=*/int64_t(cotangents.size()), tensor.values.getShape(),
               getAccumulatorElement(element)});
    tensor.values = host.allocate(element, draws.getShape());
    for (int64_t i = 0; i < draws.getNumElements(); ++i)
      store(tensor.values, i, load(draws, i));
    cotangents.push_back(tensor);
  }
  return cotangents;
}

/// All positions of a small tensor, or a seeded sample.
static std::vector<int64_t> choosePositions(int64_t size) {
  constexpr int64_t kMaxProbes = 64;
  std::mt19937_64 random(size);
  std::vector<int64_t> positions(std::min(size, kMaxProbes));
  for (int64_t i = 0; i < int64_t(positions.size()); ++i)
    positions[i] = size <= kMaxProbes ? i : int64_t(random() % size);
  return positions;
}

namespace {

/// A number with a bound on its rounding error.
struct Estimate {
  double value = 0, error = 0;
};

class GradientChecker {
public:
  GradientChecker(const Program &program, const Evaluate &evaluate,
                  const Tensors &arguments, Device &host)
      : program(program), evaluate(evaluate), arguments(arguments), host(host),
        outputs(evaluate(arguments)) {}

  void check(size_t gradient, std::optional<double> tolerance,
             std::ostream &out) const {
    size_t output = program.numResults + gradient;
    const std::string &name = program.outputNames[output];
    const Buffer &values = outputs[output].values;
    std::vector<std::pair<int64_t, Estimate>> probes;
    double largest = 0, worst = 0;
    for (int64_t position : choosePositions(values.getNumElements())) {
      Estimate slope = getCentralSlope(program.wrt[gradient], position);
      if (!std::isfinite(slope.value))
        continue;
      probes.emplace_back(position, slope);
      largest = std::max(largest, std::abs(slope.value));
    }
    if (probes.empty() && values.getNumElements() > 0)
      fail("cannot check ", name, ": the results are not finite");

    for (auto [position, slope] : probes) {
      double value = load(values, position);
      double allowed =
          slope.error +
          (tolerance ? *tolerance * largest
                     : std::sqrt(getEpsilon(values)) * std::abs(slope.value));
      if (std::abs(value - slope.value) > allowed)
        allowed += getBend(program.wrt[gradient], position);
      if (!(std::abs(value - slope.value) <= allowed))
        fail("element ", position, " of ", name, " is ", value,
             ", but finite differences give ", slope.value, " +- ", allowed);
      worst = std::max(worst, std::abs(value - slope.value));
    }
    out << name << " agrees with finite differences at " << probes.size()
        << " of " << values.getNumElements() << " elements, within " << worst
        << "\n";
  }

private:
  Buffer getWeights(const Tensor &cotangent, const Tensor &result) const {
    return result.pattern ? host.align(cotangent.values, *cotangent.pattern,
                                       *result.pattern)
                          : cotangent.values;
  }

  /// Only the elements that changed count, and so only their rounding.
  Estimate getChange(const Tensors &moved) const {
    constexpr double kUnitsInLastPlace = 8;
    Estimate change;
    const Tensor *cotangent = arguments.data() + program.getNumParameters();
    for (size_t k = 0; k < program.numResults; ++k) {
      const Tensor &before = outputs[k], &after = moved[k];
      if (!isFloat(before.values.getElement()))
        continue;
      Buffer values = getWeights(after, before);
      if (values.getShape() != before.values.getShape() ||
          (after.pattern && !runtime::kernels::areEqual(
                                host, {*after.pattern, *before.pattern})))
        return {std::nan(""), 0};
      Buffer weights = getWeights(*cotangent++, before);
      double unit = kUnitsInLastPlace * getEpsilon(values), largest = 0;
      for (int64_t i = 0; i < values.getNumElements(); ++i) {
        double from = load(before.values, i), to = load(values, i);
        double weight = load(weights, i);
        if (weight == 0 || (from == to && std::isinf(from)))
          continue;
        largest = std::max(largest, std::abs(weight * from));
        change.value += weight * (to - from);
        change.error += from == to ? 0 : unit * std::abs(weight * from);
      }
      // A change can also be lost to rounding altogether.
      change.error += unit * largest;
    }
    return change;
  }

  Estimate getSlope(int64_t parameter, int64_t position, double side) const {
    Tensors moved = arguments;
    const Buffer &source = arguments[parameter].values;
    Buffer copy = host.allocate(source.getElement(), source.getShape());
    host.copy(copy.getData(), source.getData(), source.getBytes());
    moved[parameter].values = copy;
    double x = load(source, position);
    store(copy, position,
          x + side * std::cbrt(getEpsilon(copy)) * std::max(1.0, std::abs(x)));
    double step = load(copy, position) - x;
    try {
      Estimate change = getChange(evaluate(moved));
      return {change.value / step, change.error / std::abs(step)};
    } catch (const Error &) {
      // The step left the function's domain.
      return {std::nan(""), 0};
    }
  }

  Estimate getCentralSlope(int64_t parameter, int64_t position) const {
    Estimate left = getSlope(parameter, position, -1);
    Estimate right = getSlope(parameter, position, 1);
    return {(left.value + right.value) / 2,
            std::abs(right.value - left.value) / 2 + left.error + right.error};
  }

  /// How far curvature moves the slope on the smoother side. Without a kink the
  /// two sides move apart, but one kink can put both beyond the gradient.
  double getBend(int64_t parameter, int64_t position) const {
    auto onSide = [&](double side) {
      return std::abs(getSlope(parameter, position, 2 * side).value -
                      getSlope(parameter, position, side).value);
    };
    return 2 * std::fmin(onSide(-1), onSide(1));
  }

  const Program &program;
  const Evaluate &evaluate;
  const Tensors &arguments;
  Device &host;
  Tensors outputs;
};

} // namespace

void checkGradients(const Program &program, const Evaluate &evaluate,
                    const Tensors &arguments, std::optional<double> tolerance,
                    Device &host, std::ostream &out) {
  GradientChecker checker(program, evaluate, arguments, host);
  for (size_t gradient = 0; gradient < program.wrt.size(); ++gradient)
    checker.check(gradient, tolerance, out);
}

} // namespace sgrad::run
