//===- GeneratedKernels.h - Compiled kernels under the harness --*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_GENERATEDKERNELS_H
#define SPARSEGRAD_SIMT_GENERATEDKERNELS_H

/// Makes the compiler emit NVVM IR in place of PTX, and the harness load that
/// as host code. If SGRAD_SIMT_PTX names a folder, the PTX is also written
/// there.
extern "C" void simtRunGeneratedKernelsOnHost();

#endif // SPARSEGRAD_SIMT_GENERATEDKERNELS_H
