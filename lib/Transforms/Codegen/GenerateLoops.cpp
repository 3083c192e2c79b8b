//===- GenerateLoops.cpp - Turns linalg ops into tasks --------------------===//
//
// Each `linalg` op on buffers becomes a loop nest in an `sgrad_rt.parallel`.
// This file decides which loops are parallel, merges loops that run over one
// stretch of memory, and builds the loads, the body and the stores. TaskBuilder
// decides how the loops are shared out among the device's threads.
//
//===----------------------------------------------------------------------===//

#include "Analysis/BufferAccesses.h"
#include "Codegen/GPU/Epilogues.h"
#include "Analysis/LoopDependences.h"
#include "PassSupport.h"
#include "Codegen/CPU/RowFusion.h"
#include "Codegen/CPU/RowPrefetcher.h"
#include "TaskBuilder.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_GENERATELOOPSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// A reduction this short is unrolled, and is accurate in its own precision.
static constexpr int64_t kShortReduction = 32;
/// With a partial sum in each lane of a vector, so is one of this length.
static constexpr int64_t kShortDot = 256;

namespace {

class NestGenerator {
public:
  using Buffers = llvm::MapVector<Value, FlatBuffer>;

  /// Nests in one kernel share `buffers`, as its parameters must not alias.
  NestGenerator(linalg::LinalgOp op, Emitter &b, const Target &target,
                Buffers &buffers)
      : op(op), b(b), target(target), tasks(b, target), buffers(buffers) {}

  /// Has the task that stores an output run that point of `next` too.
  void addEpilogue(linalg::LinalgOp next);
  void generate();
  /// How many leading dimensions of the output the tasks divide.
  unsigned getTaskDepth();

private:
  /// The op's loop `dim`, and any from `first` on that were merged into it.
  struct Loop {
    unsigned first, dim;
    Expr size;
  };

  /// A read of a matrix in the body: what picks its row, and its element there.
  struct RowRead {
    LoopDependences::Mask row, element;
  };

  void findRowReads();
  bool gathersRowsAlong(ArrayRef<Loop> loops) const;
  /// Whether the last of `loops` is a few whole vectors, such as one head's
  /// row. Unrolled, it would leave LLVM only the loop around it to vectorise.
  bool fillsVectors(ArrayRef<Loop> loops) const {
    int64_t size =
        loops.empty() ? 0 : loops.back().size.getInteger().value_or(0);
    return !target.isSimt && size > 0 && size <= kShortReduction &&
           size % 8 == 0;
  }
  const FlatBuffer &flatten(Value memref);
  void flattenAccesses();
  void takeOverFills();
  void arrangeLoops();
  bool isOneRun(OpOperand *operand, unsigned outer, unsigned inner);
  bool canMerge(unsigned outer, unsigned inner);
  int64_t getShortRow();
  bool isAcrossRows();
  int64_t estimateCost();

  Sizes getIndices(Exprs outer, Exprs inner);
  Sizes getSubscripts(OpOperand *operand, Exprs outer, Exprs inner = {});
  Value loadOutput(unsigned index, Exprs outer, Exprs inner = {});
  void storeOutput(unsigned index, Exprs outer, Exprs inner, Value value);
  Values step(Exprs outer, Exprs inner, ValueRange state, IRMapping &mapping);
  void generatePoint(Exprs outer);
  void runEpilogues(Exprs outer);
  void generateRegrouped(Operation *combiner, bool widens);
  scf::ForOp matchRowLoop(const LoopDependences &dependences);
  void generateRowLoop(scf::ForOp loop, const LoopDependences &dependences,
                       const RowPrefetcher &prefetcher);

  static Sizes getSizes(ArrayRef<Loop> loops) {
    Sizes sizes;
    for (const Loop &loop : loops)
      sizes.push_back(loop.size);
    return sizes;
  }

