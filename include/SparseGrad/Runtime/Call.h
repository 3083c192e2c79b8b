//===- Call.h - Calling a compiled function ---------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CALL_H
#define SPARSEGRAD_RUNTIME_CALL_H

#include "SparseGrad/Runtime/Tensor.h"

#include <functional>
#include <iosfwd>

namespace sgrad::runtime {

/// What the code of one source location has cost.
struct SiteCost {
  double seconds = 0;
  int64_t allocatedBytes = 0;
  int64_t kernels = 0;
};

/// By `file:line:column`.
using Profile = std::map<std::string, SiteCost>;

/// A compiled function's call of one that its module declares without a body.
struct ExternalCall {
  /// That of the compiled function. All its work so far is done.
  Device &device;
  /// Only to be read, and only until the function returns.
  std::vector<Tensor> arguments;
  /// As the module declares them.
  std::vector<SgradType> parameterTypes, resultTypes;
};

/// Runs on the calling thread, and fails by throwing, as `fail` does. Its
/// results are checked and then copied.
using External = std::function<std::vector<Tensor>(const ExternalCall &)>;

struct CallOptions {
  /// Where `sgrad.print` writes; standard output if null.
  std::ostream *output = nullptr;
  /// If set, every kernel is waited for, and its cost is added here.
  Profile *profile = nullptr;
  /// If set, a long call asks this about ten times a second, on the calling
  /// thread, between kernels or loop iterations. True makes the call fail.
  std::function<bool()> isInterrupted = nullptr;

  /// The device that has the work which calls keep, if not the call's own. It
  /// must be on the same GPU.
  const Device *keeper = nullptr;
  /// None, or one for each argument. The host believes that integer tensors
  /// with the same stamp have the same contents, unless that is 0.
  std::vector<int64_t> stamps = {};
  /// Says that calls with these stamps and sizes have succeeded, so a GPU need
  /// not be waited for. It still compares and checks as much, but a failure is
  /// a device-side assertion. So it is for any call with stamps in a CUDA
  /// graph.
  bool isSteady = false;

  /// The functions that the module declares without a body, by name.
  std::map<std::string, External> externals = {};
};

/// Checks `arguments` against the function's signature and runs it. Throws an
/// `Error` that starts with the source location, after freeing all that the
/// call held. A result may share storage with an argument or another result. On
/// a GPU, the results are ready in stream order.
std::vector<Tensor> call(const SgradFunction &function, Device &device,
                         const std::vector<Tensor> &arguments,
                         const CallOptions &options = {});

/// Fails unless `function` was compiled for this runtime. `call` does so first;
/// other code must before it reads `function.types`.
void checkAbiVersion(const SgradFunction &function);

/// As MLIR spells it, with the layout by name: "tensor<?x4xf32, csr>".
std::string formatType(const SgradType &type);
SgradType getType(const Tensor &tensor);

/// Writes a dense host buffer in nested brackets, abridged if it is large.
void printBuffer(std::ostream &out, const Buffer &buffer);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_CALL_H
