//===- Schedule.h - How a loop nest runs ------------------------*- C++ -*-===//
//
// Every choice about one nest is made here, before any code is built. The
// emitters in CPU/ and GPU/ obey it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_SCHEDULE_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_SCHEDULE_H

#include "LoopNest.h"

namespace sgrad {

struct Schedule {
  enum class Kind {
    /// Each point of the parallel loops runs the reduced ones in order.
    Points,
    /// The one output's terms may be combined in any grouping, by vector lanes
    /// and by several tasks.
    Regrouped,
    /// CPU only. The body is a loop, such as one over a node's edges, which
    /// runs outside the loops over the output's row.
    RowLoop,
    /// CPU only. Rows that turn out to be short run as one loop.
    ShortRows
  };
  Kind kind = Kind::Points;

  /// Whether a regrouped sum is kept in f64.
  bool widensSum = false;
  /// Whether its terms lie next to each other along the last parallel loop, as
  /// those of a column sum do.
  bool isAcrossRows = false;

  /// GPU only. How many neighbouring elements a thread may take.
  int64_t maxPack = 1;

  /// CPU only. Whether loops of static length are left to LLVM's vectoriser.
  /// Unrolled first, a function call or a branch in them would stay scalar.
  bool keepsShortLoops = false;
  /// CPU only. Whether a task fetches the rows that a later one will gather.
  bool prefetchesRows = false;
};

Schedule scheduleForCpu(const LoopNest &nest);
Schedule scheduleForGpu(const LoopNest &nest);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_SCHEDULE_H
