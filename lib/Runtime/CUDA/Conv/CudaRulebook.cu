//===- CudaRulebook.cu - Finds the neighbours of sparse sites -------------===//
//
// Sites are sorted 64-bit keys, and there is no hash table. The taps along W
// are neighbours in that order, so they share one binary search and a short
// linear scan: nine searches for a 3x3x3 window.
//
//===----------------------------------------------------------------------===//

#include "CudaRulebook.h"

#include "Axis.cuh"
#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "CUDA/Patterns/CudaPattern.cuh"
#include "Checks.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::cuda {
namespace {

class CudaRulebook final : public Rulebook {
public:
  CudaRulebook(const SiteWindow &window, const Pattern &input,
               Ref<const Neighbours> neighbours)
      : Rulebook(window, &input,
                 neighbours->output ? neighbours->output.get() : &input),
        neighbours(std::move(neighbours)) {}

  const Ref<const Neighbours> neighbours;
};

struct Grid {
  Axis d, h, w;
};

Grid makeGrid(const Shape &inputs, const Shape &outputs,
              const SiteWindow &window) {
  auto makeAxis = [&](int axis) -> Axis {
    return {inputs[axis + 1],    outputs[axis + 1],    window.size[axis],
            window.stride[axis], window.padding[axis], window.dilation[axis]};
  };
  return {makeAxis(0), makeAxis(1), makeAxis(2)};
}

/// Gives the number of cells.
int64_t checkKeysFit(const Shape &shape) {
  // A margin keeps the arithmetic on coordinates in range too.
  int64_t cells = 1;
  for (int64_t size : shape)
    if (__builtin_mul_overflow(cells, greatest<int64_t>(size, 1), &cells) ||
        cells > int64_t(1) << 62)
      fail("the grid ", formatShape(shape),
           " is too large for a 64-bit key: it may have at most 2^62 cells");
  return cells;
}

/// The distinct cells of `shape` among `count` row-major keys. A negative key
/// names none.
template <typename GetKey>
PatternRef collectSites(Stream &stream, const Shape &shape, int64_t count,
                        GetKey getKey) {
  auto cells = uint64_t(checkKeysFit(shape));
  Sorted sorted =
      sortBy(stream, count, countBits(cells + 1), [=] __device__(int64_t i) {
        return least<uint64_t>(getKey(i), cells);
      });
  const uint64_t *key = sorted.keys.get();
  Offsets places = computeOffsets(stream, count, [=] __device__(int64_t i) {
    return key[i] < cells && (i == 0 || key[i - 1] != key[i]);
  });
  Buffer list = allocateList(stream, 4, places.total);
  Coordinates to(list);
  PerLevel sizes(shape);
  const int64_t *place = places.get();
  forEach(stream, count, [=] __device__(int64_t i) {
    if (place[i + 1] != place[i])
      to.unflatten(place[i], int64_t(key[i]), sizes, to.rank);
  });
  return makeRef<CudaPattern>(shape, list);
}

/// Calls `body` with the key of each output cell whose window holds site i.
template <typename Body>
__device__ __forceinline__ void forEachOutput(const Grid &grid,
                                              const Coordinates &sites,
                                              int64_t i, Body body) {
  grid.d.forEachOutput(sites.at(1, i), [&](int64_t, int64_t d) {
    int64_t plane = sites.at(0, i) * grid.d.outputs + d;
    grid.h.forEachOutput(sites.at(2, i), [&](int64_t, int64_t h) {
      grid.w.forEachOutput(sites.at(3, i), [&](int64_t, int64_t w) {
        body((plane * grid.h.outputs + h) * grid.w.outputs + w);
      });
    });
  });
}

PatternRef findOutputs(Stream &stream, const Pattern &input, Grid grid) {
  Shape shape = {input.getShape()[0], grid.d.outputs, grid.h.outputs,
                 grid.w.outputs};
  checkKeysFit(shape);
  Coordinates sites = view(input);
  if (!grid.d.overlaps() && !grid.h.overlaps() && !grid.w.overlaps())
    return collectSites(stream, shape, sites.count, [=] __device__(int64_t i) {
      int64_t only = -1;
      forEachOutput(grid, sites, i, [&](int64_t key) { only = key; });
      return only;
    });

  Offsets reached =
      computeOffsets(stream, sites.count, [=] __device__(int64_t i) {
        return grid.d.countOutputs(sites.at(1, i)) *
               grid.h.countOutputs(sites.at(2, i)) *
               grid.w.countOutputs(sites.at(3, i));
      });
  Array<int64_t> candidates = stream.allocate<int64_t>({reached.total});
  int64_t *candidate = candidates.get();
  const int64_t *first = reached.get();
  forEach(stream, sites.count, [=] __device__(int64_t i) {
    int64_t next = first[i];
    forEachOutput(grid, sites, i,
                  [&](int64_t key) { candidate[next++] = key; });
  });
  return collectSites(stream, shape, reached.total,
                      [=] __device__(int64_t i) { return candidate[i]; });
}

/// Every cell that the windows of `output` read.
PatternRef spreadSites(Stream &stream, const Pattern &output, Grid grid) {
  Shape shape = {output.getShape()[0], grid.d.inputs, grid.h.inputs,
                 grid.w.inputs};
  Coordinates sites = view(output);
  int64_t taps = grid.d.taps * grid.h.taps * grid.w.taps;
  return collectSites(
      stream, shape, sites.count * taps, [=] __device__(int64_t i) {
        int64_t site = i / taps, line = i % taps / grid.w.taps;
        int64_t d = grid.d.getInput(sites.at(1, site), line / grid.h.taps);
        int64_t h = grid.h.getInput(sites.at(2, site), line % grid.h.taps);
        int64_t w = grid.w.getInput(sites.at(3, site), i % grid.w.taps);
        if (!grid.d.contains(d) || !grid.h.contains(h) || !grid.w.contains(w))
          return int64_t(-1);
        int64_t plane = sites.at(0, site) * grid.d.inputs + d;
        return (plane * grid.h.inputs + h) * grid.w.inputs + w;
      });
}

Array<int32_t> findInputs(Stream &stream, const Pattern &input,
                          const Pattern &output, Grid grid) {
  Coordinates in = view(input), out = view(output);
  Array<int64_t> keys = stream.allocate<int64_t>({in.count});
  int64_t *key = keys.get();
  PerLevel sizes(input.getShape());
  forEach(stream, in.count,
          [=] __device__(int64_t i) { key[i] = in.flatten(i, sizes, 4); });

  int64_t taps = getNumElements({grid.d.taps, grid.h.taps, grid.w.taps});
  Array<int32_t> table = stream.allocate<int32_t>({taps, out.count});
  int32_t *found = table.get();
  forEach(stream, taps / grid.w.taps * out.count, [=] __device__(int64_t i) {
    int64_t site = i % out.count, line = i / out.count;
    int64_t d = grid.d.getInput(out.at(1, site), line / grid.h.taps);
    int64_t h = grid.h.getInput(out.at(2, site), line % grid.h.taps);
    int64_t w = grid.w.getInput(out.at(3, site), 0);
    int64_t base = 0, next = in.count;
    if (grid.d.contains(d) && grid.h.contains(h)) {
      base = ((out.at(0, site) * grid.d.inputs + d) * grid.h.inputs + h) *
             grid.w.inputs;
      next = partitionPoint(0, in.count,
                            [&](int64_t j) { return key[j] < base + w; });
    }
    for (int64_t tap = 0; tap < grid.w.taps; ++tap, w += grid.w.dilation) {
      while (next < in.count && key[next] < base + w)
        ++next;
      bool hit = grid.w.contains(w) && next < in.count && key[next] == base + w;
      found[(line * grid.w.taps + tap) * out.count + site] =
          hit ? int32_t(next) : -1;
    }
  });
  return table;
}

Array<int32_t> reverseTable(Stream &stream, const Array<int32_t> &table,
                            int64_t numInputs) {
  Array<int32_t> result(
      stream.allocateFilled(SGRAD_I32, {table.getSize(0), numInputs}, 0xFF));
  const int32_t *input = table.get();
  int32_t *output = result.get();
  int64_t numOutputs = table.getSize(1);
  forEach(stream, table.getNumElements(), [=] __device__(int64_t i) {
    if (input[i] >= 0)
      output[i / numOutputs * numInputs + input[i]] = int32_t(i % numOutputs);
  });
  return result;
}

Ref<const Neighbours> search(Stream &stream, const Pattern &sites,
                             const SiteWindow &window) {
  const Shape &shape = sites.getShape();
  checkWindow(window);
  checkKeysFit(shape);
  Shape outputs = getOutputGrid(shape, window);
  if (window.generative) {
    // It is an ordinary window from the new sites to the given ones.
    Grid grid = makeGrid(outputs, shape, window);
    PatternRef spread = spreadSites(stream, sites, grid);
    return makeRef<Neighbours>(
        spread, sites.getNumEntries(),
        reverseTable(stream, findInputs(stream, *spread, sites, grid),
                     spread->getNumEntries()));
  }
  Grid grid = makeGrid(shape, outputs, window);
  PatternRef output;
  if (!window.submanifold)
    output = findOutputs(stream, sites, grid);
  return makeRef<Neighbours>(
      output, sites.getNumEntries(),
      findInputs(stream, sites, output ? *output : sites, grid));
}

PairList listPairs(Stream &stream, const Array<int32_t> &table,
                   int64_t numInputs) {
  const int32_t *found = table.get();
  int64_t taps = table.getSize(0), sites = table.getSize(1);
  Array<int64_t> places =
      scanCounts(stream, taps * sites,
                 [=] __device__(int64_t i) { return found[i] >= 0; });
  int64_t capacity = taps * least(sites, numInputs);
  PairList pairs{stream.allocate<int32_t>({capacity}),
                 stream.allocate<int32_t>({capacity}),
                 stream.allocate<int64_t>({taps + 1})};
  const int64_t *place = places.get();
  int32_t *input = pairs.inputs.get(), *output = pairs.outputs.get();
  int64_t *offset = pairs.tapOffsets.get();
  forEach(stream, taps * sites + taps + 1, [=] __device__(int64_t i) {
    if (int64_t tap = i - taps * sites; tap >= 0) {
      offset[tap] = place[tap * sites];
    } else if (found[i] >= 0) {
      input[place[i]] = found[i];
      output[place[i]] = int32_t(i % sites);
    }
  });
  return pairs;
}

} // namespace

