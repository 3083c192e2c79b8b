//===- Arrays.h - Buffers from and to Python's arrays -----------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_ARRAYS_H
#define SPARSEGRAD_PYTHON_ARRAYS_H

#include "SparseGrad/Runtime/Device.h"

#include <nanobind/nanobind.h>

namespace sgrad::python {

namespace nb = nanobind;

/// Shares a contiguous array or DLPack capsule, or copies a host one to a GPU.
/// With a null `device` it must be on the host, and stays there. NumPy has no
/// bf16, so if that is wanted, f32 on the host is rounded to it.
runtime::Buffer importArray(nb::handle array, runtime::Device *device,
                            bool wantsBFloat16 = false);

/// Whether nothing but the runtime's own allocator is behind `buffer`.
bool isAllocated(const runtime::Buffer &buffer);

/// A NumPy array, for which a buffer on a GPU is copied and bf16 is widened. Or
/// else a DLPack capsule, or a `Lent` if the memory is PyTorch's. A null
/// `device` stands for the host.
nb::object exportArray(const runtime::Buffer &buffer, runtime::Device *device,
                       bool toHost);

void bindArrays(nb::module_ &module);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_ARRAYS_H
