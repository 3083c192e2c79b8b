//===- InstructionModels.h - Stands in for inline PTX -----------*- C++ -*-===//
//
// Instructions.cuh says what each function does. The layouts are those of the
// PTX manual. An asynchronous copy leaves poison until it is waited for.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_INSTRUCTIONMODELS_H
#define SPARSEGRAD_SIMT_INSTRUCTIONMODELS_H

#include "CUDA/Device/Launch.cuh"
#include "Tf32.h"

#include <array>
#include <deque>

namespace sgrad::runtime::cuda {

struct PendingCopy {
  Words *to;
  Words data;
  int64_t batch;
};

struct ThreadCopies {
  std::deque<PendingCopy> pending;
  int64_t batch = 0;
};

inline std::array<ThreadCopies, kBlockSize> threadCopies;

inline void startCopy(Words *to, const void *from, bool exist) {
  ThreadCopies &own = threadCopies[threadIdx.x];
  own.pending.push_back(
      {to, exist ? *static_cast<const Words *>(from) : Words(), own.batch});
  simt::poison(to, sizeof(Words));
}

inline void closeBatch() { ++threadCopies[threadIdx.x].batch; }

template <int kPending>
void waitForBatches() {
  auto &[pending, batch] = threadCopies[threadIdx.x];
  for (; !pending.empty() && pending.front().batch < batch - kPending;
       pending.pop_front())
    *pending.front().to = pending.front().data;
}

/// Gives what each lane of the warp has passed. A lane may get one call ahead
/// of the others, so calls take turns at two tables.
template <typename T>
const T *gatherLanes(const T &own) {
  static T tables[2][kBlockSize];
  static bool turns[kBlockSize];
  T *table = tables[turns[threadIdx.x] ^= true];
  table[threadIdx.x] = own;
  __syncwarp();
  return table + threadIdx.x / kWarpSize * kWarpSize;
}

template <bool kTransposes>
Words loadMatrices(const void *row) {
  const Words *rows = gatherLanes(*static_cast<const Words *>(row));
  unsigned line = threadIdx.x % kWarpSize / 4, word = threadIdx.x % 4;
  Words words;
  for (uint32_t &to : words.at) {
    auto getHalf = [&](unsigned from) {
      return rows[from].at[line / 2] >> line % 2 * 16 & 0xFFFF;
    };
    to = kTransposes ? getHalf(2 * word) | getHalf(2 * word + 1) << 16
                     : rows[line].at[word];
    rows += 8;
  }
  return words;
}

using simt::roundToTf32;

template <typename T>
void multiplyAdd(float (&sums)[4], const Words &rows, uint32_t top,
                 uint32_t bottom) {
  using Word = std::array<T, sizeof(uint32_t) / sizeof(T)>;
  using Factors = std::array<std::array<float, std::tuple_size_v<Word>>, 6>;
  Factors own;
  auto to = own.begin();
  for (uint32_t bits :
       {rows.at[0], rows.at[1], rows.at[2], rows.at[3], top, bottom}) {
    // A tensor core ignores the low 13 bits of an f32.
    auto word = detail::castBits<Word>(kIsHalf<T> ? bits : bits & ~0x1FFFU);
    std::copy(word.begin(), word.end(), (to++)->begin());
  }
  const Factors *lanes = gatherLanes(own);
  unsigned lane = threadIdx.x % kWarpSize;
  for (unsigned i = 0; i < 4; ++i)
    for (unsigned half = 0; half < 2; ++half)
      for (unsigned word = 0; word < 4; ++word) {
        const auto &lhs = lanes[lane / 4 * 4 + word][i / 2 + 2 * half];
        const auto &rhs = lanes[(lane % 4 * 2 + i % 2) * 4 + word][4 + half];
        for (size_t k = 0; k < lhs.size(); ++k)
          sums[i] += lhs[k] * rhs[k];
      }
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_SIMT_INSTRUCTIONMODELS_H
