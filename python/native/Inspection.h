//===- Inspection.h - Remarks and timings for Python ------------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H
#define SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H

#include "SparseGrad/Runtime/Call.h"

#include <nanobind/nanobind.h>

namespace sgrad::python {

/// Hands the costs of one call to the list that `record_costs` was given, if
/// there is one. It is made and destroyed with the GIL held.
class CostReport {
public:
  CostReport();
  CostReport(const CostReport &) = delete;
  CostReport &operator=(const CostReport &) = delete;
  ~CostReport();

  runtime::Profile *getProfile() { return sink ? &profile : nullptr; }

private:
  nanobind::object sink;
  runtime::Profile profile;
};

void bindInspection(nanobind::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H
