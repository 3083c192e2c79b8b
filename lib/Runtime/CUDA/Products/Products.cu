//===- Products.cu - Sparse times dense, and its gradients ----------------===//
//
// All three products are bound by gathering a dense row for each entry, and are
// one kernel. SpMM sums those rows, by ascending column. SDDMM takes their dot
// products with a row that stays in registers. The backward pass traverses the
// transpose and does both, so it gathers each row of the cotangent only once.
// RowWalk.cuh defines groups and strips.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "Products.cuh"
#include "RowWalk.cuh"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime::cuda {
namespace {

template <typename T>
struct Operands {
  const T *gathered;
  int64_t width;
  Epilogue<Accumulator<T>> epilogue;
  /// For the sum.
  const T *values = nullptr;
  RowOutput<T> sums = {};
  /// For the dot products, which are scaled by the epilogue's alpha.
  const T *resident = nullptr;
  Accumulator<T> *dots = nullptr;
  /// The strips that one launch adds to the dot products.
  int64_t begin = 0, end = 0;
};

template <typename T, int N, bool kSum, bool kDots>
__device__ __forceinline__ void
walkStrip(const Group &group, const Operands<T> &operands, int64_t strip) {
  using A = Accumulator<T>;
  using Row = Vector<A, N>;
  int64_t width = operands.width, offset = group.getOffset<N>(strip);
  Strip<T, N> gathered = group.getStrip<N>(operands.gathered, width, offset);
  Row sum = {}, resident = {};
  if constexpr (kDots)
    resident = group.getStrip<N>(operands.resident, width, offset)
                   .load(group.task.row);

  group.forEachChunk([&](Entry entry, int count) {
    int64_t position = group.locate(entry.source);
    A weight = kSum && entry.exists() ? A(operands.values[position]) : 0,
      dot = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      Row rows[kBatch];
      group.gather(rows, gathered, entry, first);
      if constexpr (kSum)
        group.addWeighted(sum, rows, weight, first);
      if constexpr (kDots)
        group.sumEach<A>({resident.dot(rows[0]), resident.dot(rows[1]),
                          resident.dot(rows[2]), resident.dot(rows[3])},
                         first, dot);
    }
    // This lane owns the entry in every strip.
    if (kDots && entry.exists())
      operands.dots[position] = operands.epilogue.alpha * dot +
                                (strip > 0 ? operands.dots[position] : 0);
  });

  if (!kSum || !gathered.inside || !group.hasTask())
    return;
  if (group.task.slot < 0)
    sum = operands.epilogue.apply(
        sum, group.locate(group.task.row) * width + offset, offset);
  operands.sums.store(group, offset, sum);
}

template <typename T, int N, bool kSum, bool kDots>
__global__ void __launch_bounds__(kBlockSize,
                                  (sizeof(T) == 4 ? 4 : 3) - (kSum && kDots))
    productKernel(Walk walk, Operands<T> operands) {
  Group group(walk);
  if constexpr (kDots) {
    for (int64_t strip = operands.begin; strip < operands.end; ++strip)
      walkStrip<T, N, kSum, kDots>(group, operands, strip);
  } else {
    walkStrip<T, N, kSum, kDots>(group, operands, group.strip);
  }
}

/// For rows too narrow to share out, the lanes share out the entries instead.
/// A group takes one column of one head.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, sizeof(T) == 4 ? 4 : 3)
    narrowSumKernel(Walk walk, Operands<T> operands) {
  Group group(walk);
  int64_t valueHeads = group.heads / operands.width;
  const T *values = operands.values + group.head / operands.width;
  Accumulator<T> sum = 0;
#pragma unroll 4
  for (int done = 0; done < group.task.length; done += group.lanes)
    if (Entry entry = group.fetch(done); entry.exists())
      sum += Accumulator<T>(values[entry.source * valueHeads]) *
             operands.gathered[group.locate(entry.column)];
  sum = group.sum(sum);
  if (group.lane != 0 || !group.hasTask())
    return;
  if (group.task.slot < 0)
    operands.sums.rows.store(
        group.locate(group.task.row),
        operands.epilogue(sum, group.locate(group.task.row)));
  else
    operands.sums.partials[group.locate(group.task.slot)] = sum;
}

