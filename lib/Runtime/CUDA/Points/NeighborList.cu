//===- NeighborList.cu - Periodic neighbour lists -------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Lattice.h"

namespace sgrad::runtime::cuda {
namespace {

struct Loops {
  int64_t findSingularCell(PeriodicList list) const {
    // Every cell is inverted, whatever the others give.
    return findFirst(stream, list.numCells, [=] __device__(int64_t cell) {
      return !list.invert(cell);
    });
  }

  std::pair<Buffer, int64_t> countImages(PeriodicList list,
                                         int64_t numAtoms) const {
    Offsets firsts =
        computeOffsets(stream, numAtoms, [=] __device__(int64_t atom) {
          return list.findShifts(atom).getCount();
        });
    return {firsts.offsets, firsts.total};
  }

  void placeAtoms(PeriodicList list, int64_t numAtoms,
                  const Buffer &firsts) const {
    const int64_t *first = firsts.getData<int64_t>();
    forEach(stream, numAtoms,
            [=] __device__(int64_t atom) { list.place(atom, first[atom]); });
  }

  Buffer findPairs(const SearchArgs &args) const {
    return kernels::search(device, args);
  }

  Buffer selectEdges(PeriodicList list) const {
    return select(stream, list.numPairs,
                  [=] __device__(int64_t pair) { return list.isEdge(pair); });
  }

  void writeEdges(PeriodicList list, const Buffer &pairs) const {
    const int64_t *pair = pairs.getData<int64_t>();
    forEach(stream, list.numEdges,
            [=] __device__(int64_t edge) { list.write(pair[edge], edge); });
  }

  CudaDevice &device;
  Stream &stream = device.getStream();
};

} // namespace

static NeighborListResults neighborList(CudaDevice &device,
                                        const NeighborListArgs &args) {
  return buildNeighborList(device, Loops{device}, args);
}

static const RegisterKernels<neighborList> registration;

} // namespace sgrad::runtime::cuda
