//===- GeneratedKernels.h - Compiled kernels under the harness --*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_GENERATEDKERNELS_H
#define SPARSEGRAD_SIMT_GENERATEDKERNELS_H

namespace simt {

/// Has the compiler put a module's NVVM IR where its PTX would be, and the
/// harness compile that for the host. If SGRAD_SIMT_PTX names a folder, the
/// real PTX is written there too.
void runGeneratedKernelsOnHost();

} // namespace simt

#endif // SPARSEGRAD_SIMT_GENERATEDKERNELS_H
