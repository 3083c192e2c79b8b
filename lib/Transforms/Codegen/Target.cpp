//===- Target.cpp - The device that code is generated for -----------------===//

#include "SparseGrad/Transforms/Target.h"

namespace sgrad {

static constexpr int64_t kCpuTasks[] = {64}, kGpuTasks[] = {32768, 128};

static const Target kCpu{Target::KernelFormat::HostCode,
                         /*sharesHostMemory=*/true,
                         /*isSimt=*/false,
                         kCpuTasks,
                         /*minTermsPerTask=*/8192,
                         /*minTasksPerRow=*/1};
static const Target kGpu{Target::KernelFormat::Ptx,
                         /*sharesHostMemory=*/false,
                         /*isSimt=*/true,
                         kGpuTasks,
                         /*minTermsPerTask=*/64,
                         /*minTasksPerRow=*/8};

const Target &Target::get(bool cuda) { return cuda ? kGpu : kCpu; }

} // namespace sgrad
