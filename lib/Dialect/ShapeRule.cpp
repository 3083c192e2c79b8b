//===- ShapeRule.cpp - One statement of an op's shapes --------------------===//

#include "SparseGrad/Dialect/ShapeRule.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;

namespace sgrad {

static SmallVector<StringRef> splitWords(StringRef text) {
  SmallVector<StringRef> words;
  text.split(words, ' ', -1, /*KeepEmpty=*/false);
  return words;
}

static std::string print(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

bool ShapeRule::require(Expr condition, const Twine &message, Exprs numbers) {
  if (hasFailed || condition.is(true) || condition.isUnknown())
    return !hasFailed;
  std::string text = (describeOrigin(op) + " " + message).str();
  if (condition.is(false)) {
    if (reportsErrors)
      emitError(op->getLoc()) << formatMessage(text, numbers);
    hasFailed = true;
  } else {
    emitter->check(condition, text, numbers);
  }
  return !hasFailed;
}

Sizes ShapeRule::getSizes(Value tensor) {
  if (emitter)
    return emitter->getSizes(tensor);
  Sizes sizes;
  for (int64_t size : cast<ShapedType>(tensor.getType()).getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? Expr() : size);
  return sizes;
}

// The verifier does not look at constants, or folding could invalidate an op.
Expr ShapeRule::getScalar(Value scalar) {
  return emitter ? emitter->wrap(scalar) : Expr();
}

Expr ShapeRule::getNumEntries(Value sparse) {
  if (!emitter)
    return {};
  // Counting a tensor's entries must not keep its values alive.
  return SparseParts::of(*emitter, getPatternSource(sparse))
      .getNumEntries(*emitter);
}

std::string ShapeRule::getName(Value operand) const {
  size_t index = llvm::find(op->getOperands(), operand) - op->operand_begin();
  auto named = dyn_cast<ShapeRuleOpInterface>(op);
  if (!named)
    return "operand " + std::to_string(index);
  SmallVector<StringRef> names = splitWords(named.getOperandNames());
  return ("'" + names[std::min(index, names.size() - 1)] + "'").str();
}

int64_t ShapeRule::getDim(int64_t dim, Value tensor) {
  int64_t rank = getRank(tensor);
  if (dim >= -rank && dim < rank)
    return dim < 0 ? dim + rank : dim;
  require(false,
          "dimension {} does not exist in " + getName(tensor) +
              ", which has rank {}",
          {dim, rank});
  return 0;
}

void ShapeRule::bind(StringRef name, Value operand, Exprs sizes) {
  int64_t literal;
  if (!name.getAsInteger(10, literal)) {
    require(sizes[0] == literal,
            "a dimension of " + getName(operand) + " is {}, but must be {}",
            {sizes[0], literal});
    return;
  }
  auto [entry, isNew] =
      bindings.try_emplace(name, Binding{operand, Sizes(sizes)});
  if (isNew)
    return;
  Binding &bound = entry->second;
  for (auto [i, size] : llvm::enumerate(sizes)) {
    std::string dim = name.rtrim('*').str();
    if (sizes.size() > 1)
      dim += std::to_string(i);
    Expr same = size == bound.sizes[i];
    if (!same.is(true))
      require(same,
              "dimension " + dim + " of " + getName(operand) + " is {}, but " +
                  getName(bound.operand) + " has " + dim + " = {}",
              {size, bound.sizes[i]});
    bound.sizes[i] = refine(bound.sizes[i], size);
  }
}

void ShapeRule::match(Value operand, StringRef dims) {
  SmallVector<StringRef> names = splitWords(dims);
  for (StringRef name : names)
    ++numUses[name];
  if (hasFailed || !operand)
    return;
  auto getCount = [&](StringRef name) -> std::optional<int64_t> {
    auto found = bindings.find(name);
    if (found != bindings.end())
      return found->second.sizes.size();
    return name.ends_with("*") ? std::nullopt : std::optional(1);
  };
  // The one group that is still unbound takes the dimensions that are left.
  int64_t spare = getRank(operand);
  bool isOpen = false;
  for (StringRef name : names) {
    spare -= getCount(name).value_or(0);
    isOpen |= !getCount(name);
  }
  if (spare < 0 || (spare > 0 && !isOpen)) {
    for (StringRef &name : names)
      name.consume_front("_");
    require(false,
            getName(operand) + " has rank {}, but must have " +
                (isOpen ? "at least " : "") + "{} dimensions: [" +
                llvm::join(names, ", ") + "]",
            {getRank(operand), getRank(operand) - spare});
    return;
  }
  Sizes sizes = getSizes(operand);
  Exprs rest = sizes;
  for (StringRef name : names) {
    int64_t count = getCount(name).value_or(spare);
    bind(name, operand, rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

void ShapeRule::match(Value operand, Exprs expected, const Twine &owner) {
  std::string name = getName(operand);
  if (!require(getRank(operand) == int64_t(expected.size()),
               name + " has rank {}, but " + owner + " has rank {}",
               {getRank(operand), expected.size()}))
    return;
  for (auto [dim, size] : llvm::enumerate(getSizes(operand)))
    require(size == expected[dim],
            "dimension {} of " + name + " is {}, but " + owner + " has {}",
            {dim, size, expected[dim]});
}

Sizes ShapeRule::get(StringRef dims) {
  Sizes sizes;
  for (StringRef name : splitWords(dims)) {
    ++numUses[name];
    auto found = bindings.find(name);
    SGRAD_ASSERT((hasFailed || found != bindings.end()) &&
                 "no operand has a dimension of this name");
    if (found != bindings.end())
      llvm::append_range(sizes, found->second.sizes);
    else if (!name.ends_with("*"))
      sizes.emplace_back();
  }
  return sizes;
}

Expr ShapeRule::operator[](StringRef dim) { return get(dim).front(); }

void ShapeRule::broadcast(Value operand, Exprs sizes, const Twine &owner) {
  int64_t rank = getRank(operand);
  if (isSparse(operand) || rank > int64_t(sizes.size()))
    return match(operand, sizes, owner);
  Sizes expected(sizes.take_back(rank));
  for (auto [size, declared] : llvm::zip_equal(
           expected, cast<ShapedType>(operand.getType()).getShape()))
    if (declared == 1)
      size = 1;
  match(operand, expected, owner);
}

void ShapeRule::requireSparseRank(Value operand, unsigned rank) {
  unsigned actual = getSparseRank(operand.getType());
  require(actual == rank,
          getName(operand) + " has {} sparse dimensions, but must have {}",
          {actual, rank});
}

void ShapeRule::requireStorageOrderOf(Value operand) {
  // An inferred type takes its layout from the operand.
  require(inferredTypes || isColumnMajor(operand.getType()) ==
                               isColumnMajor(op->getResult(0).getType()),
          "cannot change the storage order; use 'sgrad.convert'");
}

Sizes ShapeRule::getDeclaredSizes(ValueRange dynamic) {
  auto type = cast<ShapedType>(op->getResult(0).getType());
  Sizes sizes(type.getRank());
  if (!require(type.getNumDynamicDims() == dynamic.size(),
               "needs an index for each of the result's {} dynamic sizes, but "
               "got {}",
               {type.getNumDynamicDims(), dynamic.size()}))
    return sizes;
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    size = type.isDynamicDim(dim)
               ? getScalar(dynamic[type.getDynamicDimIndex(dim)])
               : type.getDimSize(dim);
    require(size >= 0, "dimension {} of the result is {}, which is negative",
            {dim, size});
  }
  return sizes;
}

Type ShapeRule::inferType(Exprs sizes, unsigned sparseRank, Type element) {
  SmallVector<int64_t> shape = getStaticShape(sizes);
  if (sparseRank == 0)
    return RankedTensorType::get(shape, element);
  Layout layout{Layout::COO, sparseRank};
  for (Type type : op->getOperandTypes()) {
    if (getSparseRank(type) != sparseRank)
      continue;
    auto model = cast<RankedTensorType>(type);
    if (model.getRank() == int64_t(shape.size()))
      return RankedTensorType::get(shape, element, model.getEncoding());
    layout = *Layout::get(type);
  }
  return getSparseType(shape, element, layout);
}

void ShapeRule::yield(Exprs sizes, unsigned sparseRank, Type element) {
  if (hasFailed)
    return;
  for (Type type : op->getOperandTypes())
    if (!element && isa<TensorType>(type) && isDifferentiable(type))
      element = getElementTypeOrSelf(type);
  if (inferredTypes) {
    inferredTypes->push_back(inferType(sizes, sparseRank, element));
    return;
  }

  auto type =
      cast<RankedTensorType>(op->getResult(resultSizes.size()).getType());
  std::string name = op->getNumResults() == 1
                         ? "the result"
                         : "result " + std::to_string(resultSizes.size());
  if (element && element != type.getElementType())
    require(false, name + " holds " + print(type.getElementType()) +
                       ", but must hold " + print(element));
  require(type.getRank() == int64_t(sizes.size()),
          name + " has rank {}, but must have rank {}",
          {type.getRank(), sizes.size()});
  if (sparseRank == 0)
    require(!isSparse(type), name + " must be dense");
  if (!require(getSparseRank(type) == sparseRank,
               name + " has {} sparse dimensions, but must have {}",
               {getSparseRank(type), sparseRank}))
    return;

  Sizes &refined = resultSizes.emplace_back(sizes);
  for (auto [dim, size] : llvm::enumerate(refined)) {
    if (type.isDynamicDim(dim))
      continue;
    require(!(emitter && size.isUnknown()),
            "dimension {} of " + name +
                " depends on the data, so its type must say ?",
            {dim});
    require(size == type.getDimSize(dim),
            "dimension {} of " + name + " is {}, but its type says {}",
            {dim, size, type.getDimSize(dim)});
    size = type.getDimSize(dim);
  }
}

void ShapeRule::yieldOther(Type type) {
  if (inferredTypes)
    inferredTypes->push_back(type);
}

void ShapeRule::yieldLike(Value model, Exprs sizes) {
  yield(sizes, getSparseRank(model.getType()), getElementType(model));
}

void ShapeRule::yieldPointwise(Value x, bool keepsZero) {
  require(keepsZero || !isSparse(x),
          "does not map 0 to 0, so it would fill a sparse tensor; to apply it "
          "to the stored values only, use 'sgrad.values' and "
          "'sgrad.with_values'");
  yieldLike(x);
}

LogicalResult ShapeRule::inferResultTypes(const OperationState &state,
                                          SmallVectorImpl<Type> &types,
                                          bool reportsErrors) {
  SGRAD_ASSERT(!state.name.hasTrait<DeclaresResultType>());
  OwningOpRef<Operation *> op = Operation::create(state);
  ShapeRule rule(*op);
  rule.reportsErrors = reportsErrors;
  rule.inferredTypes = &types;
  cast<ShapeRuleOpInterface>(*op).checkShapes(rule);
  return failure(rule.failed());
}

LogicalResult detail::verifyShapes(Operation *op) {
  return ShapeRule::verify(op);
}

LogicalResult ShapeRule::verify(Operation *op) {
  Type precision;
  for (Value value : llvm::concat<Value>(Values(op->getOperands()),
                                         Values(op->getResults()))) {
    if (mlir::failed(
            verifyLayout(value.getType(), [&] { return op->emitError(); })))
      return failure();
    Type element = getElementType(value);
    if (!element.isFloat() || op->hasTrait<MixesPrecisions>())
      continue;
    if (precision && precision != element)
      return op->emitOpError("mixes ")
             << precision << " and " << element << "; use 'sgrad.cast'";
    precision = element;
  }
  ShapeRule rule(op);
  cast<ShapeRuleOpInterface>(op).checkShapes(rule);
  if (rule.failed())
    return failure();
  for (const auto &[name, count] : rule.numUses)
    SGRAD_ASSERT((count > 1 || !llvm::isAlpha(name.front()) ||
                  !isa<SgradDialect>(op->getDialect())) &&
                 "a dimension that is named once constrains nothing");
  return success();
}

} // namespace sgrad
