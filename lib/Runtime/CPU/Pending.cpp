//===- Pending.cpp - Kernels that have yet to be written ------------------===//

#include "CPU/CPUDevice.h"

namespace sgrad::runtime::cpu {

// clang-format off
#define SGRAD_PENDING(Result, name, ...) \
  __attribute__((weak)) Result CPUDevice::name(__VA_ARGS__) { fail(#name " is not implemented on the CPU"); }
using B = const Buffer &;
SGRAD_PENDING(Attended, attention, const Pattern &, B, B, B, const AttentionOptions &)
SGRAD_PENDING(AttentionGradients, attentionBackward, const Pattern &, B, B, B, const Attended &, B, const AttentionOptions &)
SGRAD_PENDING(Buffer, conv, B, B, const ConvOptions &)
SGRAD_PENDING(Buffer, convInputGrad, B, B, const Shape &, const ConvOptions &)
SGRAD_PENDING(Buffer, convWeightGrad, B, B, const Shape &, const ConvOptions &)
// clang-format on

} // namespace sgrad::runtime::cpu
