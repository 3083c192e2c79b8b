//===- Walks.cpp - Random walks -------------------------------------------===//
//
// The walks of a block advance together, so that their cache misses overlap.
//
//===----------------------------------------------------------------------===//

#include "Draws.h"

#include "SparseGrad/Runtime/Sampling.h"

#include <array>
#include <cmath>

namespace sgrad::runtime::sampling {
namespace {

/// The weights of node2vec's steps, of which the largest is 1.
class Bias {
public:
  Bias(const Adjacency &graph, double p, double q) : graph(graph) {
    if (!(p > 0 && q > 0 && std::isnormal(p) && std::isnormal(q)))
      fail("p and q must be positive and finite, but are ", p, " and ", q);
    near = std::min({p, q, 1.0});
    back = std::max(near / p, std::numeric_limits<double>::min());
    far = std::max(near / q, std::numeric_limits<double>::min());
  }

  /// Draws an edge of `row` for a walk that has come from `previous`.
  int64_t choose(Span row, int64_t previous, Draws &draws) const {
    for (int64_t tries = 0; tries < row.size(); ++tries) {
      int64_t edge = row.begin + draws.below(row.size());
      int64_t node = graph.getNeighbor(edge, graph.getNumRows());
      double threshold = draws.fraction();
      // The search of a row is needed only if its answer would decide.
      bool isClear =
          node != previous && (threshold < near) == (threshold < far);
      if (threshold < (isClear ? near : getWeight(node, previous)))
        return edge;
    }
    // Extreme weights could be rejected for ever.
    std::vector<double> weights;
    weights.reserve(row.size());
    for (int64_t edge = row.begin; edge < row.end; ++edge)
      weights.push_back(
          getWeight(graph.getNeighbor(edge, graph.getNumRows()), previous));
    int64_t chosen;
    draws.chooseWeighted(weights, 1, /*replace=*/true, &chosen);
    return row.begin + chosen;
  }

private:
  double getWeight(int64_t node, int64_t previous) const {
    if (node == previous)
      return back;
    // Nothing says that a row is sorted.
    Span row = graph.getRow(node);
    for (int64_t edge = row.begin; edge < row.end; ++edge)
      if (graph.neighbors[edge] == previous)
        return near;
    return far;
  }

  const Adjacency &graph;
  double back, near, far;
};

} // namespace

Walks walkRandomly(Device &on, const WalkRequest &request) {
  cpu::CPUDevice &device = getHost(on);
  const Adjacency graph(request.offsets, request.neighbors, "");
  const Integers starts(request.starts, "the seeds");
  const Bias bias(graph, request.p, request.q);
  const bool isBiased = request.p != 1 || request.q != 1;
  const int64_t length = request.length, numNodes = graph.getNumRows();
  if (length < 0 || length == std::numeric_limits<int64_t>::max())
    fail("a walk cannot have ", length, " steps");

  Walks walks{device.allocate(SGRAD_I64, {starts.size(), length + 1}), {}};
  if (request.wantsEdges)
    walks.edges = device.allocate(SGRAD_I64, {starts.size(), length});
  auto walkBlock = [&](int64_t block) {
    Draws draws(request.randomSeed, block);
    const int64_t first = block * kBlock;
    const int64_t count = std::min(kBlock, starts.size() - first);
    auto getWalk = [&](int64_t i) {
      return walks.nodes.getData<int64_t>() + (first + i) * (length + 1);
    };
    for (int64_t i = 0; i < count; ++i)
      *getWalk(i) = getSeed(starts, first + i, numNodes, graph.suffix);
    std::array<int64_t, kBlock> edges;
    for (int64_t step = 0; step < length; ++step) {
      for (int64_t i = 0; i < count; ++i) {
        Span row = graph.getRow(getWalk(i)[step]);
        if (row.size() == 0) {
          edges[i] = -1;
          continue;
        }
        edges[i] = isBiased && step > 0
                       ? bias.choose(row, getWalk(i)[step - 1], draws)
                       : row.begin + draws.below(row.size());
        graph.neighbors.prefetch(edges[i]);
      }
      for (int64_t i = 0; i < count; ++i) {
        int64_t *at = getWalk(i) + step;
        at[1] = edges[i] < 0 ? *at : graph.getNeighbor(edges[i], numNodes);
        graph.offsets.prefetch(at[1]);
        if (walks.edges)
          walks.edges.getData<int64_t>()[(first + i) * length + step] =
              edges[i];
      }
    }
  };
  device.forEach(cpu::divideCeil(starts.size(), kBlock),
                 2 * kMissCost * kBlock * double(length + 1), walkBlock);
  return walks;
}

} // namespace sgrad::runtime::sampling
