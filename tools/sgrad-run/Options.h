//===- Options.h - The command line of sgrad-run ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_OPTIONS_H
#define SPARSEGRAD_TOOLS_RUN_OPTIONS_H

#include "SparseGrad/Runtime/Device.h"

#include <optional>

namespace sgrad::run {

struct Options {
  std::string program, entry, inputDir, outputDir;
  std::vector<std::string> inputs, cotangents, tangents;
  std::vector<int64_t> wrt;
  runtime::DeviceOptions device;
  /// How many calls to time, or 0.
  int benchmark = 0;
  bool optimize = true;
  bool checkGrad = false, checkFinite = false, profile = false, remarks = false;
  /// As `checkGradients` takes it.
  std::optional<double> gradTolerance;
};

Options parseCommandLine(int argc, char **argv);

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_OPTIONS_H
