//===- Report.h - What sgrad-run prints -------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_REPORT_H
#define SPARSEGRAD_TOOLS_RUN_REPORT_H

#include "SparseGrad/Runtime/Call.h"

namespace sgrad::run {

void printTensor(std::ostream &out, const std::string &name,
                 const runtime::Tensor &tensor, runtime::Device &host);

/// A table of source lines, the slowest first.
void printProfile(std::ostream &out, const runtime::Profile &profile);

/// One line of JSON. Times are in milliseconds, and `calls` is not empty.
void printBenchmark(std::ostream &out, double compile,
                    std::vector<double> calls, int64_t peakBytes);

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_REPORT_H
