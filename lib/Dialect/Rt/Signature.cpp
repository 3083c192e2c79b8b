//===- Signature.cpp - What a runtime call takes and gives ----------------===//

#include "SparseGrad/Dialect/Rt/Signature.h"
#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace sgrad::rt {

const Signature &getSignature(StringRef name) {
  // Sorted by name.
  static const auto &signatures = *new std::vector<Signature>{
#include "Signatures.inc"
  };
  auto found = llvm::partition_point(
      signatures, [&](const Signature &other) { return other.name < name; });
  if (found == signatures.end() || found->name != name)
    llvm::reportFatalInternalError("'sgrad_rt." + name +
                                   "' has no entry point; "
                                   "build the target sgrad-calls");
  return *found;
}

namespace {
/// Matches each buffer of one op against its `dims`.
class BufferChecker {
public:
  explicit BufferChecker(Operation *op) : op(op) {}

  LogicalResult check(ArrayRef<ValueSpec> specs, TypeRange types) {
    for (auto [spec, type] : llvm::zip(specs, types))
      if (spec.dims && (failed(checkElement(spec, cast<ShapedType>(type))) ||
                        failed(checkShape(spec, cast<ShapedType>(type)))))
        return failure();
    return success();
  }

  /// The buffers that follow hold sums, and are not of a half type.
  void widen() {
    if (element && isHalf(element))
      element = Float32Type::get(op->getContext());
  }

private:
  /// The sizes that a name has in one buffer.
  struct Use {
    StringRef name, buffer;
    ArrayRef<int64_t> sizes;
  };

  LogicalResult checkElement(const ValueSpec &spec, ShapedType type);
  LogicalResult checkShape(const ValueSpec &spec, ShapedType type);
  LogicalResult checkUse(const Use &use);

  Operation *op;
  Type element;
  StringRef elementSource;
  SmallVector<Use> uses;
};
} // namespace

static std::string formatSizes(ArrayRef<int64_t> sizes) {
  auto format = [](int64_t size) {
    return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
  };
  return "[" + llvm::join(llvm::map_to_vector(sizes, format), ", ") + "]";
}

LogicalResult BufferChecker::checkElement(const ValueSpec &spec,
                                          ShapedType type) {
  if (!spec.sharesElement || element == type.getElementType())
    return success();
  if (element)
    return op->emitOpError("'")
           << spec.name << "' has elements of " << type.getElementType()
           << ", but '" << elementSource << "' has " << element;
  element = type.getElementType();
  elementSource = spec.name;
  return success();
}

LogicalResult BufferChecker::checkShape(const ValueSpec &spec,
                                        ShapedType type) {
  SmallVector<StringRef> words;
  llvm::SplitString(*spec.dims, words);
  bool hasGroup = spec.dims->contains('*');
  int64_t single = words.size() - hasGroup, grouped = type.getRank() - single;
  if (hasGroup ? grouped < 0 : grouped != 0)
    return op->emitOpError("'") << spec.name << "' must have rank " << single
                                << (hasGroup ? " or more" : "")
                                << ", but has rank " << type.getRank();

  ArrayRef<int64_t> rest = type.getShape();
  for (StringRef word : words) {
    ArrayRef<int64_t> sizes =
        rest.take_front(word.consume_back("*") ? grouped : 1);
    rest = rest.drop_front(sizes.size());
    if (int64_t size; llvm::to_integer(word, size)) {
      if (failed(verifyCompatibleShape(sizes, size)))
        return op->emitOpError("'")
               << spec.name << "' must have the shape '" << *spec.dims
               << "', but has " << formatSizes(type.getShape());
    } else if (!word.empty() && word != "_" &&
               failed(checkUse({word, spec.name, sizes}))) {
      return failure();
    }
  }
  return success();
}

LogicalResult BufferChecker::checkUse(const Use &use) {
  for (const Use &earlier : uses)
    if (earlier.name == use.name &&
        failed(verifyCompatibleShape(earlier.sizes, use.sizes)))
      return op->emitOpError("'")
             << use.buffer << "' has " << use.name << " = "
             << formatSizes(use.sizes) << ", but '" << earlier.buffer
             << "' has " << use.name << " = " << formatSizes(earlier.sizes);
  uses.push_back(use);
  return success();
}

LogicalResult verifyCall(Operation *op) {
  const Signature &signature = getSignature(op->getName().stripDialect());
  BufferChecker checker(op);
  if (failed(checker.check(signature.operands, op->getOperandTypes())))
    return failure();
  if (op->hasTrait<Widens>() && getElementType(op->getResult(0)).isF32())
    checker.widen();
  return checker.check(signature.results, op->getResultTypes());
}

bool isBuffer(Type type) {
  if (auto memref = dyn_cast<MemRefType>(type))
    return memref.getLayout().isIdentity();
  return isa<RankedTensorType>(type) && !isSparse(type);
}

int64_t rankOf(Value buffer) {
  return cast<ShapedType>(buffer.getType()).getRank();
}

/// A dimension that is missing counts as dynamic: `verifyCall` reports it.
static int64_t getSize(Value buffer, int64_t dim) {
  int64_t rank = rankOf(buffer);
  if (dim < -rank || dim >= rank)
    return ShapedType::kDynamic;
  return cast<ShapedType>(buffer.getType()).getDimSize((dim + rank) % rank);
}

bool hasSize(Value buffer, int64_t dim, int64_t size) {
  return succeeded(verifyCompatibleDims({getSize(buffer, dim), size}));
}

bool sizesAgree(Value lhs, int64_t lhsDim, Value rhs, int64_t rhsDim) {
  return hasSize(lhs, lhsDim, getSize(rhs, rhsDim));
}

bool isList(ArrayRef<int64_t> list, int64_t count, int64_t least) {
  return int64_t(list.size()) == count &&
         llvm::all_of(list, [&](int64_t number) { return number >= least; });
}

bool isPermutation(ArrayRef<int64_t> list) { return isPermutationVector(list); }

bool areAlike(TypeRange lhs, TypeRange rhs) {
  return llvm::equal(lhs, rhs, [](Type left, Type right) {
    return getElementTypeOrSelf(left) == getElementTypeOrSelf(right) &&
           succeeded(verifyCompatibleShape(left, right));
  });
}

} // namespace sgrad::rt
