//===- InterruptPolls.cpp - Lets the host interrupt a long call -----------===//
//
// The runtime polls for an interrupt before each kernel, but a loop or a
// recursion over scalars runs no kernel. So each call of a function polls too,
// and the loops of a function count their iterations together:
//
//     scf.for ... {
//       if (--counter == 0) {
//         sgrad_rt_poll(context);
//         counter = kIterationsPerPoll;
//       }
//       ...
//
// LLVM keeps the counter in a register.
//
//===----------------------------------------------------------------------===//

#include "InterruptPolls.h"
#include "RuntimeCalls.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

static constexpr int64_t kIterationsPerPoll = 1 << 10;

static Value buildI64(ImplicitLocOpBuilder &b, int64_t value) {
  return LLVM::ConstantOp::create(b, b.getI64Type(), value);
}

static Value addCounter(func::FuncOp function) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Value counter = LLVM::AllocaOp::create(b, b.getType<LLVM::LLVMPointerType>(),
                                         b.getI64Type(), buildI64(b, 1));
  LLVM::StoreOp::create(b, buildI64(b, kIterationsPerPoll), counter);
  return counter;
}

static void pollInLoop(Operation *loop, Value counter,
                       RuntimeSymbols &symbols) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(loop->getLoc(),
                                              &loop->getRegion(0).front());
  Value left = LLVM::SubOp::create(
      b, LLVM::LoadOp::create(b, b.getI64Type(), counter), buildI64(b, 1));
  LLVM::StoreOp::create(b, left, counter);
  Value isDue =
      LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, left, buildI64(b, 0));
  Value rarely = LLVM::ExpectOp::create(
      b, isDue, LLVM::ConstantOp::create(b, b.getBoolAttr(false)));
  b.setInsertionPointToStart(
      scf::IfOp::create(b, rarely, /*withElseRegion=*/false).thenBlock());
  symbols.call(b, loop, "poll", {});
  LLVM::StoreOp::create(b, buildI64(b, kIterationsPerPoll), counter);
}

void insertInterruptPolls(func::FuncOp function, RuntimeSymbols &symbols) {
  Value counter;
  function.walk([&](Operation *op) {
    if (isa<func::CallOp>(op)) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      symbols.call(b, op, "poll", {});
    } else if (isa<scf::ForOp, scf::WhileOp>(op)) {
      if (!counter)
        counter = addCounter(function);
      pollInLoop(op, counter, symbols);
    }
  });
}

} // namespace sgrad