  linalg::LinalgOp op;
  Emitter &b;
  const Target &target;
  TaskBuilder tasks;
  Buffers &buffers;
  SmallVector<std::unique_ptr<NestGenerator>> epilogues;
  SmallVector<RowRead> rowReads;
  SmallVector<Loop> parallel, reduced;
  /// For each output, the scalar that it was to be filled with, or null.
  Values initial;
  /// While short rows are built: the point, for operands whose rows adjoin.
  Exprs flatPoint;
  /// Whether the reduced loops also index an output, so that it stays in
  /// memory.
  bool isIrregular = false;
};

} // namespace

void NestGenerator::findRowReads() {
  SmallVector<rt::ReadOp> reads = collect<rt::ReadOp>(op);
  if (reads.empty())
    return;
  LoopDependences dependences(op);
  for (rt::ReadOp read : reads)
    if (read.getIndices().size() > 1)
      rowReads.push_back({dependences.get(read.getIndices().front()),
                          dependences.get(read.getIndices().back())});
}

/// Whether the last of `loops` runs along a row that a loaded index picks.
bool NestGenerator::gathersRowsAlong(ArrayRef<Loop> loops) const {
  return !loops.empty() && llvm::any_of(rowReads, [&](RowRead read) {
    return read.row & LoopDependences::kLoaded &&
           !(read.element & LoopDependences::kLoaded) &&
           read.element & LoopDependences::getBit(loops.back().dim);
  });
}

const FlatBuffer &NestGenerator::flatten(Value memref) {
  if (!buffers.contains(memref))
    buffers[memref] = FlatBuffer(b, memref);
  return buffers[memref];
}

/// Rewrites the body's own reads of memrefs in terms of flat buffers.
void NestGenerator::flattenAccesses() {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (!op.isScalar(operand) &&
        (op.isDpsInit(operand) || op.payloadUsesValueFromOperand(operand)))
      flatten(operand->get());

  LoopDependences dependences(op);
  SmallVector<std::pair<Operation *, llvm::SmallBitVector>> accesses;
  for (Operation *access : collect(op)) {
    if (!isa<rt::ReadOp, memref::LoadOp, memref::DimOp>(access))
      continue;
    llvm::SmallBitVector isLoaded;
    for (Value index :
         access->getOperands().take_back(getRank(access->getOperand(0))))
      isLoaded.push_back(dependences.get(index) & LoopDependences::kLoaded);
    accesses.emplace_back(access, isLoaded);
  }

  for (auto &[access, isLoaded] : accesses) {
    Value memref = access->getOperand(0);
    FlatBuffer buffer = flatten(memref);
    Sizes sizes = b.getSizes(memref);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(access);
    if (auto dim = dyn_cast<memref::DimOp>(access)) {
      Expr size = 0;
      for (auto [i, candidate] : llvm::enumerate(sizes))
        size = select(b.wrap(dim.getIndex()) == i, candidate, size);
      replaceOp(access, b.materialize(size));
      continue;
    }
    Sizes indices = b.wrap(access->getOperands().take_back(sizes.size()));
    auto read = dyn_cast<rt::ReadOp>(access);
    Expr exists = true;
    if (read && !matchPattern(read.getGuard(), m_One()))
      exists = b.wrap(read.getGuard());
    for (auto [dim, index, size] : llvm::enumerate(indices, sizes))
      if (target.checksLate && isLoaded[dim])
        exists = exists && index >= 0 && index < size;
    if (exists.is(true)) {
      replaceOp(access, buffer.load(b, indices));
      continue;
    }
    Type type = getElementType(memref);
    auto branch = scf::IfOp::create(b, type, b.materialize(exists),
                                    /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, buffer.load(b, indices));
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, b.materialize(0, type));
    replaceOp(access, branch.getResults());
  }
}

/// An output that was filled just before starts from the scalar instead.
void NestGenerator::takeOverFills() {
  initial.resize(op.getNumDpsInits());
  while (Operation *candidate = isIrregular ? nullptr : getPreviousEffect(op)) {
    Value scalar = matchFill(candidate);
    auto output =
        llvm::find(op.getDpsInits(), candidate->getOperands().empty()
                                         ? Value()
                                         : candidate->getOperands().back());
    if (!scalar || output == op.getDpsInits().end() ||
        llvm::count(op->getOperands(), *output) > 1 ||
        !buffers[*output].row.use_empty())
      return;
    size_t index = output - op.getDpsInits().begin();
    if (initial[index])
      return;
    initial[index] = scalar;
    candidate->erase();
  }
}

