//===- DenseConvGrid.h - A layout in which a tap is a shift -----*- C++ -*-===//
//
// A channel of x is split into *phases*, by its coordinates' remainders modulo
// the stride, and each phase is padded with zeros to a *plane* of one common
// shape. The outputs have places in such a plane too. Each tap then reads one
// phase at a constant distance from the output, so a vector of outputs is a
// vector of inputs, and nothing needs unfolding.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONVGRID_H
#define SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONVGRID_H

#include "DenseConv.h"

namespace sgrad::runtime::cpu {

/// Where some positions of one channel of x or y, in all images, lie in a
/// plane.
struct Placement {
  struct Axis {
    int64_t count, planeStep, arrayStep;
  };
  /// The last has a `planeStep` of 1.
  std::array<Axis, 4> axes;
  int64_t planeStart = 0, arrayStart = 0;

  int64_t size() const {
    return axes[0].count * axes[1].count * axes[2].count * axes[3].count;
  }

  /// Calls `fn(in plane, in array, length)` for the lines that make up the
  /// positions [begin, end).
  template <typename Fn>
  void forEachLine(int64_t begin, int64_t end, const Fn &fn) const {
    std::array<int64_t, 4> at;
    for (int64_t dim = 3, rest = begin; dim >= 0; rest /= axes[dim--].count)
      at[dim] = rest % axes[dim].count;
    while (begin < end) {
      int64_t inPlane = planeStart, inArray = arrayStart;
      for (int dim = 0; dim < 4; ++dim) {
        inPlane += at[dim] * axes[dim].planeStep;
        inArray += at[dim] * axes[dim].arrayStep;
      }
      int64_t length = std::min(axes[3].count - at[3], end - begin);
      fn(inPlane, inArray, length);
      begin += length;
      at[3] = 0;
      for (int dim = 2; dim >= 0 && ++at[dim] == axes[dim].count; --dim)
        at[dim] = 0;
    }
  }
};

/// Channels in planes. Vectors may start at any place that a tap shifts to.
struct Planes {
  Buffer storage;
  /// In elements.
  int64_t start, channelStep;

  template <typename T>
  const T *getData() const {
    return storage.getData<T>() + start;
  }
};

class ConvGrid {
public:
  struct Tap {
    /// Its place in the window, and how far after an output its input lies.
    int64_t index, shift;
  };
  /// Taps that meet only padding are left out, and so are phases without taps.
  struct Phase {
    Placement inputs;
    std::vector<Tap> taps;
  };

  explicit ConvGrid(const ConvProblem &problem);

  /// A channel has a plane for each phase, `planeStep` apart.
  Planes spreadInputs(CPUDevice &device) const;
  Planes spreadOutputs(CPUDevice &device) const;

  Placement outputs;
  std::vector<Phase> phases;
  int64_t planeStep = 0;

private:
  Planes spread(CPUDevice &device, const Buffer &array,
                const std::vector<Placement> &placements) const;

  const ConvProblem &problem;
  int64_t maxShift = 0;
  /// Whether x or y serves as its own planes.
  bool isInPlace = false;
};

/// The vectors of a plane that hold some of a placement's positions. Side by
/// side, their lanes are the columns of a tile.
struct Cover {
  struct Line {
    int64_t column, inArray, length;
  };

  Cover(const Placement &placement, int64_t begin, int64_t end, int64_t lanes);

  std::vector<int64_t> starts;
  std::vector<Line> lines;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONVGRID_H
