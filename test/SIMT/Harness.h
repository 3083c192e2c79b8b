//===- Harness.h - What tests can ask of the harness ------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_HARNESS_H
#define SPARSEGRAD_SIMT_HARNESS_H

#include <cstdint>

// These are C functions so that Python can call them, as it can CUDA's own.
extern "C" {
/// How often the host has waited for the GPU.
int64_t simtCountWaits();
/// Of kernels, fills and copies on the GPU. A call of CUB or cuBLAS counts
/// once.
int64_t simtCountLaunches();
/// How often `cudaSetDevice` has been given `device`.
int64_t simtCountSelections(int device);
/// Lets host memory pass for the GPU's, and runs all work at once. A framework
/// without CUDA can then lend memory, and read the results.
void simtShareHostMemory(bool shares);
}

#endif // SPARSEGRAD_SIMT_HARNESS_H