/// Whether two loops are one run of memory in `operand`, if it has either.
bool NestGenerator::isOneRun(OpOperand *operand, unsigned outer,
                             unsigned inner) {
  AffineMap map = op.getMatchingIndexingMap(operand);
  if (!buffers.contains(operand->get()) ||
      (!map.isFunctionOfDim(outer) && !map.isFunctionOfDim(inner)))
    return true;
  SmallVector<AffineExpr> subscripts;
  for (auto [subscript, size] :
       llvm::zip_equal(map.getResults(), op.getShape(operand)))
    if (size != 1)
      subscripts.push_back(subscript);
  auto position = llvm::find(subscripts, b.getAffineDimExpr(outer));
  return cast<MemRefType>(operand->get().getType()).getLayout().isIdentity() &&
         llvm::count_if(subscripts,
                        [&](AffineExpr subscript) {
                          return subscript.isFunctionOfDim(outer) ||
                                 subscript.isFunctionOfDim(inner);
                        }) == 2 &&
         position < subscripts.end() - 1 &&
         position[1] == b.getAffineDimExpr(inner);
}

bool NestGenerator::canMerge(unsigned outer, unsigned inner) {
  for (linalg::IndexOp index : collect<linalg::IndexOp>(op))
    if (index.getDim() == outer || index.getDim() == inner)
      return false;
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    return isOneRun(&operand, outer, inner);
  });
}

/// The width below which rows are better run as one loop, or 0. That loop
/// gathers what is broadcast, but a row's last elements would each cost a whole
/// call of a vector function.
int64_t NestGenerator::getShortRow() {
  constexpr int64_t kShortRow = 64;
  auto isFunction = [](Operation *nested) {
    return isa<math::MathDialect>(nested->getDialect()) &&
           !isa<math::AbsFOp, math::CopySignOp, math::FmaOp>(nested);
  };
  if (target.isSimt || isIrregular || !reduced.empty() ||
      parallel.size() != 2 || parallel[1].size.getInteger() ||
      llvm::none_of(collect(op), isFunction))
    return 0;
  for (OpOperand &output : op.getDpsInitsMutable())
    if (!isOneRun(&output, parallel[0].dim, parallel[1].first))
      return 0;
  return gathersRowsAlong(parallel) ? 0 : kShortRow;
}

unsigned NestGenerator::getTaskDepth() {
  AffineMap output = op.getIndexingMapsArray().back();
  if (isIrregular || parallel.empty() || !collect<scf::ForOp>(op).empty())
    return 0;
  if (parallel.size() == 1)
    return output.getNumResults();
  return *output.getResultPosition(b.getAffineDimExpr(parallel.end()[-2].dim)) +
         1;
}

/// A loop is parallel if its index alone picks a dimension of every output;
/// what the op declares is not trusted, since a race would give a wrong number.
void NestGenerator::arrangeLoops() {
  Sizes sizes = getLoopSizes(b, op);
  SmallVector<AffineMap> outputs;
  for (OpOperand &output : op.getDpsInitsMutable())
    outputs.push_back(op.getMatchingIndexingMap(&output));
  auto isParallel = [&](unsigned dim) {
    return llvm::all_of(outputs, [&](AffineMap map) {
      return map.getResultPosition(b.getAffineDimExpr(dim)).has_value();
    });
  };
  auto append = [&](SmallVector<Loop> &loops, unsigned dim) {
    if (sizes[dim].is(1))
      return;
    if (!loops.empty() && canMerge(loops.back().dim, dim))
      loops.back() = {loops.back().first, dim, loops.back().size * sizes[dim]};
    else
      loops.push_back({dim, dim, sizes[dim]});
  };

  llvm::SetVector<unsigned> order;
  for (AffineExpr subscript : outputs.back().getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(subscript);
        loop && isParallel(loop.getPosition()))
      order.insert(loop.getPosition());
  for (unsigned dim : order)
    append(parallel, dim);
  for (unsigned dim : llvm::seq(op.getNumLoops()))
    if (!order.contains(dim))
      append(reduced, dim);

  // An output can live in a register only if the parallel loops alone choose
  // its element. Any other subscript makes the op irregular.
  for (auto [map, output] : llvm::zip_equal(outputs, op.getDpsInitsMutable())) {
    isIrregular |= !map.isProjectedPermutation(/*allowZeroInResults=*/true);
    for (auto [subscript, size] :
         llvm::zip_equal(map.getResults(), op.getShape(&output))) {
      auto loop = dyn_cast<AffineDimExpr>(subscript);
      isIrregular |= size != 1 && !(loop && order.contains(loop.getPosition()));
    }
  }
}

