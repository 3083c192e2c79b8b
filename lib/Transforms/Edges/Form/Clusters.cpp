//===- Clusters.cpp - Ops that can share a tile of rows -------------------===//

#include "Clusters.h"
#include "Edges/Rows.h"
#include "EdgesBuilder.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace sgrad {

/// The tensors of `op` that have a row for each of its rows, but for blank
/// ones.
static Values getRowTensors(Operation *op, const RowForm &form) {
  Values tensors = getRowOperands(form);
  if (!form.combiner)
    llvm::append_range(tensors, op->getResults());
  return tensors;
}

/// Whether tiles suit `op` as part of a dense layer.
static bool isSmallLayer(Operation *op, const RowForm &form) {
  if (auto product = dyn_cast<rt::GemmOp>(op);
      product && (getRank(product) != 2 ||
                  estimateRowWork(op, form) * policy::kProductsPerAddition >
                      policy::kMaxTileWeights))
    return false;
  return llvm::all_of(getRowTensors(op, form), [](Value tensor) {
    ArrayRef<int64_t> shape = cast<ShapedType>(tensor.getType()).getShape();
    return ShapedType::isStaticShape(shape.drop_front()) &&
           estimateWidth(tensor) <= policy::kMaxTileWidth &&
           (ShapedType::isDynamic(shape[0]) || shape[0] > policy::kTileStep);
  });
}

Clusters::Clusters(Block &block, EqualSizes sizes) : block(block) {
  for (Operation &op : block) {
    sizes.learnFrom(&op);
    std::optional<RowForm> form =
        isBlank(&op) ? std::nullopt : findRowForm(&op, sizes);
    // Tiles combine only sums and extrema of f32 and f64.
    if (form && form->combiner &&
        (form->combiner == Combiner::Product ||
         isHalf(op.getResultTypes()[0]) ||
         !getElementType(op.getResult(0)).isFloat()))
      form.reset();
    nodes[&op].form = std::move(form);
  }
  findEdges();
  for (auto &[op, node] : nodes)
    if (node.form && !node.isOnEdges && !isSmallLayer(op, *node.form))
      node.form.reset();
  assignLevels();
  markNeededTiles();
  for (Batch &cluster : connect()) {
    if (!isWorthTiles(cluster))
      continue;
    for (Operation *op : cluster)
      nodes[op].cluster = int(tiled.size());
    tiled.push_back(std::move(cluster));
  }
}

const RowForm *Clusters::getForm(Operation *op) const {
  auto found = nodes.find(op);
  return found != nodes.end() && found->second.form ? &*found->second.form
                                                    : nullptr;
}

bool Clusters::readsRows(OpOperand &use) const {
  const RowForm *form = getForm(use.getOwner());
  return form && form->readsRows(use);
}

void Clusters::findEdges() {
  llvm::EquivalenceClasses<Value> spaces;
  for (Operation &op : block)
    if (const RowForm *form = getForm(&op)) {
      Values tensors = getRowTensors(&op, *form);
      for (Value tensor : tensors)
        spaces.unionSets(tensors.front(), tensor);
    }

  struct Space {
    DenseSet<Value> gathered, reduced;
    bool hasNodes = false;
  };
  DenseMap<Value, Space> uses;
  auto getSpace = [&](Value tensor) -> Space & {
    return uses[spaces.getOrInsertLeaderValue(tensor)];
  };
  for (Operation &op : block) {
    if (std::optional<Gather> gather = Gather::match(&op);
        gather && isRowGather(&op)) {
      getSpace(op.getResult(0)).gathered.insert(gather->list);
      getSpace(gather->table).hasNodes |= isWide(gather->table);
    } else if (auto scatter = dyn_cast<rt::ScatterOp>(op);
               getForm(&op) && scatter) {
      getSpace(scatter.getUpdates()).reduced.insert(scatter.getIndices());
      getSpace(scatter).hasNodes |= isWide(scatter);
    }
  }
  for (auto &[op, node] : nodes) {
    Values tensors = node.form ? getRowTensors(op, *node.form) : Values();
    if (tensors.empty())
      continue;
    const Space &space = getSpace(tensors.front());
    node.isOnEdges = !space.hasNodes && areEnds(space.gathered, space.reduced);
  }
}

