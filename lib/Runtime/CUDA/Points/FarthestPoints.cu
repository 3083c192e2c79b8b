//===- FarthestPoints.cu - Farthest-point sampling ------------------------===//
//
// A block takes one example, and passes over all of its points for each sample.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Candidates.cuh"

namespace sgrad::runtime::cuda {
namespace {

template <typename T>
struct Sampling {
  const T *x, *priorities;
  int64_t dims;
  /// Where each example starts, among the points and among the samples.
  const int64_t *firstPoints, *firstSamples;
  /// Of each point to the nearest sample, or -1 for a sample.
  T *distances;
  int64_t *samples;
};

/// Each warp's best. With two turns, one barrier a sample is enough.
template <typename T>
using WarpBests = Candidate<T>[2][kBlockSize / kWarpSize];

template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    samplingKernel(const __grid_constant__ Sampling<T> s) {
  auto &bests = getShared<WarpBests<T>>();
  const int64_t first = s.firstSamples[blockIdx.x];
  int32_t sample = -1;
  for (int64_t k = first; k < s.firstSamples[blockIdx.x + 1]; ++k) {
    // With negated distances, the least is the farthest.
    Candidate<T> best = getNone<T>();
    for (int64_t i = s.firstPoints[blockIdx.x] + threadIdx.x;
         i < s.firstPoints[blockIdx.x + 1]; i += kBlockSize) {
      T distance = k == first ? T(INFINITY) : i == sample ? -1 : 0;
      for (int64_t dim = 0; k > first && dim < s.dims; ++dim)
        distance += square(s.x[sample * s.dims + dim] - s.x[i * s.dims + dim]);
      s.distances[i] = k == first ? distance : least(s.distances[i], distance);
      T rank = k == first ? s.priorities[i] : s.distances[i];
      best = least(best, makeCandidate(-rank, int32_t(i)));
    }
    best = findLeast(best);
    if (threadIdx.x % kWarpSize == 0)
      bests[k % 2][threadIdx.x / kWarpSize] = best;
    __syncthreads();
    for (const Candidate<T> &other : bests[k % 2])
      best = least(best, other);
    sample = best.index;
    if (threadIdx.x == 0)
      s.samples[k] = sample;
  }
}

template <typename T>
Buffer sample(Stream &stream, const FarthestPointsArgs &args) {
  int64_t count = args.x.getSize(0);
  checkNumPoints(count);
  const int64_t *batch = args.batch.getData<int64_t>();
  Array<int64_t> firstPoints =
      select(stream, count + 1, [=] __device__(int64_t i) {
        return i == 0 || i == count || batch[i] != batch[i - 1];
      });
  int64_t examples = firstPoints.getNumElements() - 1;
  const int64_t *first = firstPoints.get();
  double ratio = args.ratio;
  Offsets firstSamples =
      computeOffsets(stream, examples, [=] __device__(int64_t i) {
        return countSamples(ratio, first[i + 1] - first[i]);
      });
  Array<T> distances = stream.allocate<T>({count});
  Array<int64_t> samples = stream.allocate<int64_t>({firstSamples.total});
  launch<WarpBests<T>>(stream, examples, samplingKernel<T>,
                       Sampling<T>{args.x.getData<T>(),
                                   args.priorities.getData<T>(),
                                   args.x.getSize(1), first, firstSamples.get(),
                                   distances.get(), samples.get()});
  return samples;
}

} // namespace

static Buffer farthestPoints(CudaDevice &device,
                             const FarthestPointsArgs &args) {
  return dispatchFloat(args.x.getElement(), [&](auto zero) {
    return sample<decltype(zero)>(device.getStream(), args);
  });
}

static const RegisterKernels<farthestPoints> registration;

} // namespace sgrad::runtime::cuda