bool NestGenerator::isAcrossRows() {
  if (parallel.empty())
    return false;
  LoopDependences::Mask terms = LoopDependences::getBit(reduced.back().dim);
  for (RowRead read : rowReads)
    if (read.row & terms && !(read.element & terms) &&
        read.element & LoopDependences::getBit(parallel.back().dim))
      return true;
  return llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (!buffers.contains(input->get()) ||
        !map.isFunctionOfDim(reduced.back().dim))
      return false;
    for (unsigned dim : llvm::reverse(llvm::seq(map.getNumResults())))
      if (op.getShape(input)[dim] != 1)
        return map.getResult(dim) == b.getAffineDimExpr(parallel.back().dim);
    return false;
  });
}

int64_t NestGenerator::estimateCost() {
  constexpr int64_t kFunctionCost = 16;
  int64_t cost = op->getNumOperands();
  op.getBlock()->walk([&](Operation *nested) {
    cost += isa<math::MathDialect>(nested->getDialect()) ? kFunctionCost : 1;
  });
  return cost;
}

// A merged loop's index runs over the product, and the others stay at zero.
Sizes NestGenerator::getIndices(Exprs outer, Exprs inner) {
  Sizes indices(op.getNumLoops(), 0);
  for (auto [loop, index] : llvm::zip(parallel, outer))
    indices[loop.dim] = index;
  for (auto [loop, index] : llvm::zip(reduced, inner))
    indices[loop.dim] = index;
  return indices;
}

Sizes NestGenerator::getSubscripts(OpOperand *operand, Exprs outer,
                                   Exprs inner) {
  if (!flatPoint.empty() &&
      isOneRun(operand, parallel[0].dim, parallel[1].first))
    outer = flatPoint;
  return evaluate(op.getMatchingIndexingMap(operand), getIndices(outer, inner));
}

Value NestGenerator::loadOutput(unsigned index, Exprs outer, Exprs inner) {
  OpOperand *output = op.getDpsInitOperand(index);
  if (initial[index])
    return initial[index];
  return buffers[output->get()].load(b, getSubscripts(output, outer, inner));
}

void NestGenerator::storeOutput(unsigned index, Exprs outer, Exprs inner,
                                Value value) {
  OpOperand *output = op.getDpsInitOperand(index);
  buffers[output->get()].store(b, getSubscripts(output, outer, inner), value);
}

/// One iteration, from the outputs' elements so far to the next ones.
Values NestGenerator::step(Exprs outer, Exprs inner, ValueRange state,
                           IRMapping &mapping) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    BlockArgument argument = op.getMatchingBlockArgument(operand);
    if (op.isDpsInit(operand))
      mapping.map(argument,
                  state[operand->getOperandNumber() - op.getNumDpsInputs()]);
    else if (op.isScalar(operand))
      mapping.map(argument, operand->get());
    else if (!argument.use_empty())
      mapping.map(argument, buffers[operand->get()].load(
                                b, getSubscripts(operand, outer, inner)));
  }
  return inlineBody(b, op, getIndices(outer, inner), mapping);
}

