//===- Supported.cpp - Which ops and types can run ------------------------===//

#include "PassSupport.h"
#include "Prepare.h"
#include "SparseLinalg/Semirings.h"

#include "SparseGrad/Dialect/Levels.h"
#include "SparseGrad/Parser.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

/// Decompositions add up to four dimensions, within the runtime's twelve.
static constexpr int64_t kMaxRank = 8;

static LogicalResult verifyType(Type type, Location loc) {
  if (isHandle(type))
    return success();
  auto tensor = dyn_cast<RankedTensorType>(type);
  Type element = tensor ? tensor.getElementType() : type;
  bool isInteger =
      llvm::any_of(ArrayRef<unsigned>{1, 8, 16, 32, 64}, [&](unsigned width) {
        return element.isSignlessInteger(width);
      });
  if (!isInteger && !isHalf(element) &&
      !isa<IndexType, Float32Type, Float64Type>(element))
    return emitError(loc)
           << "unsupported type " << type
           << "; values are scalars and ranked tensors of f32, f64, f16, bf16, "
              "i1, i8, i16, i32, i64 and index";
  if (!tensor)
    return success();
  if (tensor.getRank() > kMaxRank)
    return emitError(loc) << "a tensor has at most " << kMaxRank
                          << " dimensions, but this has " << tensor.getRank();
  Sizes sizes;
  for (int64_t size : tensor.getShape().drop_front(getSparseRank(type)))
    sizes.push_back(std::max<int64_t>(size, 1));
  if (*product(sizes).getInteger() > INT64_MAX / 8)
    return emitError(loc) << "the size of " << type
                          << " does not fit in 64 bits";
  if (hasOnlyDenseLevels(type))
    return success();
  if (failed(verifyLayout(type, [&] { return emitError(loc); })))
    return failure();
  for (const Level &level : getLevels(type))
    if (int64_t size = tensor.getDimSize(level.dim);
        ShapedType::isStatic(size) && size % level.divisor)
      return emitError(loc) << "blocks of size " << level.divisor
                            << " do not tile a dimension of size " << size;
  return success();
}

/// Whether `op` is defined by SparseGrad, or by its host through the
/// interfaces.
static bool isOurs(Operation *op) {
  return isa_and_present<SgradDialect, rt::RtDialect>(op->getDialect()) ||
         isa<DecomposableOpInterface>(op);
}

/// Whether `raiseSparseIdiom` knows `op`.
static bool isSparseIdiom(Operation *op) {
  return isa<bufferization::AllocTensorOp, bufferization::DeallocTensorOp,
             sparse_tensor::AssembleOp, sparse_tensor::ConvertOp,
             sparse_tensor::LoadOp, sparse_tensor::NumberOfEntriesOp,
             sparse_tensor::ReorderCOOOp, tensor::EmptyOp>(op);
}

