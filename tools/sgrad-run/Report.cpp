//===- Report.cpp - What sgrad-run prints ---------------------------------===//

#include "Report.h"

#include "SparseGrad/Runtime/Interop.h"

#include "llvm/Support/FormatVariadic.h"

namespace sgrad::run {

using namespace runtime;

void printTensor(std::ostream &out, const std::string &name,
                 const Tensor &tensor, Device &host) {
  out << name << ": " << formatType(getType(tensor));
  if (tensor.pattern) {
    out << " with " << tensor.pattern->getNumEntries()
        << " entries\nindices = ";
    printBuffer(out, getIndices(tensor, host));
    out << "\nvalues";
  }
  out << " = ";
  printBuffer(out, tensor.values);
  out << "\n";
}

void printProfile(std::ostream &out, const Profile &profile) {
  Profile lines;
  double total = 0;
  for (const auto &[site, cost] : profile) {
    SiteCost &sum = lines[site.substr(0, site.rfind(':'))];
    sum.seconds += cost.seconds;
    sum.allocatedBytes += cost.allocatedBytes;
    sum.kernels += cost.kernels;
    total += cost.seconds;
  }
  std::vector<std::pair<std::string, SiteCost>> rows(lines.begin(),
                                                     lines.end());
  llvm::stable_sort(rows, [](const auto &lhs, const auto &rhs) {
    return lhs.second.seconds > rhs.second.seconds;
  });
  out << "   time (ms)   share  allocated bytes  kernels  line\n";
  for (const auto &[line, cost] : rows)
    out << llvm::formatv("{0,12:F3} {1,7:P1} {2,16} {3,8}  {4}\n",
                         cost.seconds * 1e3,
                         total > 0 ? cost.seconds / total : 0,
                         cost.allocatedBytes, cost.kernels, line)
               .str();
}

void printBenchmark(std::ostream &out, double compile,
                    std::vector<double> calls, int64_t peakBytes) {
  double first = calls.front();
  // The first call also plans, so it counts only if it is alone.
  if (calls.size() > 1)
    calls.erase(calls.begin());
  llvm::sort(calls);
  double median = (calls[(calls.size() - 1) / 2] + calls[calls.size() / 2]) / 2;
  out << llvm::formatv(R"({{"compile_ms": {0:F3}, "first_ms": {1:F6}, )"
                       R"("median_ms": {2:F6}, "peak_bytes": {3}})",
                       compile, first, median, peakBytes)
             .str()
      << "\n";
}

} // namespace sgrad::run