void Clusters::assignLevels() {
  // Whether the user has to wait for all rows.
  auto waits = [&](OpOperand &use) {
    const RowForm *form = getForm(use.get().getDefiningOp());
    return form && (form->combiner || !readsRows(use));
  };
  // An op may rely on any check before it.
  int checked = 0;
  for (Operation &op : block) {
    int level = checked;
    op.walk([&](Operation *user) {
      for (OpOperand &use : user->getOpOperands())
        if (auto source = nodes.find(use.get().getDefiningOp());
            source != nodes.end())
          level = std::max(level, source->second.level + waits(use));
    });
    nodes[&op].level = level;
    if (!isMemoryEffectFree(&op))
      checked = level;
  }

  // Rows are computed where they are first read.
  for (Operation &op : llvm::reverse(block)) {
    if (!getForm(&op))
      continue;
    int first = INT_MAX, deadline = INT_MAX;
    for (OpOperand &use : op.getUses()) {
      int level = nodes[block.findAncestorOpInBlock(*use.getOwner())].level;
      int &bound = waits(use) ? deadline : first;
      bound = std::min(bound, level);
    }
    if (first < deadline)
      nodes[&op].level = first;
  }
}

bool Clusters::readsTile(Operation *op) const {
  return llvm::any_of(getForm(op)->operands, [&](OpOperand *operand) {
    auto source = nodes.find(operand->get().getDefiningOp());
    return source != nodes.end() && source->second.needsTile;
  });
}

static bool needsMemory(Operation *op) {
  return isa<rt::GemmOp, rt::PolynomialOp>(op) ||
         (isa<tensor::InsertSliceOp>(op) && isWide(op->getResult(0)));
}

void Clusters::markNeededTiles() {
  for (Operation &op : block) {
    Node &node = nodes[&op];
    node.needsTile =
        node.form && node.isOnEdges && !node.form->combiner &&
        isWide(op.getResult(0)) && (needsMemory(&op) || readsTile(&op)) &&
        llvm::all_of(op.getUses(),
                     [&](OpOperand &use) { return readsRows(use); });
  }
}

bool Clusters::isPlainFormula(Operation *op) const {
  return (asFormula(op) || isReindexing(op)) && !readsTile(op);
}

SmallVector<Batch> Clusters::connect() {
  llvm::EquivalenceClasses<Operation *> classes;
  // By a tensor and a level, the first op that has its rows there.
  DenseMap<std::pair<Value, int>, Operation *> holders;
  for (Operation &op : block) {
    const RowForm *form = getForm(&op);
    if (!form)
      continue;
    classes.insert(&op);
    int level = nodes[&op].level;
    for (Value tensor : getRowTensors(&op, *form)) {
      Operation *source = tensor.getDefiningOp();
      // Ops gain nothing from reading the same list or column together.
      if (isWide(tensor) || (getForm(source) && nodes[source].level == level))
        classes.unionSets(
            holders.try_emplace({tensor, level}, &op).first->second, &op);
    }
  }

  SmallVector<Batch> clusters;
  // A class that grows too large goes on in a new cluster.
  DenseMap<Operation *, size_t> open;
  for (Operation &op : block) {
    if (!getForm(&op))
      continue;
    auto [entry, isNew] = open.try_emplace(classes.getLeaderValue(&op));
    size_t &number = entry->second;
    if (isNew || clusters[number].size() == policy::kMaxTileOps ||
        (isa<rt::GemmOp>(op) &&
         size_t(llvm::count_if(clusters[number], llvm::IsaPred<rt::GemmOp>)) ==
             policy::kMaxTileProducts)) {
      number = clusters.size();
      clusters.emplace_back();
    }
    clusters[number].push_back(&op);
  }
  llvm::stable_sort(clusters, [&](const Batch &lhs, const Batch &rhs) {
    return nodes[lhs.front()].level < nodes[rhs.front()].level;
  });
  return clusters;
}

/// Whether `cluster` takes several sums along its rows, as a layer norm does.
/// In tiles, its gradient needs neither the normalised rows nor another pass
/// for the weights' sums. A softmax, which takes a maximum, would gain nothing.
bool Clusters::isNorm(const Batch &cluster) const {
  int sums = 0;
  for (Operation *op : cluster) {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (!generic || !generic.getNumReductionLoops() || getForm(op)->combiner ||
        !isWide(getForm(op)->operands.front()->get()))
      continue;
    if (!isa_and_present<arith::AddFOp>(getCombiner(generic, 0)))
      return false;
    ++sums;
  }
  return sums > 1;
}

bool Clusters::isWorthTiles(const Batch &cluster) const {
  if (isOnEdges(cluster.front()))
    return llvm::any_of(cluster, [&](Operation *op) {
      return needsMemory(op) || readsTile(op);
    });
  return (llvm::any_of(cluster, llvm::IsaPred<rt::GemmOp>) ||
          isNorm(cluster)) &&
         llvm::count_if(cluster, std::not_fn(isReindexing)) > 1 &&
         llvm::any_of(cluster, [&](Operation *op) {
           return llvm::any_of(getRowTensors(op, *getForm(op)), [](Value rows) {
             return estimateWidth(rows) >= policy::kMinTileWidth;
           });
         });
}

} // namespace sgrad
