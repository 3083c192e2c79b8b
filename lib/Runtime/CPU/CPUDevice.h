//===- CPUDevice.h - The host as a device -----------------------*- C++ -*-===//
//
// Internal. Each kernel is defined in the file named after it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_CPUDEVICE_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_CPUDEVICE_H

#include "CPU/Array.h"
#include "CPU/MemoryPool.h"
#include "CPU/Parallel.h"
#include "Shapes.h"

namespace sgrad::runtime::cpu {

class CPUDevice final : public Device {
public:
  explicit CPUDevice(const DeviceOptions &options);
  ~CPUDevice() override;

  int getNumThreads() const;

  /// See `cpu::parallelFor`.
  void parallelFor(int64_t tasks, double work, TaskRange body) const {
    cpu::parallelFor(getNumThreads(), tasks, work, body);
  }
  /// Calls `fn(i)` for each i below `count`, at about `cost` operations each.
  template <typename Fn>
  void forEach(int64_t count, double cost, const Fn &fn) const {
    parallelFor(count, count * cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        fn(i);
    });
  }

  /// Uninitialised.
  template <typename T>
  Array<T> allocateArray(int64_t count) {
    if constexpr (std::is_arithmetic_v<T>)
      return Array<T>(allocate(getElement<T>(), {count}));
    else
      return Array<T>(allocate(SGRAD_I8, {count, sizeof(T)}));
  }
  Buffer allocateZeros(SgradElement element, const Shape &shape);

  Buffer allocate(SgradElement element, const Shape &shape) override;
  MemoryUse getMemoryUse() const override;
  void copyFromHost(void *to, const void *from, int64_t bytes) override;
  void copyToHost(void *to, const void *from, int64_t bytes) override;
  void copy(void *to, const void *from, int64_t bytes) override;
  void synchronize() override {}
  void launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
              const int64_t *slots, int64_t numSlots) override;

  Coalesced fromCoordinates(const Buffer &coordinates,
                            const Shape &shape) override;
  Coalesced fromOffsets(const Buffer &offsets, const Buffer &columns,
                        const Shape &shape) override;
  PatternRef fromMask(const Buffer &mask) override;
  Buffer getCoordinates(const Pattern &pattern, int level) override;
  Selection permute(const Pattern &pattern, const Shape &order) override;
  Selection filter(const Pattern &pattern, const Buffer &keep) override;
  Selection selectRows(const Pattern &pattern, const Buffer &rows) override;
  PatternRef unite(const Pattern &lhs, const Pattern &rhs) override;
  PatternRef intersect(const Pattern &lhs, const Pattern &rhs) override;
  PatternRef multiply(const Pattern &lhs, const Pattern &rhs) override;
  Buffer align(const Buffer &values, const Pattern &from,
               const Pattern &to) override;
  bool areEqual(const Pattern &lhs, const Pattern &rhs) override;

  Buffer spmm(const Pattern &pattern, const Buffer &values, const Buffer &x,
              const Buffer &addend, const SpmmOptions &options) override;
  SpmmGradients spmmBackward(const Pattern &pattern, const Buffer &values,
                             const Buffer &x, const Buffer &cotangent,
                             double alpha) override;
  Buffer sddmm(const Pattern &pattern, const Buffer &x, const Buffer &y,
               double alpha) override;
  Buffer spmmArgBest(const Pattern &pattern, const Buffer &values,
                     const Buffer &x, bool largest) override;
  Buffer spgemm(const Pattern &lhs, const Buffer &lhsValues, const Pattern &rhs,
                const Buffer &rhsValues, const Pattern &mask) override;
  Buffer gemm(const Buffer &lhs, const Buffer &rhs, bool transposeLhs,
              bool transposeRhs) override;

  Attended attention(const Pattern &pattern, const Buffer &query,
                     const Buffer &key, const Buffer &value,
                     const AttentionOptions &options) override;
  AttentionGradients
  attentionBackward(const Pattern &pattern, const Buffer &query,
                    const Buffer &key, const Buffer &value,
                    const Attended &forward, const Buffer &cotangent,
                    const AttentionOptions &options) override;

  Ref<const Rulebook> getRulebook(const Pattern &sites,
                                  const Window &window) override;
  Buffer getPairs(const Rulebook &rulebook) override;
  Buffer sparseConv(const Rulebook &rulebook, const Buffer &x,
                    const Buffer &kernel, int64_t groups, bool reversed,
                    bool adjoint) override;
  Buffer sparseConvKernelGrad(const Rulebook &rulebook, const Buffer &x,
                              const Buffer &cotangent, int64_t groups,
                              bool reversed) override;

  Buffer conv(const Buffer &x, const Buffer &weight,
              const ConvOptions &options) override;
  Buffer convInputGrad(const Buffer &cotangent, const Buffer &weight,
                       const Shape &shape, const ConvOptions &options) override;
  Buffer convWeightGrad(const Buffer &x, const Buffer &cotangent,
                        const Shape &shape,
                        const ConvOptions &options) override;

  Buffer scatter(const Buffer &indices, const Buffer &updates, int axis,
                 int64_t size, Combiner combiner) override;
  int64_t findOutside(const Buffer &buffer, double low, double high,
                      double exempt) override;
  Buffer uniform(int64_t seed, SgradElement element,
                 const Shape &shape) override;
  Buffer keepMask(int64_t seed, double dropProbability,
                  const Shape &shape) override;

private:
  Ref<MemoryPool> pool;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_CPUDEVICE_H
