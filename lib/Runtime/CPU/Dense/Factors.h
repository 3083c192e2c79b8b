//===- Factors.h - The factors of a product in bf16 -------------*- C++ -*-===//
//
// The kernels of f32 multiply them too: widened, or as pairs of terms where the
// processor has a dot product for those.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DENSE_FACTORS_H
#define SPARSEGRAD_RUNTIME_CPU_DENSE_FACTORS_H

#include "CPU/Device/CPUDevice.h"

namespace sgrad::runtime::cpu {

/// The same numbers in f32.
Buffer widenFactor(CPUDevice &device, const Buffer &factor);

/// Each f32 holds the bits of two terms that are neighbours along the summed
/// dimension, which is the last one or the one before it. An odd last term is
/// paired with a zero.
Buffer pairFactor(CPUDevice &device, const Buffer &factor, bool sumsLast);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DENSE_FACTORS_H
