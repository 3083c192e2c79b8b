//===- Lattice.h - The steps of a periodic neighbour list -------*- C++ -*-===//
//
// Each atom is moved into its cell, and gets an *image* wherever a whole shift
// leaves it within the cutoff of that cell. An ordinary search then pairs atoms
// with images. It looks a little too far, and the exact test that follows has
// the same outcome for both directions of a pair.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_LATTICE_H
#define SPARSEGRAD_RUNTIME_LATTICE_H

#include "Points.h"

namespace sgrad::runtime {

struct Triple {
  SGRAD_HOST_DEVICE double dot(const Triple &other) const {
    return at[0] * other.at[0] + at[1] * other.at[1] + at[2] * other.at[2];
  }
  SGRAD_HOST_DEVICE Triple plus(const Triple &other, double scale = 1) const {
    return {{at[0] + scale * other.at[0], at[1] + scale * other.at[1],
             at[2] + scale * other.at[2]}};
  }
  SGRAD_HOST_DEVICE Triple cross(const Triple &other) const {
    return {{at[1] * other.at[2] - at[2] * other.at[1],
             at[2] * other.at[0] - at[0] * other.at[2],
             at[0] * other.at[1] - at[1] * other.at[0]}};
  }
  /// The sum of `rows`, each times one of these.
  SGRAD_HOST_DEVICE Triple times(const Triple *rows) const {
    return Triple{}
        .plus(rows[0], at[0])
        .plus(rows[1], at[1])
        .plus(rows[2], at[2]);
  }

  double at[3];
};

/// The arrays of one call. A device allocates each before the step that fills
/// it.
struct PeriodicList {
  static constexpr double kMargin = 1e-4;

  explicit PeriodicList(const NeighborListArgs &args)
      : positions(args.positions.getData<Triple>()),
        cells(args.cells.getData<Triple>()),
        batch(args.batch.getData<int64_t>()),
        periodic(args.periodic.getData<bool>()),
        numCells(args.cells.getSize(0)), cutoff(args.cutoff) {}

  /// Fills `duals`, whose products with a position count its cells along each
  /// periodic axis. Gives false if those axes are not independent.
  SGRAD_HOST_DEVICE bool invert(int64_t cell) const {
    Triple rows[3], gram[3];
    for (int i = 0; i < 3; ++i)
      rows[i] = periodic[3 * cell + i] ? cells[3 * cell + i] : Triple{};
    for (int i = 0; i < 3; ++i)
      for (int j = 0; j < 3; ++j)
        gram[i].at[j] =
            rows[i].dot(rows[j]) + (i == j && !periodic[3 * cell + i]);
    double determinant = gram[0].dot(gram[1].cross(gram[2]));
    for (int i = 0; i < 3; ++i)
      duals[3 * cell + i] =
          Triple{}.plus(gram[(i + 1) % 3].cross(gram[(i + 2) % 3]).times(rows),
                        1 / determinant);
    return determinant > 1e-12 * gram[0].at[0] * gram[1].at[1] * gram[2].at[2];
  }

  /// The shifts that move an atom into its cell, and those of its images.
  struct Shifts {
    SGRAD_HOST_DEVICE int64_t getCount() const {
      return int64_t(
          fmin(counts.at[0] * counts.at[1] * counts.at[2], double(INT32_MAX)));
    }

    Triple home, first, counts;
  };

  SGRAD_HOST_DEVICE Shifts findShifts(int64_t atom) const {
    Shifts found{{}, {}, {{1, 1, 1}}};
    for (int64_t i = 0, row = 3 * getCell(atom); i < 3; ++i, ++row) {
      if (!periodic[row])
        continue;
      double place = duals[row].dot(positions[atom]);
      double reach = cutoff * sqrt(duals[row].dot(duals[row]));
      reach += (1 + reach) * 10 * kMargin;
      found.home.at[i] = -floor(place);
      found.first.at[i] = ceil(-reach - place);
      found.counts.at[i] =
          fmax(floor(1 + reach - place) - found.first.at[i] + 1, 0.0);
    }
    return found;
  }

  /// Fills the arrays of an atom, and those of its images from `image` on.
  SGRAD_HOST_DEVICE void place(int64_t atom, int64_t image) const {
    Shifts found = findShifts(atom);
    const Triple *cell = cells + 3 * getCell(atom);
    homeShifts[atom] = found.home;
    homes[atom] = positions[atom].plus(found.home.times(cell));
    for (int64_t k = 0, count = found.getCount(); k < count; ++k, ++image) {
      auto rows = int32_t(found.counts.at[1]);
      auto columns = int32_t(found.counts.at[2]);
      int32_t row = int32_t(k) / columns, plane = row / rows;
      imageShifts[image] = found.first.plus(
          {{double(plane), double(row % rows), double(int32_t(k) % columns)}});
      images[image] = positions[atom].plus(imageShifts[image].times(cell));
      imageAtoms[image] = atom;
      imageBatch[image] = batch[atom];
    }
  }

