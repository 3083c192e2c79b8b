//===- CudaDevice.h - The GPU as a device -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_CUDADEVICE_H
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_CUDADEVICE_H

#include "Stream.h"

namespace sgrad::runtime::cuda {

class CudaDevice final : public Device {
public:
  static constexpr DeviceKind kKind = DeviceKind::CUDA;

  explicit CudaDevice(const DeviceOptions &options);
  ~CudaDevice() override;

  Buffer allocate(SgradElement element, const Shape &shape) override;
  Buffer allocateOnHost(int64_t bytes) override;
  MemoryUse getMemoryUse() const override;
  void copyFromHost(void *to, const void *from, int64_t bytes) override;
  void copyToHost(void *to, const void *from, int64_t bytes) override;
  void copy(void *to, const void *from, int64_t bytes) override;
  void synchronize() override;
  void checkPlace(const Buffer &values, const Pattern *pattern) const override;
  bool isCapturing() const override { return stream->isCapturing(); }
  Ref<RangeChecks> openRangeChecks() override;

  void launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
              const int64_t *slots, int64_t numSlots) override;

  Stream &getStream() const { return *stream; }

private:
  /// Fails if a late check, or one in a CUDA graph, has failed by now.
  void reportLateChecks() const;

  Ref<Stream> stream;
};

} // namespace sgrad::runtime::cuda

/// What `Device::open` looks up.
extern "C" __attribute__((visibility("default"))) sgrad::runtime::Device *
sgradOpenCudaDevice(const sgrad::runtime::DeviceOptions *options);

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_CUDADEVICE_H