static bool canRun(Operation *op) {
  if (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return !isa<math::IPowIOp, math::SincosOp, arith::ScalingExtFOp,
                arith::ScalingTruncFOp>(op);
  if (isSemiringOp(op))
    return isa<linalg::GenericOp>(op->getParentOp());
  if (isa<sparse_tensor::YieldOp>(op))
    return isSemiringOp(op->getParentOp());
  return isOurs(op) || isSparseIdiom(op) || isShapeOp(op) ||
         isa<cf::AssertOp, func::FuncOp, func::CallOp, func::ReturnOp,
             scf::ForOp, scf::IfOp, scf::WhileOp, scf::ConditionOp,
             scf::IndexSwitchOp, scf::YieldOp, linalg::LinalgOp,
             linalg::IndexOp, linalg::YieldOp, linalg::SoftmaxOp,
             tensor::CastOp, tensor::DimOp, tensor::ExtractOp,
             tensor::FromElementsOp, tensor::GenerateOp, tensor::InsertOp,
             tensor::InsertSliceOp, tensor::RankOp, tensor::SplatOp,
             tensor::YieldOp, affine::AffineApplyOp, affine::AffineMaxOp,
             affine::AffineMinOp>(op);
}

/// Whether `op`, which cannot run here, may be left to another compiler. An op
/// with effects could pass a value on where no gradient follows it.
static bool isForeign(Operation *op) {
  return isa<DifferentiableOpInterface>(op) ||
         (isMemoryEffectFree(op) && !op->getNumRegions() && !isSemiringOp(op));
}

static bool takesSparse(Operation *op) {
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return !isa<TensorType>(select.getCondition().getType());
  return isOurs(op) || isSparseIdiom(op) || isShapeOp(op) ||
         isa<func::FuncDialect, scf::SCFDialect>(op->getDialect()) ||
         isa<tensor::CastOp, tensor::DimOp, linalg::LinalgOp>(op);
}

/// What to write in place of `op`, if that is known.
static StringRef getAdvice(Operation *op) {
  return llvm::StringSwitch<StringRef>(op->getName().getStringRef())
      .Cases({"sparse_tensor.unary", "sparse_tensor.binary",
              "sparse_tensor.reduce", "sparse_tensor.select"},
             "it must stand directly in the body of a 'linalg.generic'")
      .Cases({"sparse_tensor.values", "sparse_tensor.coordinates",
              "sparse_tensor.positions", "sparse_tensor.disassemble",
              "sparse_tensor.foreach", "tensor.extract"},
             "read the entries with 'sgrad.values' and 'sgrad.indices'")
      .Cases({"sparse_tensor.new", "sparse_tensor.out"},
             "make the tensor a parameter or a result, which sgrad-run reads "
             "from a file or saves")
      .Case("sparse_tensor.print", "use 'sgrad.print'")
      .Case("tensor.insert", "list the entries for 'sgrad.create_coo'")
      .Case("linalg.softmax", "'sgrad.softmax' covers the stored entries")
      .Case("arith.constant",
            "make it dense, and then use 'sparse_tensor.convert'")
      .StartsWith("ml_program.global",
                  "pass the value as a parameter, and return the new one")
      .Default("");
}

static LogicalResult verifyConstant(arith::ConstantOp op) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue());
  if (!resource) {
    auto listed = dyn_cast<SparseElementsAttr>(op.getValue());
    if (isa<IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr>(
            listed ? listed.getValues() : Attribute(op.getValue())))
      return success();
    return emitError(op.getLoc()) << "a constant must hold numbers";
  }
  size_t bytes = resource.size() *
                 llvm::divideCeil(getBitWidth(resource.getElementType()), 8);
  if (resource.getData().size() == bytes)
    return success();
  return emitError(op.getLoc())
         << "the resource '" << resource.getRawHandle().getKey()
         << "' must hold " << bytes << " bytes, but the file has "
         << resource.getData().size();
}

static LogicalResult verifyDivisors(linalg::LinalgOp op) {
  for (AffineMap map : op.getIndexingMapsArray()) {
    bool isValid = true;
    for (AffineExpr subscript : map.getResults())
      subscript.walk([&](AffineExpr term) {
        auto binary = dyn_cast<AffineBinaryOpExpr>(term);
        if (!binary || term.getKind() == AffineExprKind::Add ||
            term.getKind() == AffineExprKind::Mul)
          return;
        auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
        isValid &= divisor && divisor.getValue() > 0;
      });
    if (!isValid)
      return emitError(op.getLoc())
             << "a divisor in " << AffineMapAttr::get(map)
             << " is not positive";
  }
  return success();
}

static LogicalResult verifyFunction(func::FuncOp function) {
  if (function.getName().contains('\0'))
    return emitError(function.getLoc())
           << "a function's name cannot hold a null character";
  FunctionType signature = function.getFunctionType();
  for (ArrayRef<Type> types : {signature.getInputs(), signature.getResults()})
    for (Type type : types)
      if (function.isPublic() && isHandle(type) && !isa<RulebookType>(type))
        return emitError(function.getLoc())
               << type << " cannot cross the entry point '"
               << function.getName() << "'; make it private";
  return success();
}

