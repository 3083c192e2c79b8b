//===- Engine.cpp - Compiles a module and calls its functions -------------===//

#include "SparseGrad/JIT/Engine.h"
#include "Codegen.h"
#include "Source.h"

#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <dlfcn.h>

using namespace llvm;

namespace sgrad {

Engine::Engine() = default;
Engine::~Engine() = default;

/// Looks symbols up in the runtime and its own libraries, by handle: a host
/// such as Python keeps them out of the process's global scope.
static void linkRuntime(orc::LLJIT &jit) {
  static void *runtime = [] {
    Dl_info info;
    dladdr(reinterpret_cast<void *>(&runtime::call), &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  for (void *library : {runtime, getVectorMathLibrary()})
    if (library)
      jit.getMainJITDylib().addGenerator(
          std::make_unique<orc::DynamicLibrarySearchGenerator>(
              sys::DynamicLibrary(library),
              jit.getDataLayout().getGlobalPrefix()));
}

/// Long host code is marked `optnone`, but only a machine that does not
/// optimise allocates its registers in linear time. So it is compiled apart.
static Error addCode(orc::LLJIT &jit, Module &module, TargetMachine &machine) {
  auto add = [&](Module &part) -> Error {
    auto object = orc::SimpleCompiler(machine)(part);
    return object ? jit.addObjectFile(std::move(*object)) : object.takeError();
  };
  auto isLong = [](const GlobalValue *value) {
    const auto *function = dyn_cast<Function>(value);
    return function && function->hasOptNone();
  };
  if (none_of(make_pointer_range(module), isLong))
    return add(module);

  for (GlobalValue &value : module.global_values()) {
    value.setLinkage(GlobalValue::ExternalLinkage);
    if (!value.hasName())
      value.setName("sgrad.unnamed");
  }
  ValueToValueMapTy mapping;
  std::unique_ptr<Module> host = CloneModule(module, mapping, isLong);
  for (Function &function : module)
    if (isLong(&function))
      function.deleteBody();
  if (Error error = add(module))
    return error;
  machine.setOptLevel(CodeGenOptLevel::None);
  return add(*host);
}

Expected<std::unique_ptr<Engine>>
Engine::compile(mlir::ModuleOp module, const CompileOptions &options) {
  initializeTarget();
  auto host = orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  host->setCodeGenOptLevel(options.optimize ? CodeGenOptLevel::Default
                                            : CodeGenOptLevel::None);
  host->setRelocationModel(Reloc::PIC_).setCodeModel(CodeModel::Small);
  auto machine = host->createTargetMachine();
  if (!machine)
    return machine.takeError();

  auto context = std::make_unique<LLVMContext>();
  Expected<LoweredModule> lowered =
      lowerModule(module, options, **machine, *context);
  if (!lowered)
    return lowered.takeError();

  std::unique_ptr<Engine> engine(new Engine);
  if (Error error = orc::LLJITBuilder()
                        .setJITTargetMachineBuilder(*host)
                        .create()
                        .moveInto(engine->jit))
    return error;
  linkRuntime(*engine->jit);
  if (Error error = addCode(*engine->jit, *lowered->module, **machine))
    return error;
  for (const std::string &name : lowered->names) {
    auto address = engine->jit->lookup((kDescriptorPrefix + name).str());
    if (!address)
      return address.takeError();
    engine->functions.push_back(address->toPtr<const SgradFunction *>());
  }
  return engine;
}

Expected<std::unique_ptr<Engine>>
Engine::compile(StringRef source, StringRef name,
                const CompileOptions &options) {
  Expected<ParsedModule> parsed = parseModule(source, name);
  if (!parsed)
    return parsed.takeError();
  return compile(*parsed->module, options);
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
