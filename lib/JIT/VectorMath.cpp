//===- VectorMath.cpp - glibc's vector functions --------------------------===//

#include "VectorMath.h"
#include "Libraries.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/FormatVariadic.h"

#include <dlfcn.h>

using namespace llvm;

namespace sgrad {

VectorMath::VectorMath(const TargetMachine &machine) {
  struct Variant {
    StringRef feature;
    char isa;
    unsigned bits;
  };
  constexpr Variant kX86[] = {
      {"+sse2", 'b', 128}, {"+avx2", 'd', 256}, {"+avx512f", 'e', 512}};
  constexpr Variant kArm[] = {{"+neon", 'n', 128}};
  const Triple &triple = machine.getTargetTriple();
  if (!getVectorMathLibrary() || !(triple.isX86_64() || triple.isAArch64()))
    return;

  for (const Variant &variant :
       triple.isAArch64() ? ArrayRef(kArm) : ArrayRef(kX86)) {
    if (!machine.getMCSubtargetInfo()->checkFeatures(variant.feature))
      continue;
    for (StringRef name :
         {"acos",  "acosh", "asin",  "asinh", "atan",  "atan2",
          "atanh", "cbrt",  "cos",   "cosh",  "erf",   "erfc",
          "exp",   "exp2",  "expm1", "log",   "log10", "log1p",
          "log2",  "pow",   "sin",   "sinh",  "tan",   "tanh"}) {
      for (unsigned width : {32, 64}) {
        unsigned lanes = variant.bits / width;
        std::string shape = formatv(
            "N{0}{1}", lanes, name == "pow" || name == "atan2" ? "vv" : "v");
        StringRef scalar = strings.save(name + (width == 32 ? "f" : ""));
        StringRef vector =
            strings.save("_ZGV" + Twine(variant.isa) + shape + "_" + scalar);
        if (!dlsym(getVectorMathLibrary(), vector.str().c_str()))
          continue;
        std::optional<CallingConv::ID> convention;
        if (triple.isAArch64())
          convention = CallingConv::AArch64_VectorCall;
        for (StringRef spelling :
             {scalar, strings.save("llvm." + name + ".f" + Twine(width))})
          functions.emplace_back(
              spelling, vector, ElementCount::getFixed(lanes), /*Masked=*/false,
              strings.save("_ZGV_LLVM_" + shape), convention);
      }
    }
  }
}

void VectorMath::addTo(TargetLibraryInfoImpl &info) const {
  info.addVectorizableFunctions(functions);
}

/// The name of the scalar function that `call` applies to each lane.
static std::string getScalarName(const CallInst &call) {
  if (Intrinsic::ID id = call.getIntrinsicID())
    return formatv("{0}.f{1}", Intrinsic::getBaseName(id),
                   call.getType()->getScalarSizeInBits());
  StringRef name = call.getCalledFunction()->getName();
  return (name.consume_front("_ZGV") ? name.split('_').second : name).str();
}

/// Computes `call` by as many calls of `variant` as its lanes need.
static Value *buildCalls(CallInst &call, const VecDesc &variant) {
  IRBuilder<> b(&call);
  Type *element = call.getType()->getScalarType();
  auto *given = dyn_cast<FixedVectorType>(call.getType());
  unsigned count = given ? given->getNumElements() : 1;
  unsigned lanes = variant.getVectorizationFactor().getFixedValue();
  Type *vector = FixedVectorType::get(element, lanes);
  FunctionCallee callee = call.getModule()->getOrInsertFunction(
      variant.getVectorFnName(),
      FunctionType::get(vector, SmallVector<Type *>(call.arg_size(), vector),
                        /*isVarArg=*/false));
  // Idle lanes get an argument that takes no slow path.
  Constant *padding =
      ConstantFP::get(FixedVectorType::get(element, count), 0.5);
  SmallVector<Value *> parts;
  for (unsigned first = 0; first < count; first += lanes) {
    SmallVector<int> mask;
    for (unsigned lane : seq(first, first + lanes))
      mask.push_back(std::min(lane, count));
    SmallVector<Value *> arguments;
    for (Value *argument : call.args())
      arguments.push_back(b.CreateShuffleVector(
          given ? argument : b.CreateVectorSplat(1, argument), padding, mask));
    CallInst *part = b.CreateCall(callee, arguments);
    part->setCallingConv(variant.getCallingConv().value_or(CallingConv::C));
    part->setDoesNotAccessMemory();
    parts.push_back(part);
  }
  Value *all = parts.size() == 1 ? parts[0] : concatenateVectors(b, parts);
  return given ? b.CreateShuffleVector(all, createSequentialMask(0, count, 0))
               : b.CreateExtractElement(all, uint64_t(0));
}

void VectorMath::useOneWidth(Function &kernel,
                             const TargetTransformInfo &target) const {
  uint64_t bits =
      target.getRegisterBitWidth(TargetTransformInfo::RGK_FixedWidthVector);
  for (Instruction &instruction : make_early_inc_range(instructions(kernel))) {
    auto *call = dyn_cast<CallInst>(&instruction);
    if (!call || !call->getCalledFunction() ||
        !call->getType()->isFPOrFPVectorTy())
      continue;
    std::string name = getScalarName(*call);
    auto widest = find_if(reverse(functions), [&](const VecDesc &variant) {
      return variant.getScalarFnName() == name &&
             variant.getVectorizationFactor().getFixedValue() *
                     call->getType()->getScalarSizeInBits() <=
                 bits;
    });
    if (widest == functions.rend() ||
        widest->getVectorFnName() == call->getCalledFunction()->getName())
      continue;
    call->replaceAllUsesWith(buildCalls(*call, *widest));
    call->eraseFromParent();
  }
}

} // namespace sgrad
