//===- Target.cpp - The device that code is generated for -----------------===//

#include "SparseGrad/Transforms/Target.h"

namespace sgrad {

static const Target kCpu{Target::KernelFormat::HostCode,
                         /*sharesHostMemory=*/true,
                         /*checksLate=*/false};
static const Target kGpu{Target::KernelFormat::Ptx,
                         /*sharesHostMemory=*/false,
                         /*checksLate=*/true};

const Target &Target::get(bool cuda) { return cuda ? kGpu : kCpu; }

} // namespace sgrad
