//===- Sampling.cpp - The samplers of graphs for Python -------------------===//

#include "Sampling.h"
#include "Arrays.h"
#include "Calls.h"
#include "Interpreter.h"

#include "SparseGrad/Runtime/Sampling.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace sgrad::python {

using namespace runtime;
using namespace runtime::sampling;

static Buffer importOptional(nb::handle array) {
  return array.is_none() ? Buffer() : importArray(array, nullptr);
}

static nb::object exportOptional(const Buffer &buffer) {
  return buffer ? exportArray(buffer, nullptr, /*toHost=*/true) : nb::none();
}

static nb::tuple sample(const DeviceHandle &on, const nb::list &types,
                        const nb::list &relations, const nb::list &seeds,
                        bool replace, bool disjoint, bool latest,
                        int64_t randomSeed) {
  Request request{{}, {}, {}, replace, disjoint, latest, randomSeed};
  for (nb::handle type : types)
    request.types.push_back(
        {nb::cast<std::string>(type[0]), importOptional(type[1])});
  for (nb::handle each : relations)
    request.relations.push_back(
        {nb::cast<std::string>(each[0]), nb::cast<int>(each[1]),
         nb::cast<int>(each[2]), importArray(each[3], nullptr),
         importArray(each[4], nullptr), importOptional(each[5]),
         importOptional(each[6]), nb::cast<std::vector<int64_t>>(each[7])});
  for (nb::handle each : seeds)
    request.seeds.push_back({nb::cast<int>(each[0]),
                             importArray(each[1], nullptr),
                             importOptional(each[2])});
  Sample result =
      withoutGil([&] { return sampleNeighbors(*on.device, request); });
  nb::list nodes, edges;
  for (const SampledNodes &each : result.nodes)
    nodes.append(nb::make_tuple(exportOptional(each.ids), each.counts));
  for (const SampledEdges &each : result.edges)
    edges.append(nb::make_tuple(exportOptional(each.rows),
                                exportOptional(each.neighbors),
                                exportOptional(each.ids), each.counts));
  return nb::make_tuple(nodes, edges);
}

static nb::tuple walk(const DeviceHandle &on, nb::handle offsets,
                      nb::handle neighbors, nb::handle starts, int64_t length,
                      double p, double q, bool wantsEdges, int64_t randomSeed) {
  WalkRequest request{importArray(offsets, nullptr),
                      importArray(neighbors, nullptr),
                      importArray(starts, nullptr),
                      length,
                      p,
                      q,
                      wantsEdges,
                      randomSeed};
  Walks walks = withoutGil([&] { return walkRandomly(*on.device, request); });
  return nb::make_tuple(exportOptional(walks.nodes),
                        exportOptional(walks.edges));
}

void bindSampling(nb::module_ &module) {
  module.def("sample_neighbors", sample);
  module.def("walk_randomly", walk);
}

} // namespace sgrad::python
