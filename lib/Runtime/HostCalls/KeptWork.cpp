//===- KeptWork.cpp - Results that later calls share ----------------------===//
//
// Keys are compared by their contents, since a host can change a tensor in ways
// that neither its address nor any version number shows.
//
//===----------------------------------------------------------------------===//

#include "Checks.h"
#include "Generated/HostCalls.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include <list>
#include <mutex>

namespace sgrad::runtime {

/// For each piece of work, its results for the keys that it saw last.
class KeptWork {
public:
  struct Entry {
    Ref<Tape> tape;
    bool wasReused = false;
  };
  /// The one that was used last comes first.
  using Entries = std::list<Entry>;

  template <typename Fn>
  auto withEntries(int64_t id, const Fn &fn) {
    ForkGuard guard;
    std::lock_guard<std::mutex> lock(mutex);
    return fn(entries[id]);
  }

private:
  std::mutex mutex;
  std::unordered_map<int64_t, Entries> entries;
};

using Entries = KeptWork::Entries;

Device::Device(const DeviceOptions &options)
    : options(options), keptWork(std::make_shared<KeptWork>()) {}

Ref<RangeChecks> Device::openRangeChecks() { return {}; }

static bool areEqual(Device &device, const SgradBuffer &lhs,
                     const SgradBuffer &rhs) {
  if (lhs.rank == SGRAD_SCALAR_RANK)
    return readScalar<int64_t>(lhs) == readScalar<int64_t>(rhs);
  Buffer left(&lhs), right(&rhs);
  return left.getShape() == right.getShape() &&
         runKernel(device, AreIdenticalArgs{left, right});
}

/// Mini-batches never come back, so few that were seen once are worth their
/// memory: with the new one, enough for a training and a validation graph.
static void makeRoom(Entries &entries) {
  constexpr int kMaxReused = 8, kMaxUnused = 1;
  int reused = 0, unused = 0;
  entries.remove_if([&](const KeptWork::Entry &entry) {
    return entry.wasReused ? ++reused > kMaxReused : ++unused > kMaxUnused;
  });
}

Ref<Tape> host::recall(Context &context, const RecallArgs &args) {
  // Comparing keys takes a wait, and a graph may be replayed on other contents.
  if (context.device.isCapturing())
    return {};
  KeptWork &kept = context.device.getKeptWork();
  for (const KeptWork::Entry &candidate :
       kept.withEntries(args.id, [](Entries &entries) { return entries; })) {
    const auto *keys = candidate.tape->descriptors.getData<SgradBuffer>();
    bool matches = true;
    for (int64_t i = 0; matches && i < args.keys.size(); ++i)
      matches = areEqual(context.device, keys[i], args.keys[i]);
    if (!matches)
      continue;
    kept.withEntries(args.id, [&](Entries &entries) {
      entries.remove_if([&](const KeptWork::Entry &entry) {
        return entry.tape.get() == candidate.tape.get();
      });
      entries.push_front({candidate.tape, /*wasReused=*/true});
    });
    return candidate.tape;
  }
  kept.withEntries(args.id, makeRoom);
  return {};
}

Ref<Tape> host::keep(Context &context, const KeepArgs &args) {
  auto isCallers = [&](const SgradBuffer &buffer) {
    return std::any_of(context.arguments.begin(), context.arguments.end(),
                       [&](const Tensor &argument) {
                         return argument.values.getView().owner == buffer.owner;
                       });
  };
  Ref<Tape> tape = record(context.device, args.values, isCallers);
  if (context.device.isCapturing())
    return tape;
  // A later call would skip these checks.
  context.settleChecks();
  context.device.getKeptWork().withEntries(
      args.id, [&](Entries &entries) { entries.push_front({tape}); });
  return tape;
}

} // namespace sgrad::runtime
