//===- Silence.cpp - Repeats work without its prints ----------------------===//

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "SparseGrad/Transforms/Autodiff.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace sgrad {
namespace {

class Silencer {
public:
  /// With `gradientsToo`, the gradient functions that `root` leads to fall
  /// silent as well.
  void run(Operation *root, bool gradientsToo);

private:
  void redirect(Operation *op, StringRef attribute, bool gradientsToo);

  /// Without and with `gradientsToo`.
  DenseMap<Operation *, StringAttr> copies[2];
};

} // namespace

/// Whether `function`, or one that it leads to, holds a print.
static bool mayPrint(Operation *function) {
  llvm::SmallSetVector<Operation *, 4> reached;
  reached.insert(function);
  bool prints = false;
  for (size_t i = 0; i < reached.size(); ++i)
    reached[i]->walk([&](Operation *op) {
      prints |= isa<PrintOp, rt::PrintOp>(op);
      op->getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
        if (Operation *next = SymbolTable::lookupNearestSymbolFrom(op, name))
          reached.insert(next);
      });
    });
  return prints;
}

void Silencer::redirect(Operation *op, StringRef attribute, bool gradientsToo) {
  auto name = op->getAttrOfType<FlatSymbolRefAttr>(attribute);
  auto function =
      name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name)
           : nullptr;
  if (!function || !mayPrint(function))
    return;
  if (!copies[gradientsToo].contains(function)) {
    func::FuncOp copy = function.clone();
    copy.setPrivate();
    copies[gradientsToo][function] =
        SymbolTable(function->getParentOp()).insert(copy);
    run(copy, gradientsToo);
  }
  op->setAttr(attribute,
              FlatSymbolRefAttr::get(copies[gradientsToo].at(function)));
}

void Silencer::run(Operation *root, bool gradientsToo) {
  root->walk([&](Operation *op) {
    if (isa<PrintOp, rt::PrintOp>(op))
      op->erase();
    else if (isa<func::CallOp>(op))
      redirect(op, "callee", gradientsToo);
    else if (isa<JvpOp, ValueAndGradOp, VjpOp>(op))
      redirect(op, "callee", /*gradientsToo=*/true);
    else if (gradientsToo)
      redirect(op, SgradDialect::kGradientAttr, gradientsToo);
  });
}

void silence(Operation *op) { Silencer().run(op, /*gradientsToo=*/false); }

} // namespace sgrad
