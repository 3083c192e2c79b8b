//===- EdgeOps.h - Programs over edges --------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_EDGEOPS_H
#define SPARSEGRAD_DIALECT_RT_EDGEOPS_H

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/Rt/Signature.h"

namespace sgrad::rt {

/// How the rows of an input or a result of `sgrad_rt.edges` relate to the
/// edges. The op's description explains each kind.
struct Side {
  enum Kind { Shared, Listed, Optional, Sorted, Node, GuardedNode };

  bool isNode() const { return kind == Node || kind == GuardedNode; }
  bool hasList() const { return kind == Sorted || isNode(); }
  /// Whether a result on this side combines the rows of several edges.
  bool combines() const { return kind == Shared || isNode(); }

  Kind kind;
  /// The node at one end of each edge, if `hasList`.
  mlir::Value list = {};
  /// Of a result that `combines`.
  Combiner combiner = Combiner::Sum;
};

struct EdgesInput {
  mlir::Value tensor;
  Side side;
};

struct EdgesResult {
  mlir::RankedTensorType type;
  Side side;
  Values dynamicSizes;
};

enum class EdgeSchedule { Whole, ByEdge, ByNode, Tiles, Blocks };

} // namespace sgrad::rt

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/EdgeOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RT_EDGEOPS_H
