//===- CudaDevice.h - The GPU as a device -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CUDADEVICE_H
#define SPARSEGRAD_RUNTIME_CUDA_CUDADEVICE_H

#include "Stream.h"

namespace sgrad::runtime::cuda {

/// Each family of methods is defined beside its kernels.
class CudaDevice final : public Device {
public:
  explicit CudaDevice(const DeviceOptions &options);
  ~CudaDevice() override;

  Buffer allocate(SgradElement element, const Shape &shape) override;
  MemoryUse getMemoryUse() const override;
  void copyFromHost(void *to, const void *from, int64_t bytes) override;
  void copyToHost(void *to, const void *from, int64_t bytes) override;
  void copy(void *to, const void *from, int64_t bytes) override;
  void synchronize() override;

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
  Ref<Stream> streamOwner;
  Stream &stream;
};

} // namespace sgrad::runtime::cuda

/// What `Device::open` looks up.
extern "C" __attribute__((visibility("default"))) sgrad::runtime::Device *
sgradOpenCudaDevice(const sgrad::runtime::DeviceOptions *options);

#endif // SPARSEGRAD_RUNTIME_CUDA_CUDADEVICE_H
