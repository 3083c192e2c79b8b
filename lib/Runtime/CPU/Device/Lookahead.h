//===- Lookahead.h - Memory that a thread will need soon --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_LOOKAHEAD_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_LOOKAHEAD_H

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sgrad::runtime::cpu {

/// A tile's kernels run one after another, so each would wait either for memory
/// or for arithmetic. Its products therefore prefetch for the kernels to come.
class Lookahead {
public:
  void clear() {
    ranges.clear();
    current = 0;
  }
  void add(const void *data, int64_t bytes) {
    if (data && bytes > 0)
      ranges.push_back({static_cast<const char *>(data), bytes});
  }

  /// Brings the next few bytes into the second-level cache.
  void prefetch(int64_t bytes) {
    constexpr int64_t kLine = 64;
    if (current == ranges.size())
      return;
    Range &range = ranges[current];
    int64_t done = 0;
    for (int64_t end = std::min(bytes, range.bytes); done < end; done += kLine)
      __builtin_prefetch(range.data + done, /*rw=*/0, /*locality=*/2);
    range.bytes -= done;
    if (range.bytes > 0)
      range.data += done;
    else
      ++current;
  }

private:
  struct Range {
    const char *data;
    int64_t bytes;
  };

  std::vector<Range> ranges;
  size_t current = 0;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_LOOKAHEAD_H
