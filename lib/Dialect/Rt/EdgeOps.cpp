//===- EdgeOps.cpp - Programs over edges ----------------------------------===//

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/RowForm.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad::rt {

void RtDialect::addEdgeOps() {
  addOperations<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Rt/EdgeOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// Sides
//===----------------------------------------------------------------------===//

// `kinds` and `lists` describe the inputs and then the results.

void EdgesOp::build(OpBuilder &b, OperationState &state, Value count,
                    ArrayRef<EdgesInput> inputs,
                    ArrayRef<EdgesResult> results) {
  Values lists, sizes;
  SmallVector<int32_t> kinds, combiners;
  auto addSide = [&](const Side &side) {
    kinds.push_back(side.kind);
    if (side.hasList())
      lists.push_back(side.list);
  };
  state.addOperands(count);
  for (const EdgesInput &input : inputs) {
    state.addOperands(input.tensor);
    addSide(input.side);
  }
  for (const EdgesResult &result : results) {
    state.addTypes(result.type);
    addSide(result.side);
    combiners.push_back(int32_t(result.side.combiner));
    sizes.append(result.dynamicSizes);
  }
  state.addOperands(lists);
  state.addOperands(sizes);
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.operandSegmentSizes = {
      1, int32_t(inputs.size()), int32_t(lists.size()), int32_t(sizes.size())};
  properties.kinds = b.getDenseI32ArrayAttr(kinds);
  properties.combiners = b.getDenseI32ArrayAttr(combiners);
  state.addRegion();
}

void EdgesOp::describe(ArrayRef<EdgesInput> inputs,
                       ArrayRef<EdgesResult> results) {
  OpBuilder b(getContext());
  OperationState state(getLoc(), getOperationName());
  build(b, state, getCount(), inputs, results);
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.schedule_number = getScheduleNumberAttr();
  getProperties() = properties;
  (*this)->setOperands(state.operands);
  for (auto [result, type] : llvm::zip_equal(getResults(), state.types))
    result.setType(type);
}

static SmallVector<Side> getSides(EdgesOp op) {
  SmallVector<Side> sides;
  auto list = op.getLists().begin();
  for (int32_t kind : op.getKinds())
    if (Side &side = sides.emplace_back(Side{Side::Kind(kind)}); side.hasList())
      side.list = *list++;
  return sides;
}

SmallVector<EdgesInput> EdgesOp::describeInputs() {
  SmallVector<EdgesInput> inputs;
  for (auto [tensor, side] : llvm::zip_first(getInputs(), getSides(*this)))
    inputs.push_back({tensor, side});
  return inputs;
}

SmallVector<EdgesResult> EdgesOp::describeResults() {
  SmallVector<Side> sides = getSides(*this);
  SmallVector<EdgesResult> results;
  ValueRange sizes = getSizes();
  for (auto [k, result] : llvm::enumerate(getResults())) {
    auto type = cast<RankedTensorType>(result.getType());
    Side side = sides[getInputs().size() + k];
    side.combiner = Combiner(getCombiners()[k]);
    results.push_back({type, side, sizes.take_front(type.getNumDynamicDims())});
    sizes = sizes.drop_front(type.getNumDynamicDims());
  }
  return results;
}

std::optional<EdgeSchedule> EdgesOp::getSchedule() {
  std::optional<uint32_t> number = getScheduleNumber();
  return number ? std::optional(EdgeSchedule(*number)) : std::nullopt;
}

void EdgesOp::setSchedule(EdgeSchedule schedule) {
  setScheduleNumber(uint32_t(schedule));
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static const StringRef kSchedules[] = {"whole", "by_edge", "by_node", "tiles",
                                       "blocks"};
static const StringRef kSides[] = {"shared", "listed", "optional",
                                   "sorted", "at",     "guarded"};

/// The word between a side's name and its list.
static StringRef getPreposition(Side::Kind kind) {
  return kind == Side::Sorted ? "by" : kind == Side::GuardedNode ? "at" : "";
}

static void printSide(OpAsmPrinter &p, const Side &side) {
  p << kSides[side.kind];
  if (StringRef word = getPreposition(side.kind); !word.empty())
    p << ' ' << word;
  if (side.hasList())
    p << ' ' << side.list;
}

void EdgesOp::print(OpAsmPrinter &p) {
  p << ' ' << getCount();
  if (getScheduleNumber())
    p << ' ' << kSchedules[*getScheduleNumber()];
  p.printNewline();
  p << "    ins(";
  llvm::interleaveComma(describeInputs(), p, [&](const EdgesInput &input) {
    p << input.tensor << ' ';
    printSide(p, input.side);
  });
  p << ')';
  p.printNewline();
  p << "    outs(";
  llvm::interleaveComma(describeResults(), p, [&](const EdgesResult &result) {
    if (result.side.combines())
      p << getKindName(result.side.combiner) << ' ';
    printSide(p, result.side);
    if (!result.dynamicSizes.empty())
      p << " [" << result.dynamicSizes << ']';
  });
  p << ')';
  p.printNewline();
  p << "    : ";
  p.printFunctionalType(ValueRange(getOperands())
                            .slice(1, getInputs().size() + getLists().size())
                            .getTypes(),
                        getResultTypes());
  p << ' ';
  p.printRegion(getRegion());
}

/// The position in `words` of the next keyword, if it is one of them.
static std::optional<int32_t> parseOneOf(OpAsmParser &parser,
                                         ArrayRef<StringRef> words) {
  StringRef word;
  if (parser.parseOptionalKeyword(&word, words))
    return std::nullopt;
  return int32_t(llvm::find(words, word) - words.begin());
}

ParseResult EdgesOp::parse(OpAsmParser &parser, OperationState &state) {
  using Delimiter = OpAsmParser::Delimiter;
  OpAsmParser::UnresolvedOperand count;
  SmallVector<OpAsmParser::UnresolvedOperand> inputs, lists, sizes;
  SmallVector<int32_t> kinds, combiners;
  auto parseSide = [&]() -> ParseResult {
    std::optional<int32_t> kind = parseOneOf(parser, kSides);
    if (!kind)
      return parser.emitError(parser.getCurrentLocation(), "expected a side");
    kinds.push_back(*kind);
    Side side{Side::Kind(*kind)};
    StringRef word = getPreposition(side.kind);
    return failure(
        (!word.empty() && parser.parseKeyword(word)) ||
        (side.hasList() && parser.parseOperand(lists.emplace_back())));
  };
  auto parseInput = [&] {
    return failure(parser.parseOperand(inputs.emplace_back()) || parseSide());
  };
  auto parseResult = [&] {
    combiners.push_back(
        parseOneOf(parser, {"sum", "max", "min", "prod"}).value_or(0));
    return failure(parseSide() ||
                   parser.parseOperandList(sizes, Delimiter::OptionalSquare));
  };

  if (parser.parseOperand(count))
    return failure();
  Builder &b = parser.getBuilder();
  Properties &properties = state.getOrAddProperties<Properties>();
  if (std::optional<int32_t> schedule = parseOneOf(parser, kSchedules))
    properties.schedule_number = b.getI32IntegerAttr(*schedule);
  FunctionType type;
  if (parser.parseKeyword("ins") ||
      parser.parseCommaSeparatedList(Delimiter::Paren, parseInput) ||
      parser.parseKeyword("outs") ||
      parser.parseCommaSeparatedList(Delimiter::Paren, parseResult) ||
      parser.parseColonType(type))
    return failure();
  properties.operandSegmentSizes = {
      1, int32_t(inputs.size()), int32_t(lists.size()), int32_t(sizes.size())};
  properties.kinds = b.getDenseI32ArrayAttr(kinds);
  properties.combiners = b.getDenseI32ArrayAttr(combiners);
  state.addTypes(type.getResults());
  inputs.append(lists);
  return failure(
      parser.resolveOperand(count, b.getIndexType(), state.operands) ||
      parser.resolveOperands(inputs, type.getInputs(), parser.getNameLoc(),
                             state.operands) ||
      parser.resolveOperands(sizes, b.getIndexType(), state.operands) ||
      parser.parseRegion(*state.addRegion()));
}

//===----------------------------------------------------------------------===//
// Verifier
//===----------------------------------------------------------------------===//

static bool hasCompleteSides(EdgesOp op) {
  auto isBelow = [](ArrayRef<int32_t> numbers, uint32_t end) {
    return llvm::all_of(numbers, [&](uint32_t n) { return n < end; });
  };
  size_t numSizes = 0;
  for (Type type : op.getResultTypes())
    numSizes += cast<ShapedType>(type).getNumDynamicDims();
  return op.getKinds().size() == op.getInputs().size() + op.getNumResults() &&
         op.getCombiners().size() == op.getNumResults() &&
         isBelow(op.getKinds(), std::size(kSides)) &&
         isBelow(op.getCombiners(), int(Combiner::Product) + 1) &&
         op.getScheduleNumber().value_or(0) < std::size(kSchedules) &&
         op.getSizes().size() == numSizes &&
         op.getLists().size() == size_t(llvm::count_if(
                                     op.getKinds(),
                                     [](int32_t kind) {
                                       return Side{Side::Kind(kind)}.hasList();
                                     }));
}

/// The list by which the rows of `tensor` are sorted, or null.
static Value getOrder(Value tensor) {
  auto source = tensor.getDefiningOp<EdgesOp>();
  if (!source || !hasCompleteSides(source))
    return {};
  Side side =
      source.describeResults()[cast<OpResult>(tensor).getResultNumber()].side;
  return side.kind == Side::Sorted ? side.list : Value();
}

LogicalResult EdgesOp::verify() {
  if (!getNumResults() || !hasCompleteSides(*this))
    return emitOpError("needs a result, a side for each input and result, and "
                       "each dynamic size of a result");
  for (auto [k, input] : llvm::enumerate(describeInputs()))
    if (getOrder(input.tensor) !=
        (input.side.kind == Side::Sorted ? input.side.list : Value()))
      return emitOpError("reads input ")
             << k << " in another order than its rows are in";
  for (OpResult result : getResults()) {
    if (!getOrder(result))
      continue;
    for (OpOperand &use : result.getUses()) {
      auto user = dyn_cast<EdgesOp>(use.getOwner());
      if (!user || use.getOperandNumber() > user.getInputs().size())
        return emitOpError("has a sorted result, which '")
               << use.getOwner()->getName() << "' would take for a listed one";
    }
  }
  return success();
}

/// Follows `perEdge`, the tensors with a row for each edge, through `block`.
static LogicalResult verifyRowWise(Block &block, DenseSet<Value> &perEdge) {
  for (Operation &op : block.without_terminator()) {
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      for (Region &region : branch->getRegions())
        if (!region.empty() && failed(verifyRowWise(region.front(), perEdge)))
          return failure();
      perEdge.insert_range(branch.getResults());
      continue;
    }
    std::optional<RowForm> form = getRowForm(&op);
    bool readsRows = false;
    WalkResult walk = op.walk([&](Operation *nested) {
      for (OpOperand &use : nested->getOpOperands()) {
        if (!perEdge.contains(use.get()))
          continue;
        if (!form || !form->readsRows(use))
          return WalkResult::interrupt();
        readsRows = true;
      }
      return WalkResult::advance();
    });
    if (walk.wasInterrupted() || !isMemoryEffectFree(&op))
      return op.emitOpError("does not work on each edge's row by itself");
    if (readsRows && !form->combiner)
      perEdge.insert_range(op.getResults());
    else if (readsRows && !llvm::all_of(op.getUsers(), llvm::IsaPred<YieldOp>))
      return op.emitOpError("combines all edges, so it can only be yielded");
  }
  return success();
}

/// Whether `inner`, in the region, can stand for `outer` on `side`.
static bool fits(Type outer, Type inner, const Side &side) {
  auto from = cast<RankedTensorType>(outer);
  auto to = dyn_cast<RankedTensorType>(inner);
  size_t skipped = side.isNode() || side.kind == Side::Optional;
  return to && from.getElementType() == to.getElementType() &&
         from.getRank() == to.getRank() &&
         (side.kind == Side::Shared || from.getRank() > 0) &&
         succeeded(verifyCompatibleShape(from.getShape().drop_front(skipped),
                                         to.getShape().drop_front(skipped)));
}

LogicalResult EdgesOp::verifyRegions() {
  Block *body = getBody();
  if (body->getNumArguments() != getInputs().size() ||
      !isa<YieldOp>(body->back()) || getYielded().size() != getNumResults())
    return emitOpError("must take each input, and yield each result");
  llvm::SetVector<Value> captured;
  getUsedValuesDefinedAbove(getRegion(), captured);
  if (llvm::any_of(captured,
                   [](Value v) { return isa<TensorType>(v.getType()); }))
    return emitOpError("uses a tensor that is none of its inputs");

  DenseSet<Value> perEdge;
  for (auto [k, input] : llvm::enumerate(describeInputs())) {
    if (!fits(input.tensor.getType(), body->getArgument(k).getType(),
              input.side))
      return emitOpError("has an argument that does not fit input ") << k;
    if (input.side.kind != Side::Shared)
      perEdge.insert(body->getArgument(k));
  }
  if (failed(verifyRowWise(*body, perEdge)))
    return failure();
  for (auto [k, result, value] :
       llvm::enumerate(describeResults(), getYielded())) {
    Operation *source = value.getDefiningOp();
    std::optional<RowForm> form = source ? getRowForm(source) : std::nullopt;
    std::optional<Combiner> expected;
    if (result.side.kind == Side::Shared)
      expected = result.side.combiner;
    if (!fits(result.type, value.getType(), result.side) ||
        (form ? form->combiner : std::nullopt) != expected)
      return emitOpError("yields a value that does not fit result ") << k;
  }
  return success();
}

} // namespace sgrad::rt

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/EdgeOps.cpp.inc"
