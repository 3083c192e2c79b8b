//===- Builder.h - Builds a function from Python ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_NATIVE_BUILDER_H
#define SPARSEGRAD_PYTHON_NATIVE_BUILDER_H

#include <nanobind/nanobind.h>

namespace sgrad::python {

void bindBuilder(nanobind::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_NATIVE_BUILDER_H
