//===- GraphHolds.h - Objects that live as long as a CUDA graph -*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_GRAPHHOLDS_H
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_GRAPHHOLDS_H

namespace sgrad::runtime::cuda {

/// Lets go of what the graphs held that have since been destroyed. The caller
/// must hold no lock, since a host's buffer may take one of the host's.
void releaseGraphHolds();

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_GRAPHHOLDS_H
