//===- GradientCheck.h - Gradients beside finite differences ----*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_GRADIENTCHECK_H
#define SPARSEGRAD_TOOLS_RUN_GRADIENTCHECK_H

#include "Program.h"

#include <functional>
#include <optional>

namespace sgrad::run {

using Tensors = std::vector<runtime::Tensor>;
/// Calls a function with host tensors.
using Evaluate = std::function<Tensors(const Tensors &)>;

/// Seeded random cotangents for the floating-point `results`.
Tensors drawCotangents(const Tensors &results, runtime::Device &host);

/// Reports on each gradient to `out`, and fails at the first that is wrong.
/// `tolerance` is relative to a gradient's largest element. Without it, each
/// element may be off by the square root of its type's precision.
void checkGradients(const Program &program, const Evaluate &evaluate,
                    const Tensors &arguments, std::optional<double> tolerance,
                    runtime::Device &host, std::ostream &out);

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_GRADIENTCHECK_H
