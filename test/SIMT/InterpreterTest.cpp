//===- InterpreterTest.cpp - What the interpreter refuses and counts ------===//

#include "../CUDA/PtxTest.h"

#include <cstdlib>
#include <fstream>

namespace sgrad::runtime::test {
namespace {

class InterpreterTest : public PtxTest {
protected:
  /// The counts of `body` by name, less those of the code around it.
  std::map<std::string, int64_t> count(const std::string &body) {
    std::string path =
        testing::TempDir() + "counts-" + std::to_string(getpid());
    setenv("SGRAD_SIMT_COUNTS", path.c_str(), /*replace=*/1);
    run("");
    run(body);
    unsetenv("SGRAD_SIMT_COUNTS");
    std::ifstream file(path);
    std::stringstream rows[3];
    for (std::stringstream &row : rows)
      file.get(*row.rdbuf()).ignore();
    std::remove(path.c_str());
    std::map<std::string, int64_t> counts;
    for (std::string name, without, with; std::getline(rows[0], name, ',') &&
                                          std::getline(rows[1], without, ',') &&
                                          std::getline(rows[2], with, ',');)
      if (name != "kernel")
        counts[name] = std::stoll(with) - std::stoll(without);
    return counts;
  }
};

using InterpreterDeathTest = InterpreterTest;

TEST_F(InterpreterTest, RefusesWhatItDoesNotKnow) {
  for (auto [body, error] :
       {std::pair{"atom.global.add.u32 %r0, [%place], 1;",
                  "line 13: unknown instruction 'atom.global.add.u32'"},
        {"\nadd.sat.s32 %r0, %r1, %r2;",
         "line 14: unknown modifier 'sat' in 'add.sat.s32'"},
        {"ld.shared.b32 %r0, [%place];",
         "line 13: unknown modifier 'shared' in 'ld.shared.b32'"},
        {"ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%place];",
         "line 13: unknown instruction 'ld.global.v4.b64'"},
        {"bar.sync 0;", "line 13: unknown instruction 'bar.sync'"},
        {"add.s32 %r0, %r1;",
         "line 13: 'add.s32' has 2 operands in place of 3"},
        {"mov.u32 %r0, %clock;", "line 13: unknown name '%clock'"},
        {".shared .b8 tile[8];", "line 13: unknown directive '.shared'"},
        {"bra $nowhere;", "line 16: unknown label '$nowhere'"}})
    EXPECT_EQ(getError([&, body = body] { run(body); }), error);
}

TEST_F(InterpreterDeathTest, BadAccesses) {
  EXPECT_DEATH(run("ld.global.b64 %x, [%place+8];"),
               "out-of-bounds access.*at: ld.global.b64 %x, .%place.8.;");
  EXPECT_DEATH(run("ld.global.v2.b64 {%d0, %d1}, [%words+8];"), "misaligned");
  EXPECT_DEATH(run(".local .b8 own[16]; st.local.b32 [own+16], %lane;"),
               "out-of-bounds access to local memory");
  Words freed{};
  freed.fill(uintptr_t(device->allocate(SGRAD_I64, {32}).getData()));
  EXPECT_DEATH(run("ld.global.b64 %x, [%x];", freed), "out-of-bounds access");
}

TEST_F(InterpreterDeathTest, BadMemberMasks) {
  std::string lowerHalf = "setp.ge.u32 %p1, %lane, 16; @%p1 ret;";
  EXPECT_DEATH(run(lowerHalf + "shfl.sync.idx.b32 %r0, %lane, 0, 31, -1;"),
               "names a lane that never joins");
  EXPECT_DEATH(run("vote.sync.any.pred %p0, %p1, 0xFFFF;"),
               "leaves out the calling lane");
  EXPECT_DEATH(run(lowerHalf + "shfl.sync.idx.b32 %r0, %lane, 20, 31, 0xFFFF;"),
               "reads a lane that its mask leaves out");
  EXPECT_DEATH(run(R"(setp.lt.u32 %p1, %lane, 16; selp.b32 %r1, -1, -65536, %p1;
                      bar.warp.sync %r1;)"),
               "does not join with the same mask");
}

TEST_F(InterpreterTest, CountsEachSideOfABranchAndWhatFollowsOnce) {
  // Lane k loops k % 4 + 1 times. The odd lanes' block lies out of line.
  auto counts = count(R"(and.b32 %r1, %lane, 3; and.b32 %r2, %lane, 1;
                         setp.eq.b32 %p2, %r2, 1;
                         bra $loop;
                       $odd:
                         add.s64 %x, %x, 1;
                       $latch:
                         sub.s32 %r1, %r1, 1; setp.lt.s32 %p1, %r1, 0;
                         @%p1 bra $end;
                       $loop:
                         mov.b32 %r3, %r1;
                         @%p2 bra $odd;
                         bra $latch;
                       $end:)");
  EXPECT_EQ(counts["instructions"], 4 + 4 * (1 + 1 + 3) + 3);
  EXPECT_EQ(counts["lane_instructions"], 32 * 4 + 8 * (1 + 2 + 3 + 4) * 5);
}

TEST_F(InterpreterTest, CountsBytesAndSectors) {
  auto counts = count(R"(ld.global.b32 %r0, [%words];
                         ld.global.b8 %r0, [%place];
                         and.b64 %d0, %place, -16;
                         ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];
                         setp.lt.u32 %p1, %lane, 5;
                         @%p1 st.global.b32 [%place], %lane;)");
  EXPECT_EQ(counts["loads"], 3);
  EXPECT_EQ(counts["load_bytes"], 4 + 32 + 256);
  EXPECT_EQ(counts["wide_load_bytes"], 256);
  EXPECT_EQ(counts["load_sectors"], 1 + 8 + 8);
  EXPECT_EQ(counts["stores"], 1);
  EXPECT_EQ(counts["store_bytes"], 20);
  EXPECT_EQ(counts["store_sectors"], 2);
}

} // namespace
} // namespace sgrad::runtime::test
