//===- Product.h - What the sparse-dense products share ---------*- C++ -*-===//
//
// SpMM, SDDMM and SpMM's backward pass are one loop over the entries of a
// `RowPlan`. It gathers a dense row for each entry, and forms either or both of
//
//   sums[row]   = sum of values[entry] * gathered[column]
//   dots[entry] = dot(own[row], gathered[column])
//
// The dense columns are blocked twice. A *band* is a block for the cache: one
// pass over the sparse matrix covers one band. A *strip* is the part of a band
// whose sums fit in registers. Product.cpp chooses the bands, Product-inl.h has
// the loop, and each operation's file instantiates its form.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_PRODUCT_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_PRODUCT_H

#include "Options.h"
#include "TransposedValues.h"

#include <algorithm>

namespace sgrad::runtime::cpu {

/// activation(alpha * sum + beta * addend).
struct Epilogue {
  double alpha = 1, beta = 1;
  Activation activation = Activation::None;
  double negativeSlope = 0;
};

/// What a product's values are indexed by.
enum class ValueOrder {
  /// The plan's positions.
  Plan,
  /// The entries of the pattern, whose transpose the plan is of.
  Pattern,
  /// Nothing: there are `kMaxChunkEntries` values, all equal.
  Any
};

struct Product {
  const RowPlan *plan = nullptr;
  /// Of the gathered and the own rows. A kernel gets all else in their
  /// accumulator type.
  SgradElement element = SGRAD_F32;
  /// Whether the sums are of a half type too. They then have no epilogue.
  bool rounds = false;
  /// A dense row is [heads, width], and an entry has a value for each head.
  int64_t heads = 1, width = 0;
  const void *gathered = nullptr, *own = nullptr;
  void *sums = nullptr;
  /// Whether those three are stored transposed, as [width, rows].
  bool byColumns = false;
  Buffer values, dots;
  ValueOrder valueOrder = ValueOrder::Plan;

  /// Finishes the sums. Its `alpha` scales the dots too.
  Epilogue epilogue;
  const void *addend = nullptr;
  /// Whether `addend` is one vector of `width` for all rows and heads.
  bool addendIsBias = false;

  /// Whether rows with the same columns share their gathers.
  bool usesBlocks() const { return plan->hasBlocks && heads == 1 && !dots; }
  bool hasEpilogue() const {
    return epilogue.alpha != 1 || addend ||
           epilogue.activation != Activation::None;
  }
};

/// The part of the dense rows that one pass covers: some whole heads, or the
/// features [start, start + width) of one.
struct Band {
  int64_t firstHead = 0, heads = 0, start = 0, width = 0;
  /// That part of the first row of each.
  const void *gathered = nullptr, *own = nullptr;
  void *sums = nullptr;
  /// The elements from one gathered row to the next, and from one own row or
  /// row of sums.
  int64_t gatheredStride = 0, stride = 0;
  /// [partial sums, heads, width], of the accumulator type.
  void *partials = nullptr;
  const Route *route = nullptr;
  /// Whether to prefetch the gathered rows, and to write past the caches.
  bool prefetch = false, stream = false;
};

/// Runs the chunks [begin, end) of the band's route. The dots are in the plan's
/// order.
using ProductKernel = void (*)(const Product &, const Band &, int64_t begin,
                               int64_t end);

/// Sets `heads`, `width` and `element` from the dense operand [B, M, H, F].
Product describeProduct(const Pattern &pattern, const RowPlan &plan,
                        const Buffer &gathered, bool byColumns);
void runProduct(CPUDevice &device, const Product &product,
                ProductKernel kernel);

/// Applies the epilogue to a band of the sums of `row`. It is inlined, and so
/// vectorised, for each instruction set.
template <typename A>
[[gnu::always_inline]] inline void finishRow(const Product &product,
                                             const Band &band, int64_t row) {
  const Epilogue &options = product.epilogue;
  auto alpha = A(options.alpha), beta = A(options.beta);
  auto slope = A(options.negativeSlope);
  int64_t width = band.width, size = band.heads * width;
  int64_t first =
      (row * product.heads + band.firstHead) * product.width + band.start;
  A *__restrict sums = static_cast<A *>(band.sums) + row * band.stride;
  if (const auto *addend = static_cast<const A *>(product.addend)) {
    for (int64_t start = 0; start < size; start += width) {
      const A *__restrict terms =
          addend + (product.addendIsBias ? band.start : first + start);
      for (int64_t i = 0; i < width; ++i)
        sums[start + i] = alpha * sums[start + i] + beta * terms[i];
    }
  } else if (alpha != 1) {
    for (int64_t i = 0; i < size; ++i)
      sums[i] *= alpha;
  }
  if (options.activation == Activation::Relu)
    for (int64_t i = 0; i < size; ++i)
      sums[i] = sums[i] < 0 ? 0 : sums[i];
  else if (options.activation == Activation::LeakyRelu)
    for (int64_t i = 0; i < size; ++i)
      sums[i] *= sums[i] > 0 ? 1 : slope;
}

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_PRODUCT_H
