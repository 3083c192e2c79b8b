//===- KeptWork.cpp - Results that later calls share ----------------------===//
//
// Keys are compared by their contents, since a host can change a tensor in ways
// that neither its address nor any version number shows. On a GPU that takes a
// wait. So a call that has reason to expect the same keys goes ahead, and
// leaves the comparison to the GPU, as an assertion.
//
//===----------------------------------------------------------------------===//

#include "Captures.h"
#include "Checks.h"
#include "Generated/HostCalls.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include <list>
#include <mutex>

namespace sgrad::runtime {
namespace {

struct Outcome {
  const SgradBuffer *getKeys() const {
    return tape->descriptors.getData<SgradBuffer>();
  }
  bool hasStamp(int64_t stamp) const {
    return std::count(stamps.begin(), stamps.end(), stamp) > 0;
  }

  Ref<Tape> tape;
  /// Of the last calls that had these keys.
  std::vector<int64_t> stamps;
  /// Whether the work could not be done again in a CUDA graph.
  bool isUncapturable = false;
  bool wasReused = false;
};

/// A piece of work, with its results for the keys that it saw last.
struct Work {
  /// The one that was used last comes first.
  std::list<Outcome> outcomes;
  /// Until keys have been seen to change under one stamp.
  bool trustsStamps = true;
};

} // namespace

class KeptWork {
public:
  template <typename Fn>
  auto with(int64_t id, const Fn &fn) {
    ForkGuard guard;
    std::lock_guard<std::mutex> lock(mutex);
    return fn(works[id]);
  }

private:
  std::mutex mutex;
  std::unordered_map<int64_t, Work> works;
};

Device::Device(const DeviceOptions &options)
    : options(options), keptWork(std::make_shared<KeptWork>()) {}

Ref<RangeChecks> Device::openRangeChecks() { return {}; }

static KeptWork &getKeptWork(const Context &context) {
  const Device *keeper = context.options.keeper;
  return (keeper ? *keeper : context.device).getKeptWork();
}

/// Combines the stamps of the arguments that are among `keys`.
static int64_t findStamp(const Context &context, Descriptors keys) {
  const std::vector<int64_t> &stamps = context.options.stamps;
  uint64_t stamp = 0;
  for (size_t i = 0; i < std::min(stamps.size(), context.arguments.size()); ++i)
    for (int64_t k = 0; k < keys.size(); ++k)
      if (keys[k].rank != SGRAD_SCALAR_RANK &&
          keys[k].owner == context.arguments[i].values.getView().owner)
        stamp = 31 * stamp + stamps[i];
  return int64_t(stamp);
}

static int64_t countUncapturable(Device &device) {
  return device.getOptions().kind == DeviceKind::CUDA
             ? runKernel(device, CountUncapturableArgs{})
             : 0;
}

/// Whether the scalars and shapes are equal, and `compare` accepts each pair of
/// tensors.
template <typename Fn>
static bool matches(const Outcome &outcome, Descriptors keys,
                    const Fn &compare) {
  const SgradBuffer *own = outcome.getKeys();
  for (int64_t i = 0; i < keys.size(); ++i)
    if (keys[i].rank == SGRAD_SCALAR_RANK
            ? readScalar<int64_t>(own[i]) != readScalar<int64_t>(keys[i])
            : Buffer(&own[i]).getShape() != Buffer(&keys[i]).getShape())
      return false;
  for (int64_t i = 0; i < keys.size(); ++i)
    if (keys[i].rank != SGRAD_SCALAR_RANK &&
        !compare(AreIdenticalArgs{Buffer(&own[i]), Buffer(&keys[i])}))
      return false;
  return true;
}

/// Without a wait. A graph that a host captures may be replayed on other keys,
/// so it does the work again wherever it can.
static const Outcome *assume(Context &context, const Work &work,
                             Descriptors keys, int64_t stamp) {
  auto assertIdentical = [&](const AreIdenticalArgs &pair) {
    context.checks->assertIdentical(pair, context.site);
    return true;
  };
  for (const Outcome &outcome : work.outcomes)
    if (outcome.hasStamp(stamp) &&
        (context.options.isSteady || outcome.isUncapturable) &&
        matches(outcome, keys, assertIdentical))
      return &outcome;
  return nullptr;
}

static const Outcome *search(Context &context, const Work &work,
                             const RecallArgs &args, int64_t stamp) {
  for (const Outcome &outcome : work.outcomes) {
    auto areIdentical = [&](const AreIdenticalArgs &pair) {
      bool are = runKernel(context.device, pair);
      if (!are && stamp && outcome.hasStamp(stamp))
        getKeptWork(context).with(
            args.id, [](Work &shared) { shared.trustsStamps = false; });
      return are;
    };
    if (matches(outcome, args.keys, areIdentical))
      return &outcome;
  }
  return nullptr;
}

static void noteReuse(Work &work, Outcome outcome, int64_t stamp) {
  constexpr size_t kMaxStamps = 8;
  work.outcomes.remove_if([&](const Outcome &other) {
    return other.tape.get() == outcome.tape.get();
  });
  outcome.wasReused = true;
  if (!outcome.hasStamp(stamp))
    outcome.stamps.push_back(stamp);
  if (outcome.stamps.size() > kMaxStamps)
    outcome.stamps.erase(outcome.stamps.begin());
  work.outcomes.push_front(std::move(outcome));
}

/// Mini-batches never come back, so few that were seen once are worth their
/// memory: with the new one, enough for a training and a validation graph.
static void makeRoom(Work &work) {
  constexpr int kMaxReused = 8, kMaxUnused = 1;
  int reused = 0, unused = 0;
  work.outcomes.remove_if([&](const Outcome &outcome) {
    return outcome.wasReused ? ++reused > kMaxReused : ++unused > kMaxUnused;
  });
}

Ref<Tape> host::recall(Context &context, const RecallArgs &args) {
  KeptWork &kept = getKeptWork(context);
  Work work = kept.with(args.id, [](const Work &shared) { return shared; });
  int64_t stamp = findStamp(context, args.keys);
  bool isCapturing = context.device.isCapturing();
  const Outcome *found = nullptr;
  if (context.checks && work.trustsStamps &&
      (context.options.isSteady || isCapturing))
    found = assume(context, work, args.keys, stamp);
  if (!found && !isCapturing)
    found = search(context, work, args, stamp);

  if (!found) {
    work = {};
    if (!isCapturing)
      kept.with(args.id, makeRoom);
    context.newWork = {stamp, countUncapturable(context.device)};
    return {};
  }
  if (isCapturing)
    runKernel(context.device, HoldInGraphArgs{found->tape});
  kept.with(args.id, [&](Work &shared) { noteReuse(shared, *found, stamp); });
  return found->tape;
}

Ref<Tape> host::keep(Context &context, const KeepArgs &args) {
  auto isCallers = [&](const SgradBuffer &buffer) {
    return std::any_of(context.arguments.begin(), context.arguments.end(),
                       [&](const Tensor &argument) {
                         return argument.values.getView().owner == buffer.owner;
                       });
  };
  Outcome outcome = {record(context.device, args.values, isCallers),
                     {context.newWork.stamp},
                     countUncapturable(context.device) !=
                         context.newWork.uncapturableBefore};
  if (context.device.isCapturing())
    return outcome.tape;
  // A later call would skip these checks.
  context.settleChecks();
  getKeptWork(context).with(
      args.id, [&](Work &work) { work.outcomes.push_front(outcome); });
  return outcome.tape;
}

} // namespace sgrad::runtime
