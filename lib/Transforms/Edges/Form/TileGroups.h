//===- TileGroups.h - Edge programs around matrix products ------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_TILEGROUPS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_TILEGROUPS_H

#include "Analysis/EqualSizes.h"

namespace sgrad {

/// Makes an `sgrad_rt.edges` of each cluster of `block` that is worth tiles.
void formTileGroups(mlir::Block &block, const EqualSizes &sizes);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_TILEGROUPS_H
