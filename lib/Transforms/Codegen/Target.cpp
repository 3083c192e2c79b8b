//===- Target.cpp - The device that code is generated for -----------------===//

#include "SparseGrad/Transforms/Target.h"

namespace sgrad {

static const Target kCpu{Target::KernelFormat::HostCode,
                         /*sharesHostMemory=*/true,
                         /*isSimt=*/false,
                         /*checksLate=*/false,
                         /*reductionTasks=*/64,
                         /*minTermsPerTask=*/8192};
static const Target kGpu{Target::KernelFormat::Ptx,
                         /*sharesHostMemory=*/false,
                         /*isSimt=*/true,
                         /*checksLate=*/true,
                         /*reductionTasks=*/1 << 18,
                         /*minTermsPerTask=*/16};

const Target &Target::get(bool cuda) { return cuda ? kGpu : kCpu; }

} // namespace sgrad
