//===- PtxTest.cpp - What PTX means ---------------------------------------===//
//
// Under the harness these test its interpreter. On a GPU they test the expected
// values, which come from the PTX manual.
//
//===----------------------------------------------------------------------===//

#include "PtxTest.h"

namespace sgrad::runtime::test {
namespace {

/// The instructions find the operands in the registers numbered 1 to 3 of each
/// width, and leave the result in that numbered 0 of the first one they name.
struct Case {
  std::string instructions;
  std::vector<uint64_t> operands;
  uint64_t expected;
};

class InstructionTest : public PtxTest {
protected:
  void check(const std::vector<Case> &cases) {
    const std::map<char, std::string> widen = {{'p', "selp.b64 %x, 1, 0, %p0;"},
                                               {'h', "cvt.u64.u16 %x, %h0;"},
                                               {'r', "cvt.u64.u32 %x, %r0;"},
                                               {'d', "mov.b64 %x, %d0;"}};
    for (const auto &[instructions, operands, expected] : cases) {
      // From memory, so that a GPU runs the instruction and does not fold it.
      Words words{};
      std::copy(operands.begin(), operands.end(), words.begin());
      std::string body = R"(
          ld.global.b64 %d1, [%words];    cvt.u32.u64 %r1, %d1; cvt.u16.u64 %h1, %d1;
          ld.global.b64 %d2, [%words+8];  cvt.u32.u64 %r2, %d2; cvt.u16.u64 %h2, %d2;
          ld.global.b64 %d3, [%words+16]; cvt.u32.u64 %r3, %d3; cvt.u16.u64 %h3, %d3;
          bar.warp.sync -1;)";
      body += instructions + ";" +
              widen.at(instructions[instructions.find('%') + 1]);
      EXPECT_EQ(run(body, words)[7], expected)
          << instructions << " of " << testing::PrintToString(operands);
    }
  }
};

constexpr uint64_t kAll = ~uint64_t(0), kTop = uint64_t(1) << 63;
constexpr uint64_t kOne = 0x3F800000, kTwo = 0x40000000, kSign = 0x80000000;
constexpr uint64_t kInfinity = 0x7F800000, kNaN = 0x7FFFFFFF;

TEST_F(InstructionTest, Integers) {
  check({{"add.s32 %r0, %r1, -3", {1}, 0xFFFFFFFE},
         {"sub.s16 %h0, %h1, %h2", {1, 2}, 0xFFFF},
         {"mul.lo.s32 %r0, %r1, %r2", {0x10001, 0x10001}, 0x20001},
         {"mul.hi.s32 %r0, %r1, %r2", {0xFFFFFFFF, 2}, 0xFFFFFFFF},
         {"mul.hi.u32 %r0, %r1, %r2", {0xFFFFFFFF, 2}, 1},
         {"mul.hi.s64 %d0, %d1, %d2", {kTop, 4}, kAll - 1},
         {"mul.hi.u64 %d0, %d1, %d2", {kAll, kAll}, kAll - 1},
         {"mul.wide.s32 %d0, %r1, %r2", {0xFFFFFFFF, 2}, kAll - 1},
         {"mul.wide.u16 %r0, %h1, %h2", {0xFFFF, 2}, 0x1FFFE},
         {"mad.wide.u32 %d0, %r1, 4, %d2", {kSign, kTop}, kTop + 4 * kSign},
         {"mad.lo.s32 %r0, %r1, %r2, %r3", {3, 4, 5}, 17},
         {"div.s32 %r0, %r1, %r2", {0xFFFFFFF9, 2}, 0xFFFFFFFD},
         {"div.u32 %r0, %r1, %r2", {0xFFFFFFF9, 2}, 0x7FFFFFFC},
         {"rem.s64 %d0, %d1, %d2", {kAll - 6, 2}, kAll},
         {"rem.s64 %d0, %d1, %d2", {kTop, kAll}, 0},
         {"abs.s32 %r0, %r1", {0xFFFFFFF9}, 7},
         {"neg.s64 %d0, %d1", {1}, kAll},
         {"min.s32 %r0, %r1, %r2", {kSign, 1}, kSign},
         {"min.u32 %r0, %r1, %r2", {kSign, 1}, 1},
         {"max.s64 %d0, %d1, %d2", {kAll, 1}, 1},
         {"add.cc.u32 %r0, %r1, %r2; addc.u32 %r0, 5, 0", {kSign, kSign}, 6},
         {"sub.cc.u32 %r0, %r1, %r2; subc.u32 %r0, 5, 0", {1, 2}, 4},
         {"mad.lo.cc.u32 %r0, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, 0",
          {0xFFFFFFFF, 3, 3},
          3}});
}

TEST_F(InstructionTest, Bits) {
  check({{"shl.b32 %r0, %r1, %r2", {3, 31}, kSign},
         {"shl.b64 %d0, %d1, %r2", {3, 64}, 0},
         {"shr.s32 %r0, %r1, %r2", {kSign, 99}, 0xFFFFFFFF},
         {"shr.u32 %r0, %r1, %r2", {kAll, 28}, 15},
         {"not.b32 %r0, %r1; shr.u32 %r0, %r0, 28", {0}, 15},
         {"shf.l.wrap.b32 %r0, %r1, %r2, 36", {0xA0000000, 1}, 0x1A},
         {"shf.r.clamp.b32 %r0, %r1, %r2, 36", {1, 2}, 2},
         {"bfe.u32 %r0, %r1, 4, 8", {0xABCD}, 0xBC},
         {"bfe.s32 %r0, %r1, 4, 8", {0xABCD}, 0xFFFFFFBC},
         {"bfe.s32 %r0, %r1, 28, 8", {kSign}, 0xFFFFFFF8},
         {"bfi.b32 %r0, %r1, %r2, 4, 8", {0x123, 0xABCD}, 0xA23D},
         {"prmt.b32 %r0, %r1, %r2, 0x7610U", {0x1234, 0xABCD0000}, 0xABCD1234},
         {"prmt.b32 %r0, %r1, 0, 0x9880U", {0x1280}, 0x00FFFF80},
         {"popc.b32 %r0, %r1", {kAll}, 32},
         {"clz.b64 %r0, %d1", {1}, 63},
         {"clz.b32 %r0, %r1", {0}, 32},
         {"brev.b32 %r0, %r1", {6}, 0x60000000},
         {"mov.b64 %d0, {%r1, %r2}", {kAll, 2}, 0x2FFFFFFFF},
         {"mov.b32 {_, %h0}, %r1", {0x12345678}, 0x1234},
         {"{ .reg .b32 low; mov.b64 {low, %r0}, %d1; } not.b32 %r0, %r0",
          {kTop},
          kSign - 1}});
}

TEST_F(InstructionTest, Floats) {
  check({{"add.rn.f32 %r0, %r1, 0f3F800000", {kOne}, kTwo},
         {"add.rp.f32 %r0, %r1, %r2", {kOne, 1}, kOne + 1},
         {"sub.rz.f32 %r0, %r1, %r2", {kOne, 1}, kOne - 1},
         {"sub.rn.f32 %r0, %r1, %r2", {kInfinity, kInfinity}, kNaN},
         {"mul.rn.f32 %r0, %r1, %r2", {1, kTwo}, 2},
         {"mul.rn.ftz.f32 %r0, %r1, %r2", {1, kTwo}, 0},
         {"add.sat.f32 %r0, %r1, %r2", {kOne, kOne}, kOne},
         // (1 + e)^2 - (1 + 2e) is e^2 only if the product is not rounded.
         {"fma.rn.f32 %r0, %r1, %r1, %r2",
          {kOne + 1, kSign + kOne + 2},
          0x28800000},
         {"fma.rm.f32 %r0, %r1, %r1, %r2", {kOne, kSign + 1}, kOne - 1},
         {"div.rn.f64 %d0, %d1, 0d4008000000000000",
          {0x3FF0000000000000},
          0x3FD5555555555555},
         {"sqrt.rn.f32 %r0, %r1", {kTwo}, 0x3FB504F3},
         {"min.f32 %r0, %r1, %r2", {kNaN, kOne}, kOne},
         {"max.NaN.f32 %r0, %r1, %r2", {kOne, kNaN}, kNaN},
         {"min.f32 %r0, %r1, %r2", {0, kSign}, kSign},
         {"copysign.f32 %r0, %r1, %r2", {kSign, kOne}, kSign + kOne},
         {"ex2.approx.ftz.f32 %r0, %r1", {kOne}, kTwo},
         {"ex2.approx.ftz.f32 %r0, %r1", {0xC3020000}, 0},
         {"lg2.approx.f32 %r0, %r1", {0}, kSign + kInfinity},
         {"rcp.approx.ftz.f32 %r0, %r1", {kTwo}, 0x3F000000},
         {"rsqrt.approx.ftz.f32 %r0, %r1", {1}, kInfinity},
         {"rcp.approx.ftz.f64 %d0, %d1",
          {0x40000000FFFFFFFF},
          0x3FE0000000000000},
         {"add.rn.f16x2 %r0, %r1, %r2", {0x3C004000, 0x3C00C000}, 0x40000000},
         {"fma.rn.relu.bf16x2 %r0, %r1, %r1, %r2",
          {0x3F804000, 0xC0003F80},
          0x40A0}});
}

TEST_F(InstructionTest, Comparisons) {
  check({{"setp.lt.s32 %p0, %r1, %r2", {kSign, 0}, 1},
         {"setp.lt.u32 %p0, %r1, %r2", {kSign, 0}, 0},
         {"setp.eq.b16 %p0, %h1, -1", {0xFFFF}, 1},
         {"setp.ge.s64 %p0, %d1, %d2", {kTop, 1}, 0},
         {"setp.eq.f32 %p0, %r1, %r2", {kSign, 0}, 1},
         {"setp.ne.f32 %p0, %r1, %r2", {kNaN, 0}, 0},
         {"setp.neu.f32 %p0, %r1, %r2", {kNaN, 0}, 1},
         {"setp.geu.f32 %p0, %r1, %r2", {kOne, kTwo}, 0},
         {"setp.nan.f32 %p0, %r1, %r2", {0, kNaN}, 1},
         {"setp.gt.f16x2 %p0|%p1, %r1, %r2; xor.pred %p0, %p0, %p1",
          {0x3C000000, 0},
          1}});
}

TEST_F(InstructionTest, Conversions) {
  check({{"cvt.s64.s32 %d0, %r1", {0xFFFFFFFF}, kAll},
         {"cvt.s32.s8 %r0, %r1", {0x180}, 0xFFFFFF80},
         {"cvt.rn.f32.s32 %r0, %r1", {0xFFFFFFFF}, kSign + kOne},
         {"cvt.rn.f32.u64 %r0, %d1", {kAll}, 0x5F800000},
         {"cvt.rz.f32.u64 %r0, %d1", {kAll}, 0x5F7FFFFF},
         {"cvt.rni.s32.f32 %r0, %r1", {0x40200000}, 2},
         {"cvt.rmi.s32.f32 %r0, %r1", {kSign + 1}, 0xFFFFFFFF},
         {"cvt.rzi.s32.f32 %r0, %r1", {kInfinity}, 0x7FFFFFFF},
         {"cvt.rzi.s64.f32 %d0, %r1", {kSign + kInfinity}, kTop},
         {"cvt.rzi.u32.f32 %r0, %r1", {kSign + kTwo}, 0},
         {"cvt.rzi.s32.f32 %r0, %r1", {kNaN}, 0},
         {"cvt.rzi.s64.f32 %d0, %r1", {kNaN}, kTop},
         {"cvt.rpi.f32.f32 %r0, %r1", {kOne + 1}, kTwo},
         {"cvt.sat.f32.f32 %r0, %r1", {kNaN}, 0},
         {"cvt.f64.f32 %d0, %r1", {kOne}, 0x3FF0000000000000},
         {"cvt.rn.f32.f64 %r0, %d1", {0x3FF0000010000001}, kOne + 1},
         {"cvt.f32.f16 %r0, %h1", {1}, 0x33800000},
         {"cvt.f32.f16 %r0, %h1", {0xFC00}, kSign + kInfinity},
         {"cvt.f32.bf16 %r0, %h1", {0xBF80}, kSign + kOne},
         // Ties go to the even neighbour, also to zero and to infinity.
         {"cvt.rn.f16.f32 %h0, %r1", {0x33000000}, 0},
         {"cvt.rn.f16.f32 %h0, %r1", {0x33000001}, 1},
         {"cvt.rn.f16.f32 %h0, %r1", {0x477FEFFF}, 0x7BFF},
         {"cvt.rn.f16.f32 %h0, %r1", {0x477FF000}, 0x7C00},
         {"cvt.rz.f16.f32 %h0, %r1", {0xD0000000}, 0xFBFF},
         {"cvt.rn.f16.f64 %h0, %d1", {0x3FF0020000000001}, 0x3C01},
         {"cvt.rn.bf16.f32 %h0, %r1", {kNaN}, 0x7FFF},
         {"cvt.rn.bf16x2.f32 %r0, %r1, %r2",
          {0x3F808000, 0x3F818000},
          0x3F803F82},
         {"cvt.rn.f16x2.f32 %r0, %r1, %r2", {kOne, kSign}, 0x3C008000}});
}

TEST_F(InstructionTest, Loads) {
  check({{"ld.global.nc.s8 %r0, [%words+1]", {0x8000}, 0xFFFFFF80},
         {"ld.global.v4.b16 {%h0, %h1, %h2, %h3}, [%words]; mov.b16 %h0, %h2",
          {0x0004000300020001},
          3},
         {"ld.global.v2.b64 {_, %d0}, [%words]", {1, 2}, 2},
         {"add.s64 %d0, %words, 16; ld.global.b64 %d0, [%d0+-8]", {1, 2}, 2}});
}

TEST_F(PtxTest, VectorStoresAndGuards) {
  EXPECT_EQ(run(R"(add.s32 %r1, %lane, 100;
                   st.global.v2.b32 [%place], {%lane, %r1};
                   setp.lt.u32 %p1, %lane, 5;
                   @!%p1 ld.global.b64 %x, [%place];)"),
            tabulate([](uint64_t lane) {
              return lane < 5 ? 0 : (lane + 100) << 32 | lane;
            }));
}

TEST_F(PtxTest, ShufflesInGroupsOfEight) {
  auto shuffle = [&](const std::string &kind, const std::string &control) {
    return run("shfl.sync." + kind + ".b32 %r0|%p0, %lane, 3, " + control +
               ", -1; selp.b32 %r1, 0, 1, %p0; mov.b64 %x, {%r0, %r1};");
  };
  uint64_t stays = uint64_t(1) << 32;
  EXPECT_EQ(shuffle("idx", "0x181F"),
            tabulate([](unsigned lane) { return lane / 8 * 8 + 3; }));
  EXPECT_EQ(shuffle("bfly", "0x181F"),
            tabulate([](unsigned lane) { return lane ^ 3; }));
  EXPECT_EQ(shuffle("down", "0x181F"), tabulate([&](unsigned lane) {
              return lane % 8 < 5 ? lane + 3 : stays + lane;
            }));
  EXPECT_EQ(shuffle("up", "0x1800"), tabulate([&](unsigned lane) {
              return lane % 8 >= 3 ? lane - 3 : stays + lane;
            }));
}

TEST_F(PtxTest, GroupsLoopAsOftenAsEachNeeds) {
  // Group g rotates its lanes g + 1 times, and then the warp meets.
  EXPECT_EQ(run(R"(and.b32 %r1, %lane, 24; shl.b32 %r2, 255, %r1;
                   mov.b32 %r0, %lane; add.s32 %r3, %lane, 1;
                 $loop:
                   shfl.sync.idx.b32 %r0, %r0, %r3, 0x181F, %r2;
                   sub.s32 %r1, %r1, 8; setp.ge.s32 %p1, %r1, 0;
                   @%p1 bra $loop;
                   shfl.sync.bfly.b32 %r0, %r0, 16, 31, -1;
                   cvt.u64.u32 %x, %r0;)"),
            tabulate([](unsigned lane) {
              unsigned group = (lane ^ 16) / 8;
              return group * 8 + (lane + group + 1) % 8;
            }));
}

TEST_F(PtxTest, LanesMeetAtAShuffleFromDifferentIterations) {
  // The odd lanes go round once without it.
  EXPECT_EQ(run(R"(and.b32 %r1, %lane, 1; mov.b32 %r2, 0;
                 $loop:
                   setp.ne.b32 %p1, %r1, %r2;
                   @%p1 bra $next;
                   shfl.sync.bfly.b32 %r0, %lane, 1, 31, -1;
                 $next:
                   add.s32 %r2, %r2, 1; setp.le.u32 %p2, %r2, %r1;
                   @%p2 bra $loop;
                   cvt.u64.u32 %x, %r0;)"),
            tabulate([](unsigned lane) { return lane ^ 1; }));
}

TEST_F(PtxTest, VotesOfHalfAWarp) {
  EXPECT_EQ(
      run(R"(setp.ge.u32 %p1, %lane, 16;
                   @%p1 ret;
                   setp.lt.u32 %p1, %lane, 3;
                   vote.sync.ballot.b32 %r0, %p1, 0xFFFF;
                   vote.sync.any.pred %p2, %p1, 0xFFFF;
                   vote.sync.all.pred %p3, %p1, 0xFFFF;
                   @%p2 add.s32 %r0, %r0, 0x100;
                   @%p3 add.s32 %r0, %r0, 0x200;
                   activemask.b32 %r1;
                   mov.b64 %x, {%r0, %r1};)"),
      tabulate([](unsigned lane) { return lane < 16 ? 0xFFFF00000107 : 0; }));
}

TEST_F(PtxTest, CallsTablesAndLocalMemory) {
  std::string preamble = R"(
    .global .align 2 .b8 table[8] = {1, 0, 2, 0, 3};
    .func (.param .align 8 .b8 pair[16]) look(.param .b32 index) {
      .local .align 8 .b8 copy[8]; .reg .b64 %d<3>; .reg .b32 %r;
      ld.param.b32 %r, [index];
      mov.b64 %d0, table; mad.wide.u32 %d0, %r, 2, %d0;
      ld.global.u16 %r, [%d0];
      mov.b64 %d1, copy;
      st.local.b32 [%d1+4], %r;
      ld.local.b32 %r, [copy+4];
      st.param.v2.b32 [pair+8], {7, %r};
      ret;
    })";
  EXPECT_EQ(
      runModule(makeModule(R"(and.b32 %r1, %lane, 3; and.b32 %r2, %lane, 1;
                 $list: .branchtargets $skip, $call;
                   brx.idx %r2, $list;
                 $call: {
                   .param .b32 argument; .param .align 8 .b8 result[16];
                   st.param.b32 [argument], %r1;
                   call (result), look, (argument);
                   ld.param.b64 %x, [result+8];
                 }
                 $skip:)",
                           preamble)),
      tabulate([](unsigned lane) -> uint64_t {
        return lane % 4 == 1 ? 0x200000007 : lane % 4 == 3 ? 7 : 0;
      }));
}

} // namespace
} // namespace sgrad::runtime::test
