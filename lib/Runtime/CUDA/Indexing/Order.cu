//===- Order.cu - The smallest keys of each row ---------------------------===//
//
// A warp selects a few keys of a row, each in a pass of its own. Any other case
// is a radix sort of all keys at once, whose last digit is the row.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "CUDA/Device/Launch.cuh"
#include "CUDA/Device/Primitives.h"
#include "Options.h"

namespace sgrad::runtime::cuda {
namespace {

struct Entry {
  uint64_t key;
  int position;

  __device__ bool operator<(const Entry &other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

template <typename Key>
__global__ void __launch_bounds__(kBlockSize, 2)
    selectKernel(const Key *keys, int64_t rows, int length, int count,
                 int64_t *positions) {
  const int64_t row = getThreadId() / kWarpSize;
  const int lane = int(threadIdx.x % kWarpSize);
  if (row >= rows)
    return;
  Entry last{0, -1};
  for (int rank = 0; rank < count; ++rank) {
    Entry best{UINT64_MAX, INT32_MAX};
    for (int i = lane; i < length; i += kWarpSize)
      if (Entry entry{keys[row * length + i], i}; last < entry)
        best = least(best, entry);
    for (int distance = 1; distance < kWarpSize; distance *= 2)
      best = least(best,
                   Entry{__shfl_xor_sync(kWholeWarp, best.key, distance),
                         __shfl_xor_sync(kWholeWarp, best.position, distance)});
    last = best;
    if (lane == 0)
      positions[row * count + rank] = best.position;
  }
}

} // namespace

static void sortRows(Stream &stream, const OrderArgs &args,
                     int64_t *positions) {
  const int64_t rows = args.keys.getSize(0), length = args.keys.getSize(1);
  const int64_t size = rows * length, count = args.count;
  checkGroupable(size);
  Array<uint64_t> digits = stream.allocate<uint64_t>({size});
  Array<int32_t> order = stream.allocate<int32_t>({size});
  // Sorting may replace both arrays.
  uint64_t *digit = digits.get();
  int32_t *source = order.get();
  Indices keys(args.keys);
  forEach(stream, size, [=] __device__(int64_t i) {
    digit[i] = keys[i];
    source[i] = int32_t(i);
  });
  sortPairs(stream, digits, order, int(args.bits));
  if (rows > 1) {
    digit = digits.get();
    source = order.get();
    forEach(stream, size,
            [=] __device__(int64_t i) { digit[i] = source[i] / length; });
    sortPairs(stream, digits, order, countBits(rows));
  }
  source = order.get();
  forEach(stream, rows * count, [=] __device__(int64_t i) {
    positions[i] = source[i / count * length + i % count] % length;
  });
}

static Buffer order(CudaDevice &device, const OrderArgs &args) {
  // A warp's passes over its row take about as long as the sort's launches.
  constexpr int64_t kMaxSelected = 64, kMaxReads = 1 << 18;
  Stream &stream = device.getStream();
  const int64_t rows = args.keys.getSize(0), length = args.keys.getSize(1);
  Array<int64_t> result = stream.allocate<int64_t>({rows, args.count});
  if (!result.getNumElements())
    return result;
  if (args.count > kMaxSelected || args.count * length > kMaxReads) {
    sortRows(stream, args, result.get());
    return result;
  }
  dispatchIndex(args.keys.getElement(), [&](auto zero) {
    using Key = std::make_unsigned_t<decltype(zero)>;
    launch(stream, divideUp(rows * kWarpSize, kBlockSize), selectKernel<Key>,
           args.keys.getData<const Key>(), rows, int(length), int(args.count),
           result.get());
  });
  return result;
}

static const RegisterKernels<order> registration;

} // namespace sgrad::runtime::cuda
