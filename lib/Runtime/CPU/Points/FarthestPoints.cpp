//===- FarthestPoints.cpp - Farthest-point sampling -----------------------===//
//
// Each node of the tree knows its point that is farthest from the samples. A
// new sample changes only the nodes whose boxes are nearer to it than that.
//
//===----------------------------------------------------------------------===//

#include "KdTree.h"

#include <algorithm>

namespace sgrad::runtime::cpu {
namespace {

template <typename T>
class Sampler {
public:
  Sampler(CPUDevice &device, const FarthestPointsArgs &args)
      : tree(device, args.x, args.batch), rows(args.x.getData<T>()),
        distances(device.allocateArray<T>(tree.order.size())),
        farthest(device.allocateArray<Candidate<T>>(tree.nodes.size())) {
    std::fill(distances.begin(), distances.end(), INFINITY);
    std::fill(farthest.begin(), farthest.end(), Candidate<T>{-INFINITY, 0});
  }

  /// Takes `sample` in, and gives the farthest point under `node`.
  Candidate<T> update(int32_t node, int32_t sample) const;

  const KdTree<T> tree;

private:
  T findDistance(const T *point, const T *low, const T *high) const {
    T sum = 0;
    for (int64_t dim = 0; dim < tree.dims; ++dim) {
      T gap = point[dim] - std::min(std::max(point[dim], low[dim]), high[dim]);
      sum += gap * gap;
    }
    return sum;
  }

  const T *rows;
  /// Of each slot to the nearest sample, or -1 for a sample.
  Array<T> distances;
  /// With negated distances, so that the least is the farthest.
  Array<Candidate<T>> farthest;
};

template <typename T>
Candidate<T> Sampler<T>::update(int32_t node, int32_t sample) const {
  const T *point = rows + sample * tree.dims, *box = tree.getBox(node);
  Candidate<T> &best = farthest[node];
  // Any sample but the first is the farthest point of each node that holds it.
  if (best.index != sample && !std::isinf(best.distance) &&
      findDistance(point, box, box + tree.dims) >= -best.distance)
    return best;
  const typename KdTree<T>::Node &own = tree.nodes[node];
  if (!own.isLeaf())
    return best = std::min(update(node + 1, sample), update(own.right, sample));
  Candidate<T> found{1, INT32_MAX};
  for (int32_t slot = own.begin; slot < own.end; ++slot) {
    const T *other = tree.getPoint(slot);
    distances[slot] =
        tree.order[slot] == sample
            ? -1
            : std::min(distances[slot], findDistance(point, other, other));
    found = std::min(found, {-distances[slot], tree.order[slot]});
  }
  return best = found;
}

template <typename T>
Buffer sample(CPUDevice &device, const FarthestPointsArgs &args) {
  Sampler<T> sampler(device, args);
  const auto &examples = sampler.tree.examples;
  std::vector<int64_t> starts{0};
  for (const auto &example : examples)
    starts.push_back(starts.back() +
                     countSamples(args.ratio, example.end - example.begin));
  auto samples = device.allocateArray<int64_t>(starts.back());
  const T *priorities = args.priorities.getData<T>();
  auto count = int64_t(examples.size());
  double cost = 500.0 * starts.back() / (count + 1.0);
  device.forEach(count, cost, [&](int64_t i) {
    auto next = int32_t(std::max_element(priorities + examples[i].begin,
                                         priorities + examples[i].end) -
                        priorities);
    for (int64_t k = starts[i]; k < starts[i + 1]; ++k) {
      samples[k] = next;
      next = sampler.update(examples[i].root, next).index;
    }
  });
  return samples.getBuffer();
}

} // namespace

static Buffer farthestPoints(CPUDevice &device,
                             const FarthestPointsArgs &args) {
  return dispatchFloat(args.x.getElement(), [&](auto zero) {
    return sample<decltype(zero)>(device, args);
  });
}

static const RegisterKernels<farthestPoints> registration;

} // namespace sgrad::runtime::cpu
