//===- GraphHolds.cpp - Objects that live as long as a CUDA graph ---------===//
//
// CUDA tells of a graph's end on a thread of its own, which must not call CUDA.
// So that thread only lists the object, and a later call releases it.
//
//===----------------------------------------------------------------------===//

#include "GraphHolds.h"
#include "Captures.h"
#include "CudaDevice.h"

namespace sgrad::runtime::cuda {
namespace {

using Hold = Ref<const Object>;

struct EndedHolds {
  std::mutex mutex;
  std::vector<std::unique_ptr<Hold>> holds;
};

/// Never destroyed, as a graph may be while the process exits.
EndedHolds &ended = *new EndedHolds;

void endHold(void *hold) {
  std::lock_guard<std::mutex> lock(ended.mutex);
  ended.holds.emplace_back(static_cast<Hold *>(hold));
}

void holdInGraph(CudaDevice &device, const HoldInGraphArgs &args) {
  constexpr const char *kAction = "attach memory to a graph";
  Stream::Turn turn(device.getStream());
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(turn.get(), &status, nullptr, &graph),
        kAction);
  if (status != cudaStreamCaptureStatusActive)
    fail("no CUDA graph is being captured in the device's stream");
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, new Hold(args.object), endHold, 1,
                             cudaUserObjectNoDestructorSync),
        kAction);
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove),
        kAction);
}

const RegisterKernels<holdInGraph> registration;

} // namespace

void releaseGraphHolds() {
  // It is destroyed after the lock.
  std::vector<std::unique_ptr<Hold>> holds;
  std::lock_guard<std::mutex> lock(ended.mutex);
  holds.swap(ended.holds);
}

} // namespace sgrad::runtime::cuda
