//===- Counters.cpp - What a launch of PTX costs --------------------------===//

#include "Counters.h"
#include "Warp.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace simt::ptx {

static constexpr Word kSectorBytes = 32;
static constexpr int64_t kWideBytes = 256;

void Traffic::add(const Word *addresses, Lanes lanes, unsigned width) {
  std::array<Word, kWarpSize> sorted{};
  Word *begin = sorted.data(), *end = begin;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    if (contains(lanes, lane))
      *end++ = addresses[lane];
  std::sort(begin, end);
  end = std::unique(begin, end);
  int64_t moved = (end - begin) * width;
  ++accesses;
  bytes += moved;
  wideBytes += moved >= kWideBytes ? moved : 0;
  // A lane's access is aligned, so it lies in one sector.
  auto shareSector = [](Word lhs, Word rhs) {
    return lhs / kSectorBytes == rhs / kSectorBytes;
  };
  sectors += std::unique(begin, end, shareSector) - begin;
}

static const char *getPath() { return std::getenv("SGRAD_SIMT_COUNTS"); }

bool isCounting() { return getPath(); }

void report(const std::string &kernel, const Counters &counters) {
  const std::pair<const char *, int64_t> columns[] = {
      {"warps", counters.warps},
      {"instructions", counters.instructions},
      {"lane_instructions", counters.laneInstructions},
      {"loads", counters.loads.accesses},
      {"load_bytes", counters.loads.bytes},
      {"wide_load_bytes", counters.loads.wideBytes},
      {"load_sectors", counters.loads.sectors},
      {"stores", counters.stores.accesses},
      {"store_bytes", counters.stores.bytes},
      {"wide_store_bytes", counters.stores.wideBytes},
      {"store_sectors", counters.stores.sectors}};
  std::ofstream file(getPath(), std::ios::app | std::ios::ate);
  if (file.tellp() == 0) {
    file << "kernel";
    for (auto [name, count] : columns)
      file << ',' << name;
    file << '\n';
  }
  file << kernel;
  for (auto [name, count] : columns)
    file << ',' << count;
  if (!(file << '\n').flush())
    fault("cannot write the file that SGRAD_SIMT_COUNTS names");
}

} // namespace simt::ptx
