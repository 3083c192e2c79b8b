//===- NeighborList.cpp - Periodic neighbour lists ------------------------===//

#include "CPU/Device/Algorithms.h"
#include "Lattice.h"

#include <cfloat>

namespace sgrad::runtime::cpu {
namespace {

struct Loops {
  /// Of a step, for one atom or one pair.
  static constexpr double kCost = 40;

  /// Gives `step` a copy of the list, which its stores cannot alias.
  template <typename Fn>
  void forEach(const PeriodicList &list, int64_t count, const Fn &step) const {
    device.parallelFor(count, kCost * count, [&](int64_t begin, int64_t end) {
      const PeriodicList own = list;
      for (int64_t i = begin; i < end; ++i)
        step(own, i);
    });
  }

  int64_t findSingularCell(const PeriodicList &list) const {
    return findFirst(device, list.numCells,
                     [&](int64_t cell) { return !list.invert(cell); });
  }

  std::pair<Buffer, int64_t> countImages(const PeriodicList &list,
                                         int64_t numAtoms) const {
    auto firsts = device.allocateArray<int64_t>(numAtoms);
    forEach(list, numAtoms, [&](const PeriodicList &own, int64_t atom) {
      firsts[atom] = own.findShifts(atom).getCount();
    });
    int64_t total = 0;
    for (int64_t &first : firsts)
      total += std::exchange(first, total);
    return {firsts.getBuffer(), total};
  }

  void placeAtoms(const PeriodicList &list, int64_t numAtoms,
                  const Buffer &firsts) const {
    const auto *first = firsts.getData<int64_t>();
    forEach(list, numAtoms, [=](const PeriodicList &own, int64_t atom) {
      own.place(atom, first[atom]);
    });
  }

  /// Searches in f32, which has twice the lanes, if the margin covers that.
  Buffer findPairs(SearchArgs args) const {
    const double most = args.radius * PeriodicList::kMargin / (4 * FLT_EPSILON);
    bool fits = args.radius > 1e-10 && args.radius < 1e10;
    auto narrow = [&](const Buffer &points) {
      Buffer result = device.allocate(SGRAD_F32, points.getShape());
      const double *from = points.getData<double>();
      std::transform(from, from + points.getNumElements(),
                     result.getData<float>(), [&](double x) {
                       fits &= std::abs(x) < most;
                       return float(x);
                     });
      return result;
    };
    if (Buffer x = narrow(args.x), y = narrow(args.y); fits)
      std::tie(args.x, args.y) = std::pair(x, y);
    return kernels::search(device, args);
  }

  Buffer selectEdges(const PeriodicList &list) const {
    auto flags = device.allocateArray<bool>(list.numPairs);
    bool *isEdge = flags.data();
    forEach(list, list.numPairs, [=](const PeriodicList &own, int64_t pair) {
      isEdge[pair] = own.isEdge(pair);
    });
    return findAll(device, list.numPairs,
                   [=](int64_t pair) { return isEdge[pair]; })
        .getBuffer();
  }

  void writeEdges(const PeriodicList &list, const Buffer &pairs) const {
    const auto *pair = pairs.getData<int64_t>();
    forEach(list, list.numEdges, [=](const PeriodicList &own, int64_t edge) {
      own.write(pair[edge], edge);
    });
  }

  CPUDevice &device;
};

} // namespace

static NeighborListResults neighborList(CPUDevice &device,
                                        const NeighborListArgs &args) {
  return buildNeighborList(device, Loops{device}, args);
}

static const RegisterKernels<neighborList> registration;

} // namespace sgrad::runtime::cpu
