//===- Hop.cpp - One hop along one relation -------------------------------===//
//
// Nearly every read of the graph misses the cache. So a block of rows asks for
// all that it will read before it reads any, and the misses overlap.
//
//===----------------------------------------------------------------------===//

#include "Hop.h"

#include "Draws.h"
#include "Numbering.h"

#include "CPU/Device/Algorithms.h"

#include <cmath>

namespace sgrad::runtime::sampling {

int64_t Hop::getTime(int64_t edge) const {
  if (source.edgeTimes)
    return source.edgeTimes[edge];
  return source.neighborTimes[source.graph.getNeighbor(edge, source.numNodes)];
}

void Hop::refuseOrder(int64_t node) const {
  fail("the edges", source.graph.suffix, " at node ", node,
       " are not sorted by time");
}

int64_t Hop::readWeights(Span span, std::vector<double> &weights) const {
  weights.resize(span.size());
  dispatchElement(source.weights.getElement(), [&](auto zero) {
    std::copy_n(source.weights.getData<decltype(zero)>() + span.begin,
                span.size(), weights.begin());
  });
  int64_t positive = 0;
  for (int64_t i = 0; i < span.size(); ++i) {
    if (weights[i] < 0 || !std::isfinite(weights[i]))
      fail("a weight must be finite and not negative, but that of edge ",
           span.begin + i, source.graph.suffix, " is ", weights[i]);
    positive += weights[i] > 0;
  }
  return positive;
}

inline Hop::Choice Hop::plan(int64_t key, std::vector<double> &weights) const {
  int64_t node = source.format.getNode(key);
  Span span = source.graph.getRow(node);
  if (isTemporal && span.size() > 0) {
    if (getTime(span.begin) > getTime(span.end - 1))
      refuseOrder(node);
    int64_t limit = source.seedTimes[source.format.getSeed(key)];
    span.end = cpu::findPartition(span.begin, span.end, [&](int64_t edge) {
      return getTime(edge) <= limit;
    });
    if (source.latest && fanOut >= 0)
      span.begin = std::max(span.begin, span.end - fanOut);
  }
  int64_t eligible = isWeighted ? readWeights(span, weights) : span.size();
  if (fanOut < 0)
    return {span, eligible};
  return {span,
          source.replace && eligible ? fanOut : std::min(fanOut, eligible)};
}

Hop::Hop(cpu::CPUDevice &device, const Source &source, cpu::Array<int64_t> all,
         int64_t first, int64_t fanOut)
    : device(device), source(source), keys(std::move(all)), first(first),
      fanOut(fanOut), isTemporal(source.edgeTimes || source.neighborTimes),
      isWeighted(source.weights && fanOut >= 0),
      choices(device.allocateArray<Choice>(fanOut ? keys.size() - first : 0)),
      starts(cpu::divideCeil(choices.size(), kBlock) + 1) {
  auto planBlocks = [&](int64_t firstBlock, int64_t endBlock) {
    std::vector<double> weights;
    const int64_t *own = keys.data() + first;
    for (int64_t block = firstBlock; block < endBlock; ++block) {
      int64_t end = std::min(choices.size(), (block + 1) * kBlock), total = 0;
      for (int64_t i = block * kBlock; i < end; ++i)
        source.graph.offsets.prefetch(source.format.getNode(own[i]));
      for (int64_t i = block * kBlock; i < end; ++i) {
        choices[i] = plan(own[i], weights);
        // Any more are refused, and might overflow the sum.
        total += std::min(choices[i].count, Numbering::kMaxKeys);
      }
      starts[block + 1] = total;
    }
  };
  double cost = kMissCost * (isTemporal || isWeighted ? 8 : 1);
  device.parallelFor(starts.size() - 1, cost * choices.size(), planBlocks);
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
}

inline void Hop::choose(Choice choice, Draws &draws,
                        std::vector<double> &weights, int64_t *edges) const {
  const auto [span, count] = choice;
  bool replace = source.replace && fanOut >= 0;
  if (count == span.size() && !replace) {
    std::iota(edges, edges + count, span.begin);
  } else if (isWeighted && count > 0) {
    readWeights(span, weights);
    draws.chooseWeighted(weights, count, replace, edges);
    for (int64_t i = 0; i < count; ++i)
      edges[i] += span.begin;
  } else if (replace) {
    for (int64_t i = 0; i < count; ++i)
      edges[i] = span.begin + draws.below(span.size());
  } else {
    draws.chooseDistinct(span, count, edges);
  }
}

void Hop::draw(int64_t randomSeed, int64_t *rows, int64_t *edges,
               int64_t *neighbors) const {
  auto drawBlocks = [&](int64_t firstBlock, int64_t endBlock) {
    std::vector<double> weights;
    // Copies, which the stores below cannot alias.
    const Integers columns = source.graph.neighbors;
    const KeyFormat format = source.format;
    const int64_t numNodes = source.numNodes;
    for (int64_t block = firstBlock; block < endBlock; ++block) {
      Draws draws(randomSeed, block);
      int64_t end = std::min(choices.size(), (block + 1) * kBlock);
      int64_t at = starts[block];
      for (int64_t i = block * kBlock; i < end; ++i) {
        Choice choice = choices[i];
        choose(choice, draws, weights, edges + at);
        for (int64_t stop = at + choice.count; at < stop; ++at) {
          columns.prefetch(edges[at]);
          rows[at] = first + i;
        }
      }
      for (int64_t i = starts[block]; i < at; ++i)
        neighbors[i] = source.graph.getNeighbor(edges[i], numNodes);
      if (format.seedBits == 0 && !isTemporal)
        continue;
      for (int64_t i = starts[block]; i < at; ++i) {
        int64_t key = keys[rows[i]], seed = format.getSeed(key);
        // A row is too long to check, but nothing from the future may leak.
        if (isTemporal && getTime(edges[i]) > source.seedTimes[seed])
          refuseOrder(format.getNode(key));
        neighbors[i] = format.pack(neighbors[i], seed);
      }
    }
  };
  device.parallelFor(starts.size() - 1, kMissCost * getNumEdges(), drawBlocks);
}

} // namespace sgrad::runtime::sampling
