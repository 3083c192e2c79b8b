//===- Hop.h - One hop along one relation -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_SAMPLING_HOP_H
#define SPARSEGRAD_RUNTIME_CPU_SAMPLING_HOP_H

#include "Adjacency.h"

#include "SparseGrad/Runtime/Sampling.h"

namespace sgrad::runtime::sampling {

class Draws;

/// Packs a node and the seed whose subgraph holds it into one key. Unless the
/// sample is disjoint, the seed has no bits.
struct KeyFormat {
  int seedBits = 0;

  int64_t pack(int64_t node, int64_t seed) const {
    return node << seedBits | seed;
  }
  int64_t getNode(int64_t key) const { return key >> seedBits; }
  int64_t getSeed(int64_t key) const {
    return key & ((int64_t(1) << seedBits) - 1);
  }
};

/// A relation, and the rules by which its edges are drawn.
struct Source {
  Adjacency graph;
  Buffer weights;
  /// At most one of these is present.
  Integers edgeTimes, neighborTimes;
  /// Bounds the neighbours.
  int64_t numNodes;
  bool replace, latest;
  KeyFormat format;
  const int64_t *seedTimes;
};

/// Counts a hop's edges first, so that its caller can refuse or place them.
class Hop {
public:
  /// Expands the nodes of `keys` from position `first` on.
  Hop(cpu::CPUDevice &device, const Source &source, cpu::Array<int64_t> keys,
      int64_t first, int64_t fanOut);

  int64_t getNumEdges() const { return starts.back(); }

  /// Writes each edge's row, its position and its neighbour's key.
  void draw(int64_t randomSeed, int64_t *rows, int64_t *edges,
            int64_t *neighbors) const;

private:
  struct Choice {
    Span candidates;
    int64_t count;
  };

  int64_t getTime(int64_t edge) const;
  [[noreturn]] void refuseOrder(int64_t node) const;
  /// Also returns how many are positive.
  int64_t readWeights(Span span, std::vector<double> &weights) const;
  Choice plan(int64_t key, std::vector<double> &weights) const;
  void choose(Choice choice, Draws &draws, std::vector<double> &weights,
              int64_t *edges) const;

  cpu::CPUDevice &device;
  const Source &source;
  cpu::Array<int64_t> keys;
  int64_t first, fanOut;
  bool isTemporal, isWeighted;
  cpu::Array<Choice> choices;
  /// Where each block of rows has its edges, and then their number.
  std::vector<int64_t> starts;
};

} // namespace sgrad::runtime::sampling

#endif // SPARSEGRAD_RUNTIME_CPU_SAMPLING_HOP_H