/// All that one point of the parallel loops does.
void NestGenerator::generatePoint(Exprs outer) {
  auto outputs = llvm::seq<unsigned>(op.getNumDpsInits());
  auto update = [&](Exprs at, function_ref<Values(ValueRange)> compute) {
    Values state = llvm::map_to_vector(
        outputs, [&](unsigned i) { return loadOutput(i, outer, at); });
    for (auto [i, value] : llvm::zip_equal(outputs, compute(state)))
      storeOutput(i, outer, at, value);
    return Values();
  };
  auto iterate = [&](Exprs at, ValueRange state) {
    IRMapping mapping;
    return step(outer, at, state, mapping);
  };
  Sizes inner = getSizes(reduced);
  if (isIrregular)
    tasks.fold(inner, {}, [&](Exprs at, ValueRange) {
      return update(at, [&](ValueRange state) { return iterate(at, state); });
    });
  else
    update({},
           [&](ValueRange state) { return tasks.fold(inner, state, iterate); });
  runEpilogues(outer);
}

void NestGenerator::addEpilogue(linalg::LinalgOp next) {
  auto nest = std::make_unique<NestGenerator>(next, b, target, buffers);
  nest->flattenAccesses();
  nest->arrangeLoops();
  nest->initial.resize(next.getNumDpsInits());
  epilogues.push_back(std::move(nest));
}

void NestGenerator::runEpilogues(Exprs outer) {
  // The nests may have merged different loops.
  for (std::unique_ptr<NestGenerator> &nest : epilogues)
    nest->generatePoint(delinearize(linearize(outer, getSizes(parallel)),
                                    getSizes(nest->parallel)));
}

void NestGenerator::generateRegrouped(Operation *combiner, bool widens) {
  Value total = op.getBlock()->getArguments().back();
  Value term = combiner->getOperand(combiner->getOperand(0) == total);
  Type type = total.getType();
  bool isSum = isa<arith::AddFOp>(combiner);
  Type wide = isSum && widens ? b.getF64Type() : type;
  auto convertTo = [&](Value value, Type to) {
    return b.materialize(b.wrap(value), to);
  };

  ReductionNest nest{getSizes(parallel),
                     getSizes(reduced),
                     isAcrossRows(),
                     estimateCost(),
                     {},
                     {},
                     {},
                     {}};
  nest.neutral =
      isSum ? b.materialize(0, wide)
            : arith::ConstantOp::create(b, getNeutralElement(combiner));
  nest.combine = [&](Value lhs, Value rhs) -> Value {
    // Free to vectorise; for one build, the order is still fixed.
    if (isSum)
      return arith::AddFOp::create(b, lhs, rhs, arith::FastMathFlags::reassoc);
    return clone(b, combiner, type, {lhs, rhs})->getResult(0);
  };
  nest.getTerm = [&](Exprs outer, Exprs inner) {
    IRMapping mapping;
    step(outer, inner, convertTo(nest.neutral, type), mapping);
    return convertTo(mapping.lookupOrDefault(term), wide);
  };
  nest.finish = [&](Exprs outer, Value sum) {
    storeOutput(
        0, outer, {},
        convertTo(nest.combine(convertTo(loadOutput(0, outer), wide), sum),
                  type));
    runEpilogues(outer);
  };
  tasks.reduce(nest);
}

