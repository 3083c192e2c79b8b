//===- Sampling.h - The samplers of graphs for Python -----------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_SAMPLING_H
#define SPARSEGRAD_PYTHON_SAMPLING_H

#include <nanobind/nanobind.h>

namespace sgrad::python {

void bindSampling(nanobind::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_SAMPLING_H
