//===- Sampler.cpp - A neighbourhood, hop by hop --------------------------===//
//
// A hop draws the edges of every relation from the nodes that the hop before it
// found, and then numbers the nodes at their other ends, one type at a time.
//
//===----------------------------------------------------------------------===//

#include "Hop.h"
#include "Numbering.h"

#include "SparseGrad/Runtime/Philox.h"

#include <algorithm>

namespace sgrad::runtime::sampling {

using cpu::Array;

namespace {

class Sampler {
public:
  Sampler(cpu::CPUDevice &device, const Request &request);
  Sample run();

private:
  struct Nodes {
    std::string suffix;
    Integers times;
    /// Bounds the type's nodes. A type that has no rows and no times does not
    /// say how many there are.
    int64_t limit;
    Array<int64_t> keys;
    /// The first that no hop has expanded.
    int64_t frontier = 0;
  };
  /// The arrays may be longer than `size`.
  struct Edges {
    Array<int64_t> rows, neighbors, ids;
    int64_t size = 0;
  };

  void addSource(const Relation &relation, Adjacency graph);
  void addSeeds(bool isTemporal);
  /// A longer array that starts with `kept` elements of `array`.
  Array<int64_t> extend(const Array<int64_t> &array, int64_t kept,
                        int64_t size);
  /// Draws the edges of the relations `arriving`, which all lead to `own`, and
  /// adds the nodes that they find.
  void discover(Nodes &own, const std::vector<size_t> &arriving,
                const std::vector<Hop> &hops, size_t hop);
  void takeHop(size_t hop);
  Buffer unpack(const Array<int64_t> &keys);

