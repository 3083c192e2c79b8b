//===- Blocks.h - Patterns that are made of whole blocks --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_BLOCKS_H
#define SPARSEGRAD_RUNTIME_BLOCKS_H

#include "SparseGrad/Runtime/Device.h"

namespace sgrad::runtime {

/// `pattern` and the rest of each block that holds one of its entries. `block`
/// has a size for each level, where 0 is the whole level. `pattern` remembers
/// the result, which is `pattern` itself if its blocks are whole.
PatternRef fillBlocks(Device &device, const Pattern &pattern, Shape block);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_BLOCKS_H