  /// Of the search's pair `pair`. Adding zero turns -0 into 0.
  SGRAD_HOST_DEVICE Triple getShift(int64_t pair) const {
    return imageShifts[pairs[numPairs + pair]]
        .plus(homeShifts[pairs[pair]], -1)
        .plus({});
  }

  SGRAD_HOST_DEVICE bool isEdge(int64_t pair) const {
    int64_t i = pairs[pair], image = pairs[numPairs + pair];
    // Most pairs are clearly neither at the cutoff nor an atom with itself.
    Triple rough = images[image].plus(homes[i], -1);
    double square = rough.dot(rough), bound = cutoff * cutoff;
    if (square > bound * kMargin && square < bound * (1 - kMargin))
      return true;
    int64_t j = imageAtoms[image];
    Triple shift = getShift(pair);
    Triple vector = positions[j]
                        .plus(positions[i], -1)
                        .plus(shift.times(cells + 3 * getCell(i)));
    return vector.dot(vector) < bound && (i != j || shift.dot(shift) != 0);
  }

  SGRAD_HOST_DEVICE void write(int64_t pair, int64_t edge) const {
    edges[edge] = pairs[pair];
    edges[numEdges + edge] = imageAtoms[pairs[numPairs + pair]];
    shifts[edge] = getShift(pair);
  }

  /// One cell serves all examples. That also keeps a GPU safe until it reports
  /// a wrong batch vector.
  SGRAD_HOST_DEVICE int64_t getCell(int64_t atom) const {
    return uint64_t(batch[atom]) < uint64_t(numCells) ? batch[atom] : 0;
  }

  const Triple *positions, *cells;
  const int64_t *batch;
  const bool *periodic;
  int64_t numCells;
  double cutoff;

  Triple *duals = nullptr;
  Triple *homes = nullptr, *homeShifts = nullptr;
  Triple *images = nullptr, *imageShifts = nullptr;
  int64_t *imageAtoms = nullptr, *imageBatch = nullptr;
  const int64_t *pairs = nullptr;
  int64_t numPairs = 0, numEdges = 0;
  int64_t *edges = nullptr;
  Triple *shifts = nullptr;
};

/// `Loops` runs the steps on `device`, each for all its items at once.
template <typename Loops>
NeighborListResults buildNeighborList(Device &device, const Loops &loops,
                                      const NeighborListArgs &args) {
  auto allocate = [&](auto *&data, SgradElement element, const Shape &shape) {
    Buffer buffer = device.allocate(element, shape);
    data = buffer.getData<std::remove_reference_t<decltype(*data)>>();
    return buffer;
  };
  PeriodicList list(args);
  int64_t numAtoms = list.numCells ? args.positions.getSize(0) : 0;
  Buffer duals = allocate(list.duals, SGRAD_F64, {list.numCells, 3, 3});
  if (int64_t cell = loops.findSingularCell(list); cell >= 0)
    fail("the cell of example ", cell,
         " is singular: its periodic lattice vectors are not independent");

  auto [firstImages, numImages] = loops.countImages(list, numAtoms);
  if (numImages >= INT32_MAX)
    fail("the cutoff reaches too many periodic images of the atoms");
  Buffer homes = allocate(list.homes, SGRAD_F64, {numAtoms, 3});
  Buffer homeShifts = allocate(list.homeShifts, SGRAD_F64, {numAtoms, 3});
  Buffer images = allocate(list.images, SGRAD_F64, {numImages, 3});
  Buffer imageShifts = allocate(list.imageShifts, SGRAD_F64, {numImages, 3});
  Buffer imageAtoms = allocate(list.imageAtoms, SGRAD_I64, {numImages});
  Buffer imageBatch = allocate(list.imageBatch, SGRAD_I64, {numImages});
  loops.placeAtoms(list, numAtoms, firstImages);

  Buffer pairs = loops.findPairs({images, homes, imageBatch, args.batch,
                                  /*limit=*/INT64_MAX,
                                  args.cutoff * (1 + PeriodicList::kMargin)});
  list.pairs = pairs.getData<int64_t>();
  list.numPairs = pairs.getSize(1);
  Buffer kept = loops.selectEdges(list);
  list.numEdges = kept.getNumElements();
  NeighborListResults results{
      allocate(list.edges, SGRAD_I64, {2, list.numEdges}),
      allocate(list.shifts, SGRAD_F64, {list.numEdges, 3})};
  loops.writeEdges(list, kept);
  return results;
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_LATTICE_H