/// The lanes whose strip of all gathered rows fits the cache, or 0 if that is
/// no help: whole rows fit, or not even a cache line of each does.
int64_t findCachedLanes(const Stream &stream, const RowPlan &plan,
                        int64_t heads, int64_t vectors) {
  constexpr int64_t kVectorBytes = 16, kLineLanes = 8;
  int64_t fitting = stream.getCacheBytes() / kVectorBytes /
                    greatest<int64_t>(plan.numColumns * heads, 1);
  if (fitting < kLineLanes || fitting >= vectors)
    return 0;
  return fitting >= kWarpSize ? kWarpSize : fitting >= 16 ? 16 : kLineLanes;
}

template <bool kSum, bool kDots, typename T>
void launchProduct(Stream &stream, const RowPlan &plan, int64_t heads,
                   Operands<T> operands) {
  bool full = hasFullVectors(operands.width, operands.gathered,
                             operands.resident, operands.epilogue.addend,
                             operands.sums.rows.data, operands.sums.partials);
  if (!kDots && !full && operands.width < kBatch) {
    // About two entries a lane.
    Walk walk(plan, heads * operands.width,
              plan.columns.getSize(0) / plan.numTasks / 2);
    return launch(stream, walk.blocks, narrowSumKernel<T>, walk, operands);
  }
  int64_t vectors = operands.width / (full ? kFullVector<T> : 1);
  // The backward pass scatters its dot products, so it takes few, wide strips.
  int64_t cachedLanes =
      full && kSum != kDots ? findCachedLanes(stream, plan, heads, vectors) : 0;
  Walk walk(plan, heads, cachedLanes ? cachedLanes : vectors);
  auto kernel = full ? productKernel<T, kFullVector<T>, kSum, kDots>
                     : productKernel<T, 1, kSum, kDots>;
  if (!kDots)
    return launch(stream, walk.countBlocks(vectors), kernel, walk, operands);
  int64_t strips = walk.countStrips(vectors);
  for (; operands.begin < strips; operands.begin = operands.end) {
    operands.end = cachedLanes ? operands.begin + 1 : strips;
    launch(stream, walk.blocks, kernel, walk, operands);
  }
}

template <bool kDots, typename T>
void sumRows(Stream &stream, const RowPlan &plan, int64_t heads,
             Operands<T> operands, const Buffer &values, const Buffer &result) {
  RowResult<T> sums(stream, plan, result, heads, operands.width);
  operands.values = values.getData<T>();
  operands.sums = sums.output;
  launchProduct<true, kDots>(stream, plan, heads, operands);
  sumHubs(stream, plan, sums, operands.epilogue);
}

template <typename T>
struct BestEntry {
  /// Entries are offered in order.
  __device__ void offer(int64_t entry, int64_t column) {
    Accumulator<T> term = x[columns[entry] * stride + column];
    if (values)
      term *= values[entry * (stride / width) + column / width];
    bool better = isnan(term) || (largest ? term > best : term < best);
    if (position < 0 || (!isnan(best) && better)) {
      position = entry;
      best = term;
    }
  }

  __device__ void store(int64_t &entry) const { entry = position; }
  __device__ void store(T &term) const { term = best; }

  const int32_t *columns;
  const T *values, *x;
  int64_t stride, width;
  bool largest;
  int64_t position = -1;
  Accumulator<T> best = 0;
};

template <typename T, typename Out>
void findBestEntries(Stream &stream, const RowPlan &plan, BestEntry<T> none,
                     Out *out) {
  int64_t stride = none.stride;
  Array<int64_t> partials = stream.allocate<int64_t>({plan.numSlots, stride});
  int64_t *partial = partials.get();
  const auto *tasks = plan.tasks.getData<Task>();
  const auto *hubs = plan.hubs.getData<Hub>();
  forEach(stream, plan.numTasks * stride, [=] __device__(int64_t i) {
    Task task = tasks[i / stride];
    BestEntry<T> best = none;
#pragma unroll 4
    for (int step = 0; step < task.length; ++step)
      best.offer(task.begin + step, i % stride);
    if (task.slot < 0)
      best.store(out[task.row * stride + i % stride]);
    else
      best.store(partial[task.slot * stride + i % stride]);
  });
  forEach(stream, plan.numHubs * stride, [=] __device__(int64_t i) {
    Hub hub = hubs[i / stride];
    BestEntry<T> best = none;
    for (int64_t slot = hub.firstSlot; slot < hub.endSlot; ++slot)
      best.offer(partial[slot * stride + i % stride], i % stride);
    best.store(out[hub.row * stride + i % stride]);
  });
}

} // namespace

static void requireRows(bool byColumns) {
  if (byColumns)
    fail("the CUDA device's sparse products do not take 'by_columns'");
}

