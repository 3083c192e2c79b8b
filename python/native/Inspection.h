//===- Inspection.h - The compiler's remarks for Python ---------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H
#define SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H

#include <nanobind/nanobind.h>

namespace sgrad::python {

void bindInspection(nanobind::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_NATIVE_INSPECTION_H
