//===- Program.h - PTX, decoded for running ---------------------*- C++ -*-===//
//
// Each instruction is decoded once, into a closure that runs it for a whole
// warp. Constants, addresses of variables and parameters are registers too.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_PTX_PROGRAM_H
#define SPARSEGRAD_SIMT_PTX_PROGRAM_H

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace simt::ptx {

struct Warp;

/// What one lane has in a register. Bits above an instruction's type mean
/// nothing, so it is for readers to drop them.
using Word = uint64_t;
/// A bit for each lane.
using Lanes = uint32_t;
using RegisterId = uint32_t;
using Action = std::function<void(Warp &, Lanes)>;

/// The registers that every function has.
enum : RegisterId {
  kThreadId,
  kLaneId,
  kBlockId,
  kBlockSize,
  kGridSize,
  kCarry,
  /// Stands for `_`.
  kSink,
  kNumFixedRegisters
};

struct Guard {
  RegisterId predicate;
  bool negated;
};

struct Instruction {
  Action run;
  std::optional<Guard> guard;
  /// Where it is in the module's text.
  const char *text;
};

struct Block {
  std::vector<Instruction> instructions;
  /// How many instructions it counts as, with its branch.
  unsigned cost = 0;
  /// The member mask, if the first instruction is one that lanes run together.
  std::optional<RegisterId> members;

  /// Lanes end if there is none. With a `guard`, those that pass it take the
  /// first and the others the second. With a `selector`, that is the index.
  std::vector<unsigned> successors;
  std::optional<Guard> guard;
  std::optional<RegisterId> selector;

  /// Of diverged lanes, those at the least rank run first. Lanes that come back
  /// to the head of a loop wait at `repeatRank`, which follows its whole body.
  unsigned rank = 0, repeatRank = 0;
};

/// It lies in consecutive registers, with eight bytes in each.
struct Parameter {
  RegisterId first;
  size_t bytes;

  size_t countRegisters() const { return (bytes + 7) / 8; }
};

struct Function {
  std::string name;
  bool isKernel = false;
  unsigned maxThreads = 1024;
  std::vector<Parameter> parameters, results;
  /// The first is the entry.
  std::vector<Block> blocks;

  RegisterId numRegisters = kNumFixedRegisters;
  std::map<Word, RegisterId> constants;
  /// The size of a lane's local memory, and the offset of each variable in it.
  size_t localBytes = 0;
  std::map<RegisterId, size_t> locals;
};

/// Memory that is aligned for any access.
struct alignas(16) Chunk {
  unsigned char bytes[16];
};

struct Module {
  std::string text;
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::string, std::vector<Chunk>, std::less<>> variables;
};

/// Fills in the rest of `module` from its text. Throws `std::runtime_error` at
/// anything that the interpreter does not know.
void parse(Module &module);

/// Sets the ranks of a function's blocks.
void rankBlocks(std::vector<Block> &blocks);

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_PROGRAM_H
