//===- VectorMath.h - glibc's vector functions ------------------*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_VECTORMATH_H
#define SPARSEGRAD_JIT_VECTORMATH_H

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Support/StringSaver.h"
#include "llvm/Target/TargetMachine.h"

namespace sgrad {

/// The functions of libmvec that a processor can run.
class VectorMath {
public:
  explicit VectorMath(const llvm::TargetMachine &machine);

  /// Tells LLVM of them, which knows only a few.
  void addTo(llvm::TargetLibraryInfoImpl &info) const;

  /// Makes every call of such a function use its variant of the preferred
  /// width. The variants and libm round differently, and a value that two
  /// kernels compute must have the same bits in both: the gradient of a maximum
  /// finds its terms by comparing them with it.
  void useOneWidth(llvm::Function &kernel,
                   const llvm::TargetTransformInfo &target) const;

private:
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver strings{allocator};
  /// For each function, from the narrowest variant to the widest.
  std::vector<llvm::VecDesc> functions;
};

} // namespace sgrad

#endif // SPARSEGRAD_JIT_VECTORMATH_H
