//===- QuietContextTest.cpp - LLVM's remarks do not reach users -----------===//

#include "SparseGrad/Conversion/QuietContext.h"

#include "llvm/IR/Module.h"

#include <gmock/gmock.h>

using namespace llvm;

namespace {

/// What `context` prints when the vectoriser gives up on a loop with a hint.
std::string reportFailure(LLVMContext &context) {
  Module module("kernels", context);
  Function *kernel =
      Function::Create(FunctionType::get(Type::getVoidTy(context), false),
                       GlobalValue::ExternalLinkage, "kernel", module);
  BasicBlock *loop = BasicBlock::Create(context, "loop", kernel);
  OptimizationRemarkAnalysis remark(OptimizationRemarkAnalysis::AlwaysPrint,
                                    "Failed", DiagnosticLocation(), loop);
  remark.insert("loop not vectorized");
  testing::internal::CaptureStderr();
  context.diagnose(remark);
  return testing::internal::GetCapturedStderr();
}

TEST(QuietContext, DropsWhatLLVMWouldPrint) {
  LLVMContext plain;
  EXPECT_THAT(reportFailure(plain), testing::HasSubstr("loop not vectorized"));
  sgrad::QuietContext quiet;
  EXPECT_EQ(reportFailure(quiet), "");
}

} // namespace