/// The smallest i64 is what marks an operand's place in a static list.
static LogicalResult verifyPadding(tensor::PadOp op) {
  auto agrees = [](ArrayRef<int64_t> list, ValueRange operands) {
    return llvm::count(list, ShapedType::kDynamic) == int64_t(operands.size());
  };
  if (agrees(op.getStaticLow(), op.getLow()) &&
      agrees(op.getStaticHigh(), op.getHigh()))
    return success();
  return emitError(op.getLoc())
         << "the padding " << ShapedType::kDynamic << " is negative";
}

/// Upstream checks only the low 32 bits of each.
template <typename Op>
static LogicalResult verifyGroups(Op op) {
  int64_t next = 0;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    for (int64_t dim : group)
      if (dim != next++)
        return emitError(op.getLoc())
               << "dimension " << dim << " does not exist";
  return success();
}

static LogicalResult verifyRounding(arith::TruncFOp op) {
  if (op.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) ==
      arith::RoundingMode::to_nearest_even)
    return success();
  return emitError(op.getLoc())
         << "the only rounding mode is 'to_nearest_even'";
}

/// `op` lies at `depth`, where the outermost op has 1.
static LogicalResult verifyNesting(Operation *op, int64_t depth) {
  if (depth > kMaxNesting && op->getNumRegions())
    return emitError(op->getLoc())
           << "ops are nested more than " << kMaxNesting << " deep";
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      if (failed(verifyNesting(&nested, depth + 1)))
        return failure();
  return success();
}

LogicalResult verifyNesting(Operation *root) {
  int64_t depth = 0;
  for (Operation *outer = root; outer; outer = outer->getParentOp())
    ++depth;
  return verifyNesting(root, depth);
}

static LogicalResult verifyOp(Operation *op, bool keepsForeignOps) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  StringRef advice = getAdvice(op);
  if (!canRun(op) &&
      !(keepsForeignOps && isForeign(op) && !hasSparseValues(op)))
    return emitError(op->getLoc())
           << "'" << op->getName() << "' is not supported"
           << (advice.empty() ? "" : "; ") << advice;
  if (hasSparseValues(op) && !takesSparse(op))
    return emitError(op->getLoc())
           << "'" << op->getName() << "' does not take sparse tensors; "
           << (advice.empty()
                   ? "use an sgrad op or 'linalg.generic', or apply it to the "
                     "stored values with 'sgrad.values' and 'sgrad.with_values'"
                   : advice);

  if (isa<func::FuncOp>(op) != isa<ModuleOp>(op->getParentOp()))
    return emitError(op->getLoc())
           << "a module holds functions, and only functions hold other ops";

  for (Region &region : op->getRegions()) {
    if (!region.empty() && !region.hasOneBlock())
      return emitError(op->getLoc())
             << "branches between blocks are not supported; use 'scf'";
    if (!region.empty())
      llvm::append_range(types, region.getArgumentTypes());
  }
  for (Type type : types)
    if (failed(verifyType(type, op->getLoc())))
      return failure();

  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case(verifyConstant)
      .Case(verifyDivisors)
      .Case(verifyFunction)
      .Case(verifyGroups<tensor::CollapseShapeOp>)
      .Case(verifyGroups<tensor::ExpandShapeOp>)
      .Case(verifyPadding)
      .Case(verifyRounding)
      .Default(success());
}

LogicalResult verifySupported(Operation *root, bool keepsForeignOps) {
  return failure(
      failed(verifyNesting(root)) ||
      root->walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
            return op == root ? success() : verifyOp(op, keepsForeignOps);
          })
          .wasInterrupted());
}

} // namespace sgrad