static Buffer spmm(CudaDevice &device, const SpmmArgs &args) {
  requireRows(args.byColumns);
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  Shape resultShape = getProductShape(args.pattern, x, args.transposed);
  if (getNumElements(resultShape) == 0)
    return stream.allocate(getProductElement(args), resultShape);
  RowShape shape(args.pattern, x);
  const RowPlan &plan = getRowPlan(stream, args.pattern, args.transposed);
  Buffer result = stream.allocate(getProductElement(args), resultShape);
  if (int height = findBlockHeight(stream, args.pattern, args.transposed, x)) {
    multiplyBlocks(stream, args, height, result);
    return result;
  }
  dispatchAnyFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    auto epilogue = getEpilogue<Accumulator<T>>(args);
    sumRows<false>(stream, plan, shape.heads,
                   Operands<T>{x.getData<T>(), shape.width, epilogue},
                   args.values, result);
  });
  return result;
}

static SpmmBackwardResults spmmBackward(CudaDevice &device,
                                        const SpmmBackwardArgs &args) {
  requireRows(args.byColumns);
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  SgradElement element = x.getElement();
  if (findBlockHeight(stream, args.pattern, /*transposed=*/false, x))
    return {
        kernels::sddmm(device, {args.pattern, args.cotangent, x, args.alpha}),
        spmm(device, {args.pattern, args.values, args.cotangent,
                      /*addend=*/{}, /*transposed=*/true, args.alpha})};
  Buffer xGradient = stream.allocate(element, x.getShape());
  if (x.getNumElements() == 0)
    return {stream.allocateFilled(element, args.values.getShape()), xGradient};
  Buffer valuesGradient = stream.allocate(element, args.values.getShape());
  RowShape shape(args.pattern, x);
  const RowPlan &plan = getRowPlan(stream, args.pattern, /*transposed=*/true);
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    Operands<T> operands{
        args.cotangent.getData<T>(), shape.width, {Accumulator<T>(args.alpha)}};
    operands.resident = x.getData<T>();
    operands.dots = valuesGradient.getData<T>();
    sumRows<true>(stream, plan, shape.heads, operands, args.values, xGradient);
  });
  return {valuesGradient, xGradient};
}

static Buffer sddmm(CudaDevice &device, const SddmmArgs &args) {
  requireRows(args.byColumns);
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  Shape resultShape = getSddmmShape(args.pattern, x);
  RowShape shape(args.pattern, x);
  requireWidening(SddmmArgs::kName, x, args.widens);
  SgradElement element = getAccumulatorElement(x.getElement());
  if (shape.width == 0 || getNumElements(resultShape) == 0)
    return stream.allocateFilled(element, resultShape);
  Buffer result = stream.allocate(element, resultShape);
  if (int height =
          findBlockHeight(stream, args.pattern, /*transposed=*/false, x)) {
    sampleBlocks(stream, args, height, result);
    return result;
  }
  const RowPlan &plan = getRowPlan(stream, args.pattern, /*transposed=*/false);
  dispatchAnyFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    Operands<T> operands{
        args.y.getData<T>(), shape.width, {Accumulator<T>(args.alpha)}};
    operands.resident = x.getData<T>();
    operands.dots = result.getData<Accumulator<T>>();
    launchProduct<false, true>(stream, plan, shape.heads, operands);
  });
  return result;
}

static Buffer findBest(Stream &stream, const SpmmArgBestArgs &args,
                       SgradElement element) {
  const Buffer &x = args.x;
  Buffer result = stream.allocate(element, getProductShape(args.pattern, x));
  if (result.getNumElements() == 0)
    return result;
  RowShape shape(args.pattern, x);
  const RowPlan &plan = getRowPlan(stream, args.pattern, /*transposed=*/false);
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    BestEntry<T> none{plan.columns.get(), args.values.getData<T>(),
                      x.getData<T>(),     shape.heads * shape.width,
                      shape.width,        args.largest};
    if (element == SGRAD_I64)
      findBestEntries(stream, plan, none, result.getData<int64_t>());
    else
      findBestEntries(stream, plan, none, result.getData<T>());
  });
  return result;
}

static Buffer spmmArgBest(CudaDevice &device, const SpmmArgBestArgs &args) {
  return findBest(device.getStream(), args, SGRAD_I64);
}

static Buffer spmmBest(CudaDevice &device, const SpmmBestArgs &args) {
  return findBest(device.getStream(),
                  {args.pattern, args.x, args.values, args.largest},
                  args.x.getElement());
}

static const RegisterKernels<spmm, spmmBackward, sddmm, spmmArgBest, spmmBest>
    registration;

} // namespace sgrad::runtime::cuda
