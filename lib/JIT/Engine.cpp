//===- Engine.cpp - Loads compiled code and calls its functions -----------===//

#include "SparseGrad/JIT/Engine.h"
#include "Codegen.h"
#include "Libraries.h"

#include "SparseGrad/Runtime/ForkGuard.h"

#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace llvm;

namespace sgrad {

Engine::Engine() = default;

Engine::~Engine() {
  // Unloading takes the lock of the unwinder's tables.
  runtime::ForkGuard guard;
  jit.reset();
}

Expected<std::unique_ptr<Engine>> Engine::load(const Artifact &artifact) {
  runtime::ForkGuard guard;
  initializeTarget();
  std::unique_ptr<Engine> engine(new Engine);
  if (Error error = orc::LLJITBuilder().create().moveInto(engine->jit))
    return error;
  orc::LLJIT &jit = *engine->jit;
  for (void *library : getLinkedLibraries())
    jit.getMainJITDylib().addGenerator(
        std::make_unique<orc::DynamicLibrarySearchGenerator>(
            sys::DynamicLibrary(library),
            jit.getDataLayout().getGlobalPrefix()));
  for (ArrayRef<char> object : artifact.objects)
    if (Error error = jit.addObjectFile(
            MemoryBuffer::getMemBufferCopy({object.data(), object.size()})))
      return error;
  for (const Artifact::Function &function : artifact.functions) {
    auto address = jit.lookup(function.symbol);
    if (!address)
      return address.takeError();
    engine->functions.push_back(address->toPtr<const SgradFunction *>());
  }
  return engine;
}

static Expected<std::unique_ptr<Engine>>
loadIfCompiled(Expected<Artifact> artifact) {
  if (!artifact)
    return artifact.takeError();
  return Engine::load(*artifact);
}

Expected<std::unique_ptr<Engine>>
Engine::compile(mlir::ModuleOp module, const CompileOptions &options) {
  return loadIfCompiled(compileArtifact(module, options));
}

Expected<std::unique_ptr<Engine>>
Engine::compile(StringRef source, StringRef name,
                const CompileOptions &options) {
  return loadIfCompiled(compileArtifact(source, name, options));
}

Expected<const SgradFunction &> Engine::lookup(StringRef name) const {
  std::string names;
  for (const SgradFunction *function : functions) {
    if (name == function->name)
      return *function;
    names += (names.empty() ? "; it has '" : ", '") +
             std::string(function->name) + "'";
  }
  return createStringError("the module has no public function '" + name + "'" +
                           names);
}

Expected<std::vector<runtime::Tensor>>
invoke(const SgradFunction &function, runtime::Device &device,
       const std::vector<runtime::Tensor> &arguments,
       const runtime::CallOptions &options) {
  return attempt(
      [&] { return runtime::call(function, device, arguments, options); });
}

Error sgrad::detail::catchErrors(function_ref<void()> fn) {
  try {
    fn();
    return Error::success();
  } catch (const std::exception &error) {
    return createStringError(Twine(error.what()));
  }
}

} // namespace sgrad