/// The loop that is the whole body, if its bounds are the same for all elements
/// of a row. A CPU can then run it outside the loops over the row.
scf::ForOp NestGenerator::matchRowLoop(const LoopDependences &dependences) {
  Block *body = op.getBlock();
  auto loops = body->getOps<scf::ForOp>();
  if (target.isSimt || isIrregular || !reduced.empty() || parallel.size() < 2 ||
      !llvm::hasSingleElement(loops) ||
      !llvm::all_of(body->getArguments(),
                    [](Value v) { return v.use_empty(); }))
    return nullptr;
  scf::ForOp loop = *loops.begin();
  LoopDependences::Mask bounds = dependences.get(
      {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  bool isUniform = !(bounds & ~LoopDependences::kLoaded &
                     ~LoopDependences::getBit(parallel.front().dim));
  return isUniform && loop->getNextNode() == body->getTerminator() &&
                 llvm::equal(loop.getResults(),
                             body->getTerminator()->getOperands())
             ? loop
             : nullptr;
}

/// Each iteration of `loop` updates the whole row of each output, in a loop
/// that LLVM vectorises.
void NestGenerator::generateRowLoop(scf::ForOp loop,
                                    const LoopDependences &dependences,
                                    const RowPrefetcher &prefetcher) {
  constexpr int64_t kTypicalIterations = 16;
  Sizes inner = getSizes(ArrayRef(parallel).drop_front());
  LoopDependences::Mask withinRow =
      ~LoopDependences::kLoaded &
      ~LoopDependences::getBit(parallel.front().dim);
  auto cloneOps = [&](Block *block, bool varying, Exprs at,
                      IRMapping &mapping) {
    for (Operation &nested : block->without_terminator()) {
      if (&nested == loop ||
          bool(dependences.get(nested.getResults()) & withinRow) != varying)
        continue;
      if (auto index = dyn_cast<linalg::IndexOp>(nested))
        mapping.map(index, b.materialize(getIndices(at, {})[index.getDim()]));
      else
        b.clone(nested, mapping);
    }
  };

  // LLVM unrolls a short loop around one of a single vector, and then holds the
  // row in registers. A loop of several vectors would go through memory.
  constexpr int64_t kLanes = 16, kMaxVectors = 8;
  int64_t length = inner.back().getInteger().value_or(0);
  bool isCut = inner.size() == 1 && length % kLanes == 0 && length > kLanes &&
               length <= kMaxVectors * kLanes;
  if (isCut)
    inner = {length / kLanes, kLanes};

  Expr width = product(inner), rows = select(width == 0, 0, parallel[0].size);
  tasks.forEach(
      rows, width * estimateCost() * kTypicalIterations, [&](Exprs row) {
        IRMapping uniform;
        cloneOps(op.getBlock(), /*varying=*/false, row, uniform);
        auto storeRow = [&](ValueRange values, bool runsBody) {
          tasks.fold(inner, {}, [&](Exprs element, ValueRange) {
            Sizes at =
                join({row, isCut ? Exprs(linearize(element, inner)) : element});
            IRMapping mapping = uniform;
            cloneOps(op.getBlock(), /*varying=*/true, at, mapping);
            if (runsBody) {
              for (auto [k, carried] :
                   llvm::enumerate(loop.getRegionIterArgs()))
                mapping.map(carried, loadOutput(k, at));
              cloneOps(loop.getBody(), /*varying=*/true, at, mapping);
            }
            for (auto [k, value] : llvm::enumerate(values))
              storeOutput(k, at, {}, mapping.lookupOrDefault(value));
            return Values();
          });
        };
        storeRow(loop.getInitArgs(), /*runsBody=*/false);
        auto outer =
            scf::ForOp::create(b, uniform.lookupOrDefault(loop.getLowerBound()),
                               uniform.lookupOrDefault(loop.getUpperBound()),
                               uniform.lookupOrDefault(loop.getStep()));
        outer.setUnsignedCmp(loop.getUnsignedCmp());
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToStart(outer.getBody());
        prefetcher.build(b, b.wrap(outer.getInductionVar()));
        uniform.map(loop.getInductionVar(), outer.getInductionVar());
        cloneOps(loop.getBody(), /*varying=*/false, row, uniform);
        storeRow(loop.getYieldedValues(), /*runsBody=*/true);
      });
}

void NestGenerator::generate() {
  findRowReads();
  RowPrefetcher inLoop(b, op, [](Value index) {
    return bool(scf::getForInductionVarOwner(index));
  });
  RowPrefetcher inTask(b, op, [](Value index) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    return loop && loop.getDim() == 0;
  });
  flattenAccesses();
  arrangeLoops();
  bool isDotOfRows = gathersRowsAlong(reduced) ||
                     (fillsVectors(reduced) && !isIrregular && !isAcrossRows());
  LoopDependences dependences(op);
  scf::ForOp rowLoop = matchRowLoop(dependences);
  if (rowLoop || isDotOfRows || gathersRowsAlong(parallel) ||
      (reduced.empty() && fillsVectors(parallel)))
    tasks.keepShortLoops();
  if (rowLoop) {
    initial.resize(op.getNumDpsInits());
    return generateRowLoop(rowLoop, dependences, inLoop);
  }
  takeOverFills();
  if (!target.isSimt && !isIrregular && !parallel.empty() &&
      parallel.front().dim == 0 &&
      (gathersRowsAlong(reduced) || gathersRowsAlong(parallel)))
    tasks.setPrologue([&](Expr row) { inTask.build(b, row); });

  // A dot product of rows is regrouped at any length, to vectorise.
  Sizes inner = getSizes(reduced);
  int64_t terms = product(inner).getInteger().value_or(INT64_MAX);
  Operation *combiner = op.getNumDpsInits() == 1 && !isIrregular &&
                                (terms > kShortReduction || isDotOfRows)
                            ? getCombiner(op, 0)
                            : nullptr;
  if (combiner)
    return generateRegrouped(combiner, !isDotOfRows || terms > kShortDot);

  auto build = [&](Exprs outer) { generatePoint(outer); };
  if (int64_t shortRow = getShortRow())
    return tasks.forEachInRows(parallel[0].size, parallel[1].size, shortRow,
                               estimateCost(), [&](Exprs point, Exprs flat) {
                                 flatPoint = flat;
                                 build(point);
                               });
  tasks.forEach(getSizes(parallel), product(inner) * estimateCost(), build);
}

/// Replaces `op` and its `epilogues` by kernels. If that is one, it is
/// described in `nests`.
static void generateKernels(linalg::LinalgOp op,
                            ArrayRef<linalg::LinalgOp> epilogues,
                            const Target &target, RowNests &nests) {
  // The epilogues' buffers must exist by then.
  if (!epilogues.empty())
    op->moveAfter(epilogues.back());
  for (linalg::LinalgOp epilogue : epilogues)
    epilogue->moveAfter(op);
  RowNest nest(op);
  Emitter b(op);
  // Unlike the ops before it, this one is sure to stay.
  Operation *start = arith::ConstantIndexOp::create(b, 0);
  NestGenerator::Buffers buffers;
  NestGenerator generator(op, b, target, buffers);
  for (linalg::LinalgOp epilogue : epilogues)
    generator.addEpilogue(epilogue);
  generator.generate();
  nest.depth = std::min(nest.depth, generator.getTaskDepth());
  auto kernels =
      llvm::filter_to_vector(llvm::make_pointer_range(llvm::make_range(
                                 start->getIterator(), op->getIterator())),
                             llvm::IsaPred<rt::ParallelOp>);
  if (kernels.size() == 1)
    nests.insert({kernels.front(), std::move(nest)});
  op->erase();
  for (linalg::LinalgOp epilogue : epilogues)
    epilogue->erase();
}

namespace {
struct GenerateLoopsPass : impl::GenerateLoopsPassBase<GenerateLoopsPass> {
  using Base::Base;

  void runOnOperation() override {
    const Target &target = Target::get(cuda);
    RowNests nests;
    // A fill goes last, since the op after it may take it over.
    for (bool fills : {false, true}) {
      auto ops = llvm::filter_to_vector(
          collect<linalg::LinalgOp>(getOperation()),
          [&](Operation *op) { return fills || !matchFill(op); });
      for (ArrayRef rest = ops; !rest.empty();) {
        size_t count = fusesRows && target.isSimt ? countEpilogues(rest) : 0;
        generateKernels(rest.front(), rest.slice(1, count), target, nests);
        rest = rest.drop_front(1 + count);
      }
    }
    if (fusesRows && !target.isSimt)
      fuseRows(getOperation(), std::move(nests));
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
