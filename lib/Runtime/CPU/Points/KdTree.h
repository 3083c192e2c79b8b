//===- KdTree.h - A k-d tree for each example -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_POINTS_KDTREE_H
#define SPARSEGRAD_RUNTIME_CPU_POINTS_KDTREE_H

#include "CPU/Device/CPUDevice.h"
#include "Points.h"

namespace sgrad::runtime::cpu {

/// Each node is split at the median of a wide dimension. Equal coordinates
/// are split by index, so a search among coincident points ends early too.
template <typename T>
class KdTree {
public:
  struct Node {
    bool isLeaf() const { return right == 0; }

    /// Its *slots*, which are places in the tree's order.
    int32_t begin, end;
    /// The left child is the next node.
    int32_t right;
    int32_t lowestIndex;
  };

  /// Its slots are the same range as its rows.
  struct Example {
    int64_t number;
    int32_t begin, end, root;
  };

  KdTree(CPUDevice &device, const Buffer &x, const Buffer &batch);

  /// Null if it has no points.
  const Example *findExample(int64_t number) const;
  const T *getPoint(int64_t slot) const { return points.data() + slot * dims; }
  /// The least coordinates of a node's points, and then the greatest.
  T *getBox(int64_t node) const { return boxes.data() + 2 * node * dims; }

  int64_t dims;
  std::vector<Example> examples;
  Array<Node> nodes;
  /// The row of each slot.
  Array<int32_t> order;

private:
  void split(int32_t node, const T *rows, uint64_t *keys);
  void findBox(int32_t node);

  int32_t leafSize;
  Array<T> points, boxes;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_POINTS_KDTREE_H
