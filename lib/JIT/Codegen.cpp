//===- Codegen.cpp - From a module to optimised LLVM IR -------------------===//

#include "Codegen.h"
#include "Source.h"

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/Parser.h"
#include "SparseGrad/Runtime/ABIVersion.h"
#include "SparseGrad/Transforms/Passes.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Builds the constants of Runtime/Types.h.
class Descriptors {
public:
  explicit Descriptors(llvm::Module &module)
      : module(module), b(module.getContext()) {}

  void add(Operation *entry, StringRef name, bool cuda);

private:
  llvm::Constant *getString(StringRef text) {
    return b.CreateGlobalString(text, "", 0, &module);
  }
  llvm::Constant *getType(Type type, Attribute name);

  llvm::Module &module;
  llvm::IRBuilder<> b;
};

} // namespace

llvm::Constant *Descriptors::getType(Type type, Attribute name) {
  SgradType described = getRuntimeType(type);
  auto text = dyn_cast<StringAttr>(name);
  return llvm::ConstantStruct::getAnon(
      {b.getInt32(described.layout), b.getInt32(described.element),
       b.getInt32(described.rank), b.getInt32(described.sparseRank),
       llvm::ConstantDataArray::get(module.getContext(),
                                    ArrayRef(described.shape)),
       text ? getString(text) : llvm::ConstantPointerNull::get(b.getPtrTy())});
}

static FunctionType getSignature(Operation *entry) {
  return cast<FunctionType>(
      entry->getAttrOfType<TypeAttr>(rt::RtDialect::kSignatureAttr).getValue());
}

static std::string formatTypes(TypeRange types) {
  std::string text;
  for (Type type : types)
    text +=
        (text.empty() ? "" : ", ") + runtime::formatType(getRuntimeType(type));
  return "(" + text + ")";
}

void Descriptors::add(Operation *entry, StringRef name, bool cuda) {
  FunctionType signature = getSignature(entry);
  SmallVector<Type> all(signature.getInputs());
  llvm::append_range(all, signature.getResults());
  SmallVector<llvm::Constant *> types;
  for (auto [type, typeName] : llvm::zip_equal(
           all, entry->getAttrOfType<ArrayAttr>(rt::RtDialect::kNamesAttr)))
    types.push_back(getType(type, typeName));

  auto addGlobal = [&](llvm::Constant *value,
                       llvm::GlobalValue::LinkageTypes linkage,
                       const Twine &symbol) {
    auto *global = new llvm::GlobalVariable(
        module, value->getType(), /*isConstant=*/true, linkage, value, symbol);
    global->setAlignment(llvm::Align(alignof(SgradFunction)));
    return global;
  };
  llvm::Constant *table =
      addGlobal(llvm::ConstantStruct::getAnon(module.getContext(), types),
                llvm::GlobalValue::PrivateLinkage, "");
  addGlobal(llvm::ConstantStruct::getAnon(
                {getString(name), getString(formatSite(entry->getLoc())),
                 module.getFunction(SymbolTable::getSymbolName(entry)),
                 b.getInt32(signature.getNumInputs()),
                 b.getInt32(signature.getNumResults()), table, b.getInt32(cuda),
                 b.getInt32(runtime::kAbiVersion)}),
            llvm::GlobalValue::ExternalLinkage, kDescriptorPrefix + name);
}

void initializeTarget() {
  [[maybe_unused]] static const bool initialized =
      !llvm::InitializeNativeTarget() &&
      !llvm::InitializeNativeTargetAsmPrinter();
}

static LogicalResult runPipeline(ModuleOp module,
                                 const CompileOptions &options) {
  PassManager passes(module.getContext());
  buildPipeline(passes, {options.device == runtime::DeviceKind::CUDA,
                         options.optimize, options.checkFinite});
  if (options.configurePasses && failed(options.configurePasses(passes)))
    return failure();
  return success(succeeded(verify(module)) &&
                 succeeded(addDerivatives(module, options)) &&
                 succeeded(passes.run(module)));
}

llvm::Expected<LoweredModule> lowerModule(ModuleOp module,
                                          const CompileOptions &options,
                                          llvm::TargetMachine &machine,
                                          llvm::LLVMContext &context) {
  ErrorCollector errors(module.getContext());
  OwningOpRef<ModuleOp> copy;
  LoweredModule lowered;
  runOnDeepStack([&] {
    copy = module.clone();
    if (succeeded(runPipeline(*copy, options)))
      lowered.module = translateModuleToLLVMIR(*copy, context);
  });
  if (!lowered.module)
    return errors.takeError();

  lowered.module->setDataLayout(machine.createDataLayout());
  lowered.module->setTargetTriple(machine.getTargetTriple());
  for (llvm::Function &function : *lowered.module)
    if (!function.isDeclaration())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  Descriptors descriptors(*lowered.module);
  for (Operation &op : copy->getOps()) {
    if (!op.hasAttr(rt::RtDialect::kSignatureAttr))
      continue;
    StringRef name = SymbolTable::getSymbolName(&op).getValue().drop_front(
        rt::RtDialect::kEntryPrefix.size());
    descriptors.add(&op, name, options.device == runtime::DeviceKind::CUDA);
    lowered.names.push_back(name.str());
    lowered.signatures.push_back(formatTypes(getSignature(&op).getInputs()) +
                                 " -> " +
                                 formatTypes(getSignature(&op).getResults()));
  }
  optimizeModule(*lowered.module, machine, options.optimize);
  return lowered;
}

} // namespace sgrad
