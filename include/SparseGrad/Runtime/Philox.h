//===- Philox.h - Counter-based random numbers ------------------*- C++ -*-===//
//
// Philox4x32-10 (Salmon et al., SC 2011), keyed by the seed. Word i of a seed's
// stream is word i % 4 of the block whose counter is (i / 4, 0).
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_PHILOX_H
#define SPARSEGRAD_RUNTIME_PHILOX_H

#include <cstdint>

#ifdef __CUDACC__
#define SGRAD_HOST_DEVICE __host__ __device__
#else
#define SGRAD_HOST_DEVICE
#endif

namespace sgrad::runtime::philox {

constexpr int kRounds = 10;
constexpr uint32_t kMultiplier0 = 0xD2511F53, kMultiplier1 = 0xCD9E8D57;
constexpr uint32_t kKeyStep0 = 0x9E3779B9, kKeyStep1 = 0xBB67AE85;

struct Block {
  uint32_t words[4];
};

SGRAD_HOST_DEVICE inline Block generate(uint64_t seed, uint64_t counter,
                                        uint64_t stream = 0) {
  Block c{{uint32_t(counter), uint32_t(counter >> 32), uint32_t(stream),
           uint32_t(stream >> 32)}};
  auto key0 = uint32_t(seed), key1 = uint32_t(seed >> 32);
  for (int round = 0; round < kRounds; ++round) {
    uint64_t p0 = uint64_t(kMultiplier0) * c.words[0];
    uint64_t p1 = uint64_t(kMultiplier1) * c.words[2];
    c = {{uint32_t(p1 >> 32) ^ c.words[1] ^ key0, uint32_t(p1),
          uint32_t(p0 >> 32) ^ c.words[3] ^ key1, uint32_t(p0)}};
    key0 += kKeyStep0;
    key1 += kKeyStep1;
  }
  return c;
}

/// Uniform in [0, 1): an f32 takes one word of the stream, an f64 takes two.
SGRAD_HOST_DEVICE inline float toUniform(uint32_t word) {
  return float(word >> 8) * 0x1p-24f;
}
SGRAD_HOST_DEVICE inline double toUniform(uint32_t low, uint32_t high) {
  return double((uint64_t(high) << 32 | low) >> 11) * 0x1p-53;
}

/// How a floating-point type draws: `convert` reads `kWords` words.
template <typename T>
struct Uniform;
template <>
struct Uniform<float> {
  static constexpr int kWords = 1;
  SGRAD_HOST_DEVICE static float convert(const uint32_t *words) {
    return toUniform(words[0]);
  }
};
template <>
struct Uniform<double> {
  static constexpr int kWords = 2;
  SGRAD_HOST_DEVICE static double convert(const uint32_t *words) {
    return toUniform(words[0], words[1]);
  }
};

/// Dropout keeps element i if `word i >> 8` is at least this.
SGRAD_HOST_DEVICE inline uint32_t getKeepThreshold(double dropProbability) {
  return uint32_t(dropProbability * 0x1p24);
}

/// Draws from stream 1, so a derived seed is independent of `seed`'s own draws.
SGRAD_HOST_DEVICE inline int64_t foldSeed(int64_t seed, int64_t data) {
  Block block = generate(seed, data, /*stream=*/1);
  return int64_t(uint64_t(block.words[1]) << 32 | block.words[0]);
}

} // namespace sgrad::runtime::philox

#endif // SPARSEGRAD_RUNTIME_PHILOX_H
