//===- Engine.h - Compiles a module and calls its functions -----*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_ENGINE_H
#define SPARSEGRAD_JIT_ENGINE_H

#include "SparseGrad/JIT/Artifact.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace sgrad {

/// Machine code for the public functions of a module. Thread-safe.
class Engine {
public:
  /// Links `artifact` into this process. The engine keeps its own copy.
  static llvm::Expected<std::unique_ptr<Engine>> load(const Artifact &artifact);
  /// Each of these is `compileArtifact` and then `load`. The module's context
  /// may be destroyed afterwards.
  static llvm::Expected<std::unique_ptr<Engine>>
  compile(mlir::ModuleOp module, const CompileOptions &options = {});
  static llvm::Expected<std::unique_ptr<Engine>>
  compile(llvm::StringRef source, llvm::StringRef name,
          const CompileOptions &options = {});
  ~Engine();

  /// The function lives as long as the engine.
  llvm::Expected<const SgradFunction &> lookup(llvm::StringRef name) const;
  llvm::ArrayRef<const SgradFunction *> getFunctions() const {
    return functions;
  }

private:
  Engine();

  std::unique_ptr<llvm::orc::LLJIT> jit;
  std::vector<const SgradFunction *> functions;
};

/// `runtime::call`, with its failure as a value.
llvm::Expected<std::vector<runtime::Tensor>>
invoke(const SgradFunction &function, runtime::Device &device,
       const std::vector<runtime::Tensor> &arguments,
       const runtime::CallOptions &options = {});

namespace detail {
llvm::Error catchErrors(llvm::function_ref<void()> fn);
} // namespace detail

/// Runs `fn`, which uses the runtime, and gives its failure as a value.
template <typename Fn>
auto attempt(Fn &&fn) {
  using Result = decltype(fn());
  if constexpr (std::is_void_v<Result>) {
    return detail::catchErrors(fn);
  } else {
    std::optional<Result> result;
    if (llvm::Error error = detail::catchErrors([&] { result = fn(); }))
      return llvm::Expected<Result>(std::move(error));
    return llvm::Expected<Result>(std::move(*result));
  }
}

/// The reverse, for a host that prefers exceptions.
template <typename T>
T orThrow(llvm::Expected<T> value) {
  if (!value)
    runtime::throwError(llvm::toString(value.takeError()));
  return std::forward<T>(*value);
}

} // namespace sgrad

#endif // SPARSEGRAD_JIT_ENGINE_H
