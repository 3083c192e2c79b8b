//===- Sampling.h - Drawing batches from a large graph ----------*- C++ -*-===//
//
// These run on a CPU device, before a step and outside its program. They read
// only the rows that they visit, and check only what they read, so the graph
// may be a mapped file. A random seed gives one result at any number of
// threads. Indices and times are i32 or i64, and results are i64.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_SAMPLING_H
#define SPARSEGRAD_RUNTIME_SAMPLING_H

#include "SparseGrad/Runtime/Device.h"

namespace sgrad::runtime::sampling {

struct NodeType {
  /// For messages. A graph with one type leaves it empty.
  std::string name;
  /// Optional. Each row that lists such nodes must be sorted by their times.
  Buffer times;
};

/// Compressed rows: one for each node of type `rowType`, which lists nodes of
/// type `neighborType`.
struct Relation {
  std::string name;
  int rowType, neighborType;
  Buffer offsets, neighbors;
  /// Optional, and for each edge. Times must ascend within a row.
  Buffer weights, times;
  /// How many edges each hop draws from a row. A negative number takes all.
  std::vector<int64_t> fanOuts;
};

struct Seeds {
  int type;
  Buffer nodes;
  /// The latest time that a sample may hold; by default the node's own.
  Buffer times;
};

struct Request {
  std::vector<NodeType> types;
  std::vector<Relation> relations;
  std::vector<Seeds> seeds;
  bool replace = false;
  /// Each seed gets a subgraph of its own. Times need this.
  bool disjoint = false;
  /// With times, draws only from a row's latest edges, as many as the fan-out.
  bool latest = false;
  int64_t randomSeed = 0;
};

struct SampledNodes {
  /// The seeds, and then the others in the order of their first edges. In a
  /// disjoint sample it is [n, 2]: a seed's position, and then the node.
  Buffer ids;
  /// The number of seeds, and then of each hop's new nodes.
  std::vector<int64_t> counts;
};

struct SampledEdges {
  /// Positions among the sampled nodes. `rows` ascends.
  Buffer rows, neighbors;
  /// Positions in the relation.
  Buffer ids;
  std::vector<int64_t> counts;
};

struct Sample {
  std::vector<SampledNodes> nodes;
  std::vector<SampledEdges> edges;
};

Sample sampleNeighbors(Device &device, const Request &request);

struct WalkRequest {
  Buffer offsets, neighbors, starts;
  int64_t length;
  /// As in node2vec, a step back has the weight 1 / p, a step to a node that
  /// has an edge to the previous one has 1, and any other has 1 / q.
  double p = 1, q = 1;
  bool wantsEdges = false;
  int64_t randomSeed = 0;
};

/// A walk stays at a node that has no edge, and its edges are then -1.
struct Walks {
  /// [starts, length + 1] and [starts, length].
  Buffer nodes, edges;
};

Walks walkRandomly(Device &device, const WalkRequest &request);

} // namespace sgrad::runtime::sampling

#endif // SPARSEGRAD_RUNTIME_SAMPLING_H
