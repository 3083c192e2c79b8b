//===- Context.h - The state of one call ------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CONTEXT_H
#define SPARSEGRAD_RUNTIME_CONTEXT_H

#include "RangeChecks.h"
#include "SparseGrad/Runtime/Call.h"

#include <chrono>
#include <unordered_map>

namespace sgrad::runtime {

/// Counts the references that generated code holds, so that a failure can drop
/// them all. Generated code then needs no cleanup paths.
class Context : public SgradContext {
public:
  Context(Device &device, const std::vector<Tensor> &arguments,
          const CallOptions &options)
      : SgradContext{nullptr}, device(device), arguments(arguments),
        options(options), checks(device.openRangeChecks()) {}

  void retain(const Object *object) {
    if (!object)
      return;
    Hold &hold = held[object];
    if (hold.count++ == 0)
      hold.object = object;
  }

  /// Keeps `object` alive until the code that is about to get it releases it.
  void adopt(const Object *object) {
    if (object)
      held[object].object = object;
  }

  void release(const Object *object) {
    auto found = held.find(object);
    if (found != held.end() && --found->second.count == 0)
      held.erase(found);
  }

  /// Fails if the host wants the call to end.
  void poll() {
    if (options.isInterrupted)
      askHostIfDue();
  }

  /// The same, for callers that are too frequent to read the clock each time.
  void pollRarely() {
    if (++rarePolls % 32 == 0)
      poll();
  }

  /// Waits for the range checks so far, and fails if one has.
  void settleChecks() const {
    if (checks)
      checks->report(/*waits=*/true);
  }

  Device &device;
  const std::vector<Tensor> &arguments;
  const CallOptions &options;
  const Ref<RangeChecks> checks;
  /// As the code hands them over: a sparse one still lacks its layout.
  std::vector<Tensor> results;
  /// What a `recall` that has found nothing leaves for its `keep`.
  struct {
    int64_t stamp, uncapturableBefore;
  } newWork = {};

private:
  void askHostIfDue();

  /// Zero until the first poll.
  std::chrono::nanoseconds nextQuestion{0};
  unsigned rarePolls = 0;

  struct Hold {
    Ref<const Object> object;
    int64_t count = 0;
  };
  std::unordered_map<const Object *, Hold> held;
};

/// Fails unless `tensor` has the type `wanted` and is where `device` can use
/// it. Messages call it the `role` at `index` of `function`.
void checkTensor(const Tensor &tensor, const SgradType &wanted,
                 const Device &device, const char *role, size_t index,
                 const char *function);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_CONTEXT_H
