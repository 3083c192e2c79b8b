//===- Seeds.cpp - Seeds that change between a graph's replays ------------===//

#include "SparseGrad/Runtime/Seeds.h"
#include "Captures.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include <random>

namespace sgrad::runtime {
namespace {

/// Placeholders are 64 random bits, so no real seed is taken for one.
struct Placeholders {
  std::mutex mutex;
  std::map<int64_t, GpuSeed> seeds;
};

/// Never destroyed, as a graph may be while the process exits.
Placeholders &placeholders = *new Placeholders;

template <typename Fn>
auto withSeeds(const Fn &fn) {
  ForkGuard guard;
  std::lock_guard<std::mutex> lock(placeholders.mutex);
  return fn(placeholders.seeds);
}

/// Ends the placeholders of its word when it goes.
struct Binding : Object {
  ~Binding() override {
    withSeeds([&](auto &seeds) {
      for (auto entry = seeds.begin(); entry != seeds.end();)
        entry = entry->second.word == word.getData() ? seeds.erase(entry)
                                                     : std::next(entry);
    });
  }

  Buffer word;
};

} // namespace

int64_t makeSeedPlaceholder(Device &device, const Buffer &word) {
  if (word.getElement() != SGRAD_I64 || word.getNumElements() != 1)
    fail("a seed must be one i64");
  auto binding = makeRef<Binding>();
  binding->word = word;
  runKernel(device, HoldInGraphArgs{binding});
  std::random_device entropy;
  int64_t placeholder = std::uniform_int_distribution<int64_t>()(entropy);
  withSeeds([&](auto &seeds) {
    seeds[placeholder] = {word.getData<int64_t>(), /*isFolded=*/false, 0};
  });
  return placeholder;
}

int64_t foldSeedOrPlaceholder(int64_t seed, int64_t data) {
  int64_t folded = philox::foldSeed(seed, data);
  GpuSeed found = GpuSeed::find(seed);
  if (found.isFolded)
    fail("a seed that is on the GPU can be folded only once");
  if (found.word)
    withSeeds([&](auto &seeds) {
      seeds[folded] = {found.word, /*isFolded=*/true, data};
    });
  return folded;
}

GpuSeed GpuSeed::find(int64_t seedOrPlaceholder) {
  return withSeeds([&](const auto &seeds) {
    auto found = seeds.find(seedOrPlaceholder);
    return found != seeds.end()
               ? found->second
               : GpuSeed{nullptr, /*isFolded=*/false, seedOrPlaceholder};
  });
}

} // namespace sgrad::runtime
