//===- Builder.cpp - Builds a function from Python ------------------------===//
//
// Each op's type is inferred and the op verified as it is added, so that an
// importer learns at once which of its own ops is at fault. A value is valid
// only until its builder has finished.
//
//===----------------------------------------------------------------------===//

#include "Builder.h"
#include "InnerGradients.h"

#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/Parser.h"
#include "SparseGrad/Runtime/Error.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

using namespace mlir;
namespace nb = nanobind;

namespace sgrad::python {
namespace {

using Number = std::variant<int64_t, double>;
/// Bytes are an attribute in MLIR's syntax.
using AttributeValue = std::variant<bool, int64_t, double, std::string,
                                    nb::bytes, std::vector<int64_t>>;

class FunctionBuilder {
public:
  explicit FunctionBuilder(const std::string &name);

  void setLocation(const std::string &file, unsigned line) {
    b.setLoc(FileLineColLoc::get(&context, file, line, 0));
  }
  Value addParameter(const std::string &type, const std::string &name,
                     bool keep);
  Value addConstant(const std::string &type,
                    const std::vector<Number> &numbers);
  std::vector<Value>
  addOp(const std::string &name, const std::vector<Value> &operands,
        const std::map<std::string, AttributeValue> &attributes,
        const std::optional<std::string> &type);
  std::vector<Value> addCall(const nb::bytes &source, const std::string &file,
                             const std::string &name,
                             const std::vector<Value> &operands);
  std::vector<Value> addGradients(const std::vector<Value> &outputs,
                                  const std::vector<Value> &cotangents,
                                  const std::vector<Value> &inputs) {
    return buildGradients(b, outputs, cotangents, inputs);
  }
  nb::bytes finish(const std::vector<Value> &results,
                   const std::vector<std::string> &names, bool withLocations);

private:
  func::FuncOp link(StringRef source, StringRef file, StringRef name);
  Type getType(const std::string &text) {
    Type type = parseType(text, &context);
    require(type != nullptr);
    return type;
  }
  Attribute getAttribute(const AttributeValue &value);
  void verifyInputs(OperationState &state);
  void require(bool condition) {
    if (!condition)
      runtime::throwError(std::exchange(lastError, "invalid op"));
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string lastError = "invalid op";
  ScopedDiagnosticHandler handler;
  ImplicitLocOpBuilder b;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  /// The other programs that the module holds, with the prefix of their
  /// symbols.
  llvm::StringMap<std::string> prefixes;
};

} // namespace

FunctionBuilder::FunctionBuilder(const std::string &name)
    : handler(&context,
              [this](Diagnostic &diagnostic) { lastError = diagnostic.str(); }),
      b(UnknownLoc::get(&context), &context) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadDialect<SgradDialect, cf::ControlFlowDialect>();
  module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  function = func::FuncOp::create(b, name, b.getFunctionType({}, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
}

Value FunctionBuilder::addParameter(const std::string &type,
                                    const std::string &name, bool keep) {
  NamedAttrList attributes;
  attributes.set(SgradDialect::kNameAttr, b.getStringAttr(name));
  if (keep)
    attributes.set(SgradDialect::kKeepAttr, b.getUnitAttr());
  require(succeeded(
      function.insertArgument(function.getNumArguments(), getType(type),
                              attributes.getDictionary(&context),
                              NameLoc::get(b.getStringAttr(name)))));
  return function.getArguments().back();
}

Value FunctionBuilder::addConstant(const std::string &text,
                                   const std::vector<Number> &numbers) {
  Type type = getType(text), element = getElementTypeOrSelf(type);
  auto values = llvm::map_to_vector(numbers, [&](Number number) -> Attribute {
    if (element.isFloat())
      return b.getFloatAttr(
          element, std::visit([](auto x) { return double(x); }, number));
    return b.getIntegerAttr(element, std::get<int64_t>(number));
  });
  auto tensor = dyn_cast<ShapedType>(type);
  return arith::ConstantOp::create(
      b, cast<TypedAttr>(tensor ? DenseElementsAttr::get(tensor, values)
                                : values.front()));
}

Attribute FunctionBuilder::getAttribute(const AttributeValue &value) {
  if (const auto *flag = std::get_if<bool>(&value))
    return b.getBoolAttr(*flag);
  if (const auto *integer = std::get_if<int64_t>(&value))
    return b.getI64IntegerAttr(*integer);
  if (const auto *real = std::get_if<double>(&value))
    return b.getF64FloatAttr(*real);
  if (const auto *text = std::get_if<std::string>(&value))
    return b.getStringAttr(*text);
  if (const auto *list = std::get_if<std::vector<int64_t>>(&value))
    return b.getDenseI64ArrayAttr(*list);
  Attribute parsed =
      parseAttribute(std::get<nb::bytes>(value).c_str(), &context);
  require(parsed != nullptr);
  return parsed;
}

/// Type inference trusts an op's operands and attributes, but MLIR verifies
/// only whole ops. It comes to the results last, so they can be placeholders.
void FunctionBuilder::verifyInputs(OperationState &state) {
  size_t numResults = state.name.hasTrait<OpTrait::NResults<3>::Impl>()   ? 3
                      : state.name.hasTrait<OpTrait::NResults<2>::Impl>() ? 2
                                                                          : 1;
  state.types.assign(numResults, b.getNoneType());
  OwningOpRef<Operation *> draft = Operation::create(state);
  state.types.clear();
  require(succeeded(verify(*draft)) || StringRef(lastError).contains("result"));
}

std::vector<Value>
FunctionBuilder::addOp(const std::string &name,
                       const std::vector<Value> &operands,
                       const std::map<std::string, AttributeValue> &attributes,
                       const std::optional<std::string> &type) {
  OperationState state(b.getLoc(), name);
  require(state.name.isRegistered());
  state.addOperands(operands);
  for (const auto &[key, value] : attributes)
    state.addAttribute(key, getAttribute(value));
  if (type) {
    state.addTypes(getType(*type));
  } else if (auto *inference =
                 state.name.getInterface<InferTypeOpInterface>()) {
    verifyInputs(state);
    // Inference reads an op's properties, which only an op has.
    OwningOpRef<Operation *> bare = Operation::create(state);
    require(succeeded(inference->inferReturnTypes(
        &context, state.location, operands, bare->getRawDictionaryAttrs(),
        bare->getPropertiesStorage(), {}, state.types)));
  }
  OwningOpRef<Operation *> op = Operation::create(state);
  require(succeeded(verify(*op)));
  ResultRange results = b.insert(op.release())->getResults();
  return {results.begin(), results.end()};
}

/// Copies a program into the module, once, with all its symbols private.
func::FuncOp FunctionBuilder::link(StringRef source, StringRef file,
                                   StringRef name) {
  auto [entry, isNew] = prefixes.try_emplace(
      source, "linked" + std::to_string(prefixes.size()) + ".");
  const std::string &prefix = entry->second;
  if (isNew) {
    llvm::SourceMgr sources;
    OwningOpRef<ModuleOp> other = parseProgram(source, file, sources, &context);
    if (!other)
      return nullptr;
    for (auto symbol : other->getOps<SymbolOpInterface>()) {
      StringAttr renamed = b.getStringAttr(prefix + symbol.getName());
      if (failed(symbol.replaceAllSymbolUses(renamed, *other)))
        return nullptr;
      symbol.setName(renamed);
      symbol.setPrivate();
    }
    module->getBody()->getOperations().splice(
        module->end(), other->getBody()->getOperations());
  }
  return module->lookupSymbol<func::FuncOp>(prefix + name.str());
}

std::vector<Value>
FunctionBuilder::addCall(const nb::bytes &source, const std::string &file,
                         const std::string &name,
                         const std::vector<Value> &operands) {
  func::FuncOp callee;
  runOnDeepStack(
      [&] { callee = link({source.c_str(), source.size()}, file, name); });
  require(bool(callee));
  SmallVector<Value> arguments;
  for (auto [operand, type] :
       llvm::zip_equal(operands, callee.getArgumentTypes())) {
    const char *cast = type.isIndex() ? "arith.index_cast"
                       : sparse_tensor::getSparseTensorEncoding(type)
                           ? "sgrad.convert"
                           : "tensor.cast";
    std::string text;
    llvm::raw_string_ostream(text) << type;
    arguments.push_back(operand.getType() == type
                            ? operand
                            : addOp(cast, {operand}, {}, text)[0]);
  }
  ResultRange results = func::CallOp::create(b, callee, arguments).getResults();
  return {results.begin(), results.end()};
}

nb::bytes FunctionBuilder::finish(const std::vector<Value> &results,
                                  const std::vector<std::string> &names,
                                  bool withLocations) {
  auto end = func::ReturnOp::create(b, results);
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), end->getOperandTypes()));
  function->setLoc(b.getLoc());
  for (auto [index, name] : llvm::enumerate(names))
    if (!name.empty())
      function.setResultAttr(index, SgradDialect::kNameAttr,
                             b.getStringAttr(name));
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
  std::string text;
  llvm::raw_string_ostream out(text);
  module->print(
      out,
      OpPrintingFlags().enableDebugInfo(withLocations).printNameLocAsPrefix());
  return nb::bytes(text.data(), text.size());
}

static std::optional<std::vector<std::optional<int64_t>>>
getShape(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  if (!type)
    return std::nullopt;
  std::vector<std::optional<int64_t>> shape;
  for (int64_t size : type.getShape())
    shape.push_back(ShapedType::isStatic(size) ? std::optional(size)
                                               : std::nullopt);
  return shape;
}

void bindBuilder(nb::module_ &module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("shape", getShape)
      .def_prop_ro("element", [](Value value) {
        std::string text;
        llvm::raw_string_ostream(text) << getElementTypeOrSelf(value);
        return text;
      });
  nb::class_<FunctionBuilder>(module, "Builder")
      .def(nb::init<std::string>())
      .def("set_location", &FunctionBuilder::setLocation)
      .def("parameter", &FunctionBuilder::addParameter)
      .def("constant", &FunctionBuilder::addConstant)
      .def("op", &FunctionBuilder::addOp, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("call", &FunctionBuilder::addCall)
      .def("gradients", &FunctionBuilder::addGradients)
      .def("finish", &FunctionBuilder::finish);
}

} // namespace sgrad::python
