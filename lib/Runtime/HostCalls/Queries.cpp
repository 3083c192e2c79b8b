//===- Queries.cpp - The calls that only look something up ----------------===//

#include "Generated/HostCalls.h"
#include "SparseGrad/Runtime/Seeds.h"

namespace sgrad::runtime {

int64_t host::levelSize(Context &, const LevelSizeArgs &args) {
  return args.pattern.getShape().at(args.level);
}

int64_t host::numEntries(Context &, const NumEntriesArgs &args) {
  return args.pattern.getNumEntries();
}

PatternRef host::sites(Context &, const SitesArgs &args) {
  return args.output ? args.rulebook.output : args.rulebook.input;
}

int64_t host::windowSize(Context &, const WindowSizeArgs &args) {
  return args.rulebook.window.size[args.dim];
}

int64_t host::foldSeed(Context &, const FoldSeedArgs &args) {
  return foldSeedOrPlaceholder(args.seed, args.data);
}

} // namespace sgrad::runtime
