//===- Dialect.cpp - The dialects, types and interfaces -------------------===//

#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/Dialect/Layout.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include "SparseGrad/Dialect/Dialect.cpp.inc"
#include "SparseGrad/Dialect/Enums.cpp.inc"
#include "SparseGrad/Dialect/Interfaces.cpp.inc"
#include "SparseGrad/Dialect/RtDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "SparseGrad/Dialect/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "SparseGrad/Dialect/Types.cpp.inc"

using namespace mlir;

namespace sgrad {
namespace {

struct AlwaysInline : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

/// Raise the version when stored ops change, and upgrade older ones in
/// `upgradeFromVersion`.
struct Bytecode : BytecodeDialectInterface {
  explicit Bytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}
  static constexpr uint64_t kVersion = 1;

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(kVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    uint64_t version;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= kVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError() << "the file has version " << version
                       << " of the sgrad dialect, but this release reads up to "
                       << kVersion;
    return nullptr;
  }
};

} // namespace

void SgradDialect::initialize() {
  addAttributes<ReductionAttr>();
  addTypes<RulebookType, PatternType, TapeType>();
  addInterfaces<AlwaysInline, Bytecode>();
  addActivationOps();
  addArithmeticOps();
  addConvOps();
  addLossOps();
  addMathOps();
  addPointOps();
  addPoolingOps();
  addProductOps();
  addProgramOps();
  addRandomOps();
  addReductionOps();
  addShapeOps();
  addSparseOps();
  addVoxelOps();
}

void rt::RtDialect::initialize() {
  addInterfaces<AlwaysInline>();
  addEdgeOps();
  addKernelOps();
  addPatternOps();
  addSupportOps();
}

/// Whether the compiler writes the op `name`, and users do not.
static bool isInternal(StringRef name) {
  return name == "sample" ||
         (name.ends_with("_grad") && name != "value_and_grad");
}

static ParseResult refuseUnknownOp(OpAsmParser &parser, OperationState &state) {
  StringRef written = state.name.stripDialect();
  // After a slip of one letter, a name that holds the other is the best guess.
  auto getDistance = [&](RegisteredOperationName known) {
    StringRef name = known.stripDialect();
    unsigned edits = written.edit_distance_insensitive(name);
    bool isPart = name.contains_insensitive(written) || written.contains(name);
    return std::tuple(!isa<SgradDialect>(known.getDialect()), isInternal(name),
                      edits > 1 && !isPart, edits);
  };
  RegisteredOperationName nearest = *llvm::min_element(
      state.getContext()->getRegisteredOperations(),
      [&](auto lhs, auto rhs) { return getDistance(lhs) < getDistance(rhs); });
  return parser.emitError(parser.getNameLoc())
         << "is unknown; did you mean '" << nearest.getStringRef() << "'?";
}

std::optional<Dialect::ParseOpHook>
SgradDialect::getParseOperationHook(StringRef) const {
  return refuseUnknownOp;
}

LogicalResult SgradDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attr) {
  if (attr.getName() == kCheckpointAttr && isa<scf::ForOp, scf::WhileOp>(op) &&
      isa<UnitAttr>(attr.getValue()))
    return success();
  if (attr.getName() == kGradientAttr && isa<func::FuncOp>(op) &&
      isa<FlatSymbolRefAttr>(attr.getValue()))
    return success();
  if (attr.getName() == kSafeAttr && isa<BoolAttr>(attr.getValue()) &&
      isa<SegmentSoftmaxGradOp, SegmentSoftmaxOp, SoftmaxGradOp, SoftmaxOp>(op))
    return success();
  if (attr.getName() == kFirstWinsAttr && isa<BoolAttr>(attr.getValue()) &&
      isa<MaxGradOp, MaxOp, MinGradOp, MinOp>(op))
    return success();
  return op->emitError() << "unexpected attribute " << attr.getName()
                         << "; a loop takes '" << kCheckpointAttr
                         << "', a softmax takes '" << kSafeAttr << " = false"
                         << "', an extremum takes '" << kFirstWinsAttr
                         << " = true"
                         << "', and a function takes '" << kGradientAttr
                         << " = @function'";
}

static LogicalResult verifyName(Operation *op, NamedAttribute attr) {
  auto name = dyn_cast<StringAttr>(attr.getValue());
  if (attr.getName() != SgradDialect::kNameAttr || !name)
    return op->emitError() << "unexpected attribute " << attr.getName()
                           << "; a parameter or a result takes a string '"
                           << SgradDialect::kNameAttr << "'";
  // It becomes the stem of a file.
  if (name.empty() || name.getValue().contains('/') ||
      llvm::any_of(name.getValue(), [](unsigned char c) { return c < ' '; }))
    return op->emitError() << "the name " << name
                           << " cannot be the name of a file";
  return success();
}

LogicalResult SgradDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                     unsigned index,
                                                     NamedAttribute attr) {
  if (attr.getName() != kKeepAttr && attr.getName() != kDonateAttr)
    return verifyName(op, attr);
  auto function = cast<FunctionOpInterface>(op);
  Type type = function.getArgumentTypes()[index];
  if (attr.getName() == kDonateAttr) {
    if (isa<UnitAttr>(attr.getValue()) && isa<RankedTensorType>(type) &&
        !isSparse(type) && !function.getArgAttr(index, kKeepAttr))
      return success();
    return op->emitError() << "'" << kDonateAttr
                           << "' takes no value, and is for dense tensors "
                              "without '"
                           << kKeepAttr << "'";
  }
  if (isa<UnitAttr>(attr.getValue()) && isa<RankedTensorType>(type) &&
      !isDifferentiable(type))
    return success();
  return op->emitError() << "'" << kKeepAttr
                         << "' takes no value, and is for tensors of integers";
}

LogicalResult SgradDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                        unsigned,
                                                        NamedAttribute attr) {
  return verifyName(op, attr);
}

LogicalResult detail::verifyNoUnknownAttributes(Operation *op) {
  for (NamedAttribute attr : op->getDiscardableAttrs()) {
    if (attr.getName().getValue().contains('.'))
      continue;
    InFlightDiagnostic error = op->emitOpError("has no attribute '")
                               << attr.getName().getValue() << "'; it takes ";
    ArrayRef<StringAttr> valid = op->getName().getAttributeNames();
    if (valid.empty())
      error << "none";
    llvm::interleaveComma(valid, error, [&](StringAttr name) {
      error << "'" << name.getValue() << "'";
    });
    return error;
  }
  return success();
}

void rt::getBufferEffects(Operation *op, Effects &effects) {
  for (OpOperand &operand : op->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  if (isa<OverwriteOp>(op) && isa<MemRefType>(op->getOperand(0).getType()))
    effects.emplace_back(MemoryEffects::Write::get(), &op->getOpOperand(0));
  for (OpResult result : op->getOpResults())
    if (isa<MemRefType>(result.getType()))
      effects.emplace_back(MemoryEffects::Allocate::get(), result);
}

bool isHandle(Type type) {
  return isa<PatternType, RulebookType, TapeType>(type);
}

bool isDifferentiable(Type type) {
  if (auto tape = dyn_cast<TapeType>(type))
    return llvm::any_of(tape.getSaved(), isDifferentiable);
  return isa<FloatType>(getElementTypeOrSelf(type));
}

} // namespace sgrad
