//===- Numbering.h - Numbers keys by their first appearance -----*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_SAMPLING_NUMBERING_H
#define SPARSEGRAD_RUNTIME_CPU_SAMPLING_NUMBERING_H

#include "CPU/Device/CPUDevice.h"

namespace sgrad::runtime::sampling {

/// Gives a list of keys the numbers that one thread would, going through it
/// with a map. The first `numKnown` keep their places, even if they repeat.
class Numbering {
public:
  static constexpr int64_t kMaxKeys = std::numeric_limits<int32_t>::max();

  /// Keys lie in [0, range). The cost follows their number, whatever the range.
  Numbering(cpu::CPUDevice &device, const cpu::Array<int64_t> &keys,
            int64_t numKnown, int64_t range);

  /// The key that has each number.
  const cpu::Array<int64_t> &getDistinct() const { return distinct; }

  /// Writes the numbers of the `count` keys from position `begin` on.
  void getNumbers(int64_t begin, int64_t count, int64_t *numbers) const;

private:
  /// Describes 64 positions.
  struct Word {
    /// Which of them get a number of their own.
    uint64_t isNew;
    /// How many earlier positions do.
    int64_t before;
  };

  cpu::CPUDevice &device;
  /// For each position, the first that has the same key.
  cpu::Array<uint32_t> firsts;
  cpu::Array<Word> words;
  cpu::Array<int64_t> distinct;
};

} // namespace sgrad::runtime::sampling

#endif // SPARSEGRAD_RUNTIME_CPU_SAMPLING_NUMBERING_H
