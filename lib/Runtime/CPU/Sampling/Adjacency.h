//===- Adjacency.h - A caller's graph, checked as it is read ----*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_SAMPLING_ADJACENCY_H
#define SPARSEGRAD_RUNTIME_CPU_SAMPLING_ADJACENCY_H

#include "CPU/Device/CPUDevice.h"

namespace sgrad::runtime::sampling {

/// What a read from a random place in memory costs, in scalar operations.
constexpr double kMissCost = 32;

inline cpu::CPUDevice &getHost(Device &device) {
  if (device.getOptions().kind != DeviceKind::CPU)
    fail("sampling runs on the CPU");
  return static_cast<cpu::CPUDevice &>(device);
}

/// A vector of i32 or i64, which is too large to convert. It may be absent.
class Integers {
public:
  Integers() = default;
  Integers(const Buffer &buffer, const std::string &what) {
    if (!buffer)
      return;
    isWide = buffer.getElement() == SGRAD_I64;
    if (buffer.getRank() != 1 || (!isWide && buffer.getElement() != SGRAD_I32))
      fail(what, " must be a vector of i32 or i64, but are ",
           formatShape(buffer.getShape()), " of ",
           getElementName(buffer.getElement()));
    data = buffer.getData();
    count = buffer.getSize(0);
  }

  explicit operator bool() const { return count >= 0; }
  int64_t size() const { return count; }
  int64_t operator[](int64_t i) const {
    return isWide ? static_cast<const int64_t *>(data)[i]
                  : static_cast<const int32_t *>(data)[i];
  }
  void prefetch(int64_t i) const {
    __builtin_prefetch(static_cast<const char *>(data) + (i << (2 + isWide)));
  }

private:
  const void *data = nullptr;
  int64_t count = -1;
  bool isWide = false;
};

/// The edges [begin, end).
struct Span {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

struct Adjacency {
  /// `suffix` follows "the offsets" in a message, and may name a relation.
  Adjacency(const Buffer &starts, const Buffer &columns, std::string suffix)
      : offsets(starts, "the offsets" + suffix),
        neighbors(columns, "the neighbours" + suffix),
        suffix(std::move(suffix)) {
    if (offsets.size() < 1 || !neighbors)
      fail("the offsets", this->suffix, " must have at least one element");
  }

  int64_t getNumRows() const { return offsets.size() - 1; }

  Span getRow(int64_t node) const {
    Span row{offsets[node], offsets[node + 1]};
    if (row.begin < 0 || row.begin > row.end || row.end > neighbors.size())
      fail("the offsets", suffix, " give node ", node, " the edges [",
           row.begin, ", ", row.end, "), but there are ", neighbors.size());
    return row;
  }

  int64_t getNeighbor(int64_t edge, int64_t numNodes) const {
    int64_t node = neighbors[edge];
    if (uint64_t(node) >= uint64_t(numNodes))
      refuseNeighbor(edge, numNodes);
    return node;
  }

  Integers offsets, neighbors;
  std::string suffix;

private:
  [[noreturn, gnu::noinline]] void refuseNeighbor(int64_t edge,
                                                  int64_t numNodes) const {
    fail("edge ", edge, suffix, " leads to node ", neighbors[edge],
         ", which is outside [0, ", numNodes, ")");
  }
};

inline int64_t getSeed(const Integers &seeds, int64_t i, int64_t numNodes,
                       const std::string &suffix) {
  if (seeds[i] < 0 || seeds[i] >= numNodes)
    fail("seed ", i, suffix, " is node ", seeds[i], ", which is outside [0, ",
         numNodes, ")");
  return seeds[i];
}

} // namespace sgrad::runtime::sampling

#endif // SPARSEGRAD_RUNTIME_CPU_SAMPLING_ADJACENCY_H