const Array<int32_t> &Neighbours::getTable(Stream &stream,
                                           bool reversed) const {
  if (!reversed)
    return table;
  return stream.memoize<Array<int32_t>>(
      *this, {}, [&] { return reverseTable(stream, table, numInputs); });
}

const PairList &Neighbours::getPairs(Stream &stream) const {
  return stream.memoize<PairList>(
      *this, {}, [&] { return listPairs(stream, table, numInputs); });
}

const Neighbours &getNeighbours(const Rulebook &rulebook) {
  // Refuses a rulebook of another kind of device.
  getList(*rulebook.input);
  return *static_cast<const CudaRulebook &>(rulebook).neighbours;
}

static Ref<const Rulebook> findRulebook(CudaDevice &device,
                                        const Pattern &sites,
                                        const SiteWindow &window) {
  return makeRef<CudaRulebook>(
      window, sites,
      device.getStream().memoize<Ref<const Neighbours>>(
          sites, getMemoKey(window),
          [&] { return search(device.getStream(), sites, window); }));
}

static Ref<const Rulebook> getRulebook(CudaDevice &device,
                                       const RulebookArgs &args) {
  return findRulebook(device, args.sites, getSiteWindow(args));
}

static Ref<const Rulebook>
getGenerativeRulebook(CudaDevice &device, const GenerativeRulebookArgs &args) {
  return findRulebook(device, args.sites, getGenerativeWindow(args));
}

static Buffer getPairs(CudaDevice &device, const PairsArgs &args) {
  Stream &stream = device.getStream();
  const PairList &pairs = getNeighbours(args.rulebook).getPairs(stream);
  int64_t taps = pairs.tapOffsets.getSize(0) - 1;
  const int64_t *offsets = pairs.tapOffsets.get();
  Buffer result = allocateList(stream, 3, stream.read(offsets + taps));
  Coordinates to(result);
  const int32_t *input = pairs.inputs.get(), *output = pairs.outputs.get();
  forEach(stream, to.count, [=] __device__(int64_t i) {
    to.at(0, i) = findSegment(offsets, taps, i);
    to.at(1, i) = input[i];
    to.at(2, i) = output[i];
  });
  return result;
}

static const RegisterKernels<getRulebook, getGenerativeRulebook, getPairs>
    registration;

} // namespace sgrad::runtime::cuda
