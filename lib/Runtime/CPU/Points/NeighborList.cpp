//===- NeighborList.cpp - Periodic neighbour lists ------------------------===//

#include "CPU/Device/Algorithms.h"
#include "Lattice.h"

namespace sgrad::runtime::cpu {
namespace {

struct Loops {
  /// Of a step, for one atom or one pair.
  static constexpr double kCost = 40;

  int64_t findSingularCell(const PeriodicList &list) const {
    return findFirst(device, list.numCells,
                     [&](int64_t cell) { return !list.invert(cell); });
  }

  std::pair<Buffer, int64_t> countImages(const PeriodicList &list,
                                         int64_t numAtoms) const {
    auto firsts = device.allocateArray<int64_t>(numAtoms);
    int64_t total = 0;
    for (int64_t atom = 0; atom < numAtoms; ++atom)
      firsts[atom] =
          std::exchange(total, total + list.findShifts(atom).getCount());
    return {firsts.getBuffer(), total};
  }

  void placeAtoms(const PeriodicList &list, int64_t numAtoms,
                  const Buffer &firsts) const {
    device.forEach(numAtoms, kCost, [&](int64_t atom) {
      list.place(atom, firsts.getData<int64_t>()[atom]);
    });
  }

  Buffer selectEdges(const PeriodicList &list) const {
    auto isEdge = device.allocateArray<bool>(list.numPairs);
    device.forEach(list.numPairs, kCost,
                   [&](int64_t pair) { isEdge[pair] = list.isEdge(pair); });
    return findAll(device, list.numPairs,
                   [&](int64_t pair) { return isEdge[pair]; })
        .getBuffer();
  }

  void writeEdges(const PeriodicList &list, const Buffer &pairs) const {
    device.forEach(list.numEdges, kCost, [&](int64_t edge) {
      list.write(pairs.getData<int64_t>()[edge], edge);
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
