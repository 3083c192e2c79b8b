//===- Engine.h - Compiles a module and calls its functions -----*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_ENGINE_H
#define SPARSEGRAD_JIT_ENGINE_H

#include "SparseGrad/Runtime/Call.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir {
class PassManager;
} // namespace mlir

namespace sgrad {

/// Asks for the gradients of the parameters `wrt` of a function f. It adds
/// `f_vjp(arguments..., cotangents...) -> (results..., gradients...)`.
struct Derivative {
  std::string function;
  std::vector<int64_t> wrt;
  /// Adds instead `f_forward(arguments...) -> (results..., saved...)` and
  /// `f_backward(saved..., cotangents...) -> gradients`.
  bool split = false;
};

struct CompileOptions {
  runtime::DeviceKind device = runtime::DeviceKind::CPU;
  bool optimize = true;
  /// Fails at the first op that gives a NaN or an infinity.
  bool checkFinite = false;
  std::vector<Derivative> derivatives;
  /// Leaves out the module's own public functions.
  bool onlyDerivatives = false;
  /// Sees the pass manager before it runs, for instance to print IR.
  std::function<mlir::LogicalResult(mlir::PassManager &)> configurePasses;
};

/// Machine code for the public functions of a module. Thread-safe.
class Engine {
public:
  /// Leaves `module` as it is. Its context needs `registerDialects`, and may be
  /// destroyed afterwards. The error holds every error diagnostic.
  static llvm::Expected<std::unique_ptr<Engine>>
  compile(mlir::ModuleOp module, const CompileOptions &options = {});
  /// `source` is MLIR text or bytecode, which messages call `name`.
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
