//===- Arguments.h - Binds files and literals to parameters -----*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_ARGUMENTS_H
#define SPARSEGRAD_TOOLS_RUN_ARGUMENTS_H

#include "Program.h"

namespace sgrad::run {

/// The arguments, then the cotangents or the tangents, on the host. The
/// cotangents are left out if `--check-grad` is to draw them.
std::vector<runtime::Tensor> readArguments(const Program &program,
                                           const Options &options,
                                           runtime::Device &host);

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_ARGUMENTS_H
