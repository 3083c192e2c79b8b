//===- Random.cpp - Philox in bulk ----------------------------------------===//

#include "Random.h"

#include "CPU/Device/CPUDevice.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Philox.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Indexing/Random.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

static void generateVectors(uint64_t seed, uint64_t first, int64_t count,
                            uint32_t *words, const uint64_t *listed) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  // Each word lies in the low half of a 64-bit lane, where `MulEven` reads it;
  // the high half is left as it falls.
  hn::ScalableTag<uint64_t> d;
  hn::ScalableTag<uint32_t> d32;
  using V = hn::Vec<decltype(d)>;
  constexpr int64_t lanes = kLanes<decltype(d)>, kStreams = 2;
  auto multiplier0 = hn::Set(d32, philox::kMultiplier0);
  auto multiplier1 = hn::Set(d32, philox::kMultiplier1);
  for (; done + kStreams * lanes <= count; done += kStreams * lanes) {
    V c[kStreams][4];
    SGRAD_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      c[s][0] = listed ? hn::LoadU(d, listed + done + s * lanes)
                       : hn::Iota(d, first + done + s * lanes);
      c[s][1] = hn::ShiftRight<32>(c[s][0]);
      c[s][2] = c[s][3] = hn::Zero(d);
    }
    SGRAD_UNROLL
    for (uint32_t round = 0; round < philox::kRounds; ++round) {
      V key0 = hn::Set(d, uint32_t(seed + round * philox::kKeyStep0));
      V key1 = hn::Set(d, uint32_t((seed >> 32) + round * philox::kKeyStep1));
      SGRAD_UNROLL
      for (auto &w : c) {
        V p0 = hn::MulEven(hn::BitCast(d32, w[0]), multiplier0);
        V p1 = hn::MulEven(hn::BitCast(d32, w[2]), multiplier1);
        w[0] = hn::Xor(hn::ShiftRight<32>(p1), hn::Xor(w[1], key0));
        w[2] = hn::Xor(hn::ShiftRight<32>(p0), hn::Xor(w[3], key1));
        w[1] = p1;
        w[3] = p0;
      }
    }
    V low = hn::Set(d, 0xFFFFFFFF);
    uint64_t pairs[kStreams][2 * lanes];
    SGRAD_UNROLL
    for (int s = 0; s < kStreams; ++s)
      hn::StoreInterleaved2(
          hn::Or(hn::And(c[s][0], low), hn::ShiftLeft<32>(c[s][1])),
          hn::Or(hn::And(c[s][2], low), hn::ShiftLeft<32>(c[s][3])), d,
          pairs[s]);
    std::memcpy(words + 4 * done, pairs, sizeof(pairs));
  }
#endif
  for (; done < count; ++done)
    std::copy_n(
        philox::generate(seed, listed ? listed[done] : first + done).words, 4,
        words + 4 * done);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {
namespace {

/// Sets element i of `result` to `convert` of its `kWords` words of the stream.
template <int64_t kWords, typename T, typename Convert>
void draw(CPUDevice &device, int64_t seed, const Buffer &result,
          Convert convert) {
  constexpr int64_t kBatchWords = 1024, kBatch = kBatchWords / kWords;
  int64_t size = result.getNumElements();
  device.forEach(divideCeil(size, kBatch), 4 * kBatchWords, [&](int64_t batch) {
    int64_t count = std::min(kBatch, size - batch * kBatch);
    uint32_t words[kBatchWords];
    generateBlocks(seed, batch * kBatchWords / 4, divideCeil(count * kWords, 4),
                   words);
    T *out = result.getData<T>() + batch * kBatch;
    for (int64_t i = 0; i < count; ++i)
      out[i] = convert(words + i * kWords);
  });
}

} // namespace

HWY_EXPORT(generateVectors);

void generateBlocks(uint64_t seed, uint64_t first, int64_t count,
                    uint32_t *words) {
  HWY_DYNAMIC_DISPATCH(generateVectors)(seed, first, count, words, nullptr);
}

void generateListedBlocks(uint64_t seed, const uint64_t *blocks, int64_t count,
                          uint32_t *words) {
  HWY_DYNAMIC_DISPATCH(generateVectors)(seed, 0, count, words, blocks);
}

static Buffer uniform(CPUDevice &device, const UniformArgs &args) {
  Buffer result = device.allocate(args.resultElement, args.sizes);
  dispatchFloat(args.resultElement, [&](auto zero) {
    using Draw = philox::Uniform<decltype(zero)>;
    draw<Draw::kWords, decltype(zero)>(
        device, args.seed, result,
        [](const uint32_t *words) { return Draw::convert(words); });
  });
  return result;
}

static Buffer keepMask(CPUDevice &device, const KeepMaskArgs &args) {
  Buffer result = device.allocate(SGRAD_I1, args.sizes);
  uint32_t threshold = philox::getKeepThreshold(args.dropout);
  draw<1, bool>(device, args.seed, result, [threshold](const uint32_t *words) {
    return words[0] >> 8 >= threshold;
  });
  return result;
}

static const RegisterKernels<uniform, keepMask> registration;

} // namespace sgrad::runtime::cpu
#endif