  cpu::CPUDevice &device;
  const Request &request;
  KeyFormat format;
  Array<int64_t> seedTimes;
  std::vector<Nodes> nodes;
  std::vector<Source> sources;
  std::vector<Edges> edges;
  Sample sample;
};

} // namespace

static std::string getSuffix(const std::string &name) {
  return name.empty() ? "" : " of '" + name + "'";
}

Sampler::Sampler(cpu::CPUDevice &device, const Request &request)
    : device(device), request(request) {
  int64_t numSeeds = 0;
  for (const Seeds &seeds : request.seeds)
    numSeeds += seeds.nodes.getNumElements();
  while (request.disjoint && int64_t(1) << format.seedBits < numSeeds)
    ++format.seedBits;
  seedTimes = device.allocateArray<int64_t>(numSeeds);

  Array<int64_t> none = device.allocateArray<int64_t>(0);
  for (const NodeType &type : request.types) {
    std::string suffix = getSuffix(type.name);
    nodes.push_back({suffix, Integers(type.times, "the node times" + suffix),
                     std::numeric_limits<int64_t>::max() >> format.seedBits,
                     none});
    if (type.times)
      nodes.back().limit = nodes.back().times.size();
  }
  std::vector<Adjacency> graphs;
  for (const Relation &relation : request.relations) {
    graphs.emplace_back(relation.offsets, relation.neighbors,
                        getSuffix(relation.name));
    Nodes &own = nodes.at(relation.rowType);
    int64_t numRows = graphs.back().getNumRows();
    if (own.times && own.times.size() < numRows)
      fail("there are ", numRows, " nodes", own.suffix, ", but ",
           own.times.size(), " times");
    own.limit = std::min(own.limit, numRows);
  }
  bool isTemporal = false;
  for (size_t i = 0; i < graphs.size(); ++i) {
    addSource(request.relations[i], std::move(graphs[i]));
    isTemporal |= sources[i].edgeTimes || sources[i].neighborTimes;
  }
  if (isTemporal && !request.disjoint)
    fail("a temporal sample must be disjoint");
  edges.resize(sources.size(), {none, none, none});
  sample.nodes.resize(nodes.size());
  sample.edges.resize(edges.size());
  addSeeds(isTemporal);
}

void Sampler::addSource(const Relation &relation, Adjacency graph) {
  auto checkLength = [&](const Buffer &buffer, const char *what) {
    if (buffer && buffer.getShape() != Shape{graph.neighbors.size()})
      fail("there are ", graph.neighbors.size(), " edges", graph.suffix,
           ", but ", formatShape(buffer.getShape()), " ", what);
  };
  checkLength(relation.weights, "weights");
  checkLength(relation.times, "times");
  const Nodes &ends = nodes.at(relation.neighborType);
  if (relation.times && ends.times)
    fail("the edges", graph.suffix, " have times, and so do their nodes");
  size_t numHops = request.relations[0].fanOuts.size();
  if (relation.fanOuts.size() != numHops)
    fail("the edges", graph.suffix, " have ", relation.fanOuts.size(),
         " fan-outs, but others have ", numHops);
  Integers times(relation.times, "the edge times" + graph.suffix);
  sources.push_back({std::move(graph), relation.weights, times, ends.times,
                     ends.limit, request.replace, request.latest, format,
                     seedTimes.data()});
}

void Sampler::addSeeds(bool isTemporal) {
  int64_t position = 0;
  for (const Seeds &seeds : request.seeds) {
    Nodes &own = nodes.at(seeds.type);
    Integers ids(seeds.nodes, "the seeds" + own.suffix);
    Integers times(seeds.times, "the seed times" + own.suffix);
    if (times && times.size() != ids.size())
      fail("there are ", ids.size(), " seeds", own.suffix, ", but ",
           times.size(), " times");
    if (isTemporal && !times && !own.times)
      fail("a temporal sample needs times for the seeds", own.suffix);
    int64_t known = own.keys.size();
    own.keys = extend(own.keys, known, known + ids.size());
    for (int64_t i = 0; i < ids.size(); ++i, ++position) {
      int64_t node = getSeed(ids, i, own.limit, own.suffix);
      own.keys[known + i] = format.pack(node, request.disjoint ? position : 0);
      if (isTemporal)
        seedTimes[position] = times ? times[i] : own.times[node];
    }
  }
  for (size_t type = 0; type < nodes.size(); ++type)
    sample.nodes[type].counts = {nodes[type].keys.size()};
}

Array<int64_t> Sampler::extend(const Array<int64_t> &array, int64_t kept,
                               int64_t size) {
  auto longer = device.allocateArray<int64_t>(size);
  if (kept > 0)
    device.copy(longer.data(), array.data(), kept * sizeof(int64_t));
  return longer;
}

void Sampler::discover(Nodes &own, const std::vector<size_t> &arriving,
                       const std::vector<Hop> &hops, size_t hop) {
  const int64_t known = own.keys.size();
  int64_t total = known;
  for (size_t i : arriving)
    total += std::min(hops[i].getNumEdges(), Numbering::kMaxKeys);
  if (total >= Numbering::kMaxKeys)
    fail("hop ", hop + 1, " would take the sample past ",
         Numbering::kMaxKeys - 1,
         " edges; use fewer seeds or smaller fan-outs");

  // The known nodes, and then the ends of each relation's new edges.
  Array<int64_t> keys = extend(own.keys, known, total);
  int64_t hopSeed = philox::foldSeed(request.randomSeed, hop), at = known;
  for (size_t i : arriving) {
    Edges &list = edges[i];
    int64_t size = list.size + hops[i].getNumEdges();
    if (size > list.ids.size())
      for (auto *array : {&list.rows, &list.neighbors, &list.ids})
        *array = extend(*array, list.size, std::max(size, 2 * list.size));
    hops[i].draw(philox::foldSeed(hopSeed, i), &list.rows[list.size],
                 &list.ids[list.size], &keys[at]);
    at += hops[i].getNumEdges();
  }

  Numbering numbering(device, keys, known, format.pack(own.limit, 0));
  own.keys = numbering.getDistinct();
  at = known;
  for (size_t i : arriving) {
    int64_t count = hops[i].getNumEdges();
    numbering.getNumbers(at, count, &edges[i].neighbors[edges[i].size]);
    edges[i].size += count;
    at += count;
  }
}

void Sampler::takeHop(size_t hop) {
  std::vector<Hop> hops;
  std::vector<std::vector<size_t>> arriving(nodes.size());
  hops.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const Relation &relation = request.relations[i];
    const Nodes &own = nodes[relation.rowType];
    hops.emplace_back(device, sources[i], own.keys, own.frontier,
                      relation.fanOuts[hop]);
    sample.edges[i].counts.push_back(hops[i].getNumEdges());
    if (hops[i].getNumEdges() > 0)
      arriving[relation.neighborType].push_back(i);
  }
  for (size_t type = 0; type < nodes.size(); ++type) {
    Nodes &own = nodes[type];
    own.frontier = own.keys.size();
    if (!arriving[type].empty())
      discover(own, arriving[type], hops, hop);
    sample.nodes[type].counts.push_back(own.keys.size() - own.frontier);
  }
}

Buffer Sampler::unpack(const Array<int64_t> &keys) {
  if (!request.disjoint)
    return keys.getBuffer();
  Array<int64_t> pairs(device.allocate(SGRAD_I64, {keys.size(), 2}));
  device.forEach(keys.size(), 4, [&](int64_t i) {
    pairs[2 * i] = format.getSeed(keys[i]);
    pairs[2 * i + 1] = format.getNode(keys[i]);
  });
  return pairs.getBuffer();
}

Sample Sampler::run() {
  size_t numHops = sources.empty() ? 0 : request.relations[0].fanOuts.size();
  for (size_t hop = 0; hop < numHops; ++hop)
    takeHop(hop);
  for (size_t type = 0; type < nodes.size(); ++type)
    sample.nodes[type].ids = unpack(nodes[type].keys);
  for (size_t i = 0; i < edges.size(); ++i) {
    Shape shape{edges[i].size};
    sample.edges[i].rows = edges[i].rows.getBuffer().reshape(shape);
    sample.edges[i].neighbors = edges[i].neighbors.getBuffer().reshape(shape);
    sample.edges[i].ids = edges[i].ids.getBuffer().reshape(shape);
  }
  return std::move(sample);
}

Sample sampleNeighbors(Device &device, const Request &request) {
  return Sampler(getHost(device), request).run();
}

} // namespace sgrad::runtime::sampling
