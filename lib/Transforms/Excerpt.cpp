//===- Excerpt.cpp - Copies of some functions, to work on -----------------===//

#include "Excerpt.h"
#include "PassSupport.h"

using namespace mlir;

namespace sgrad {

/// Calls `visit` with each name that `op`, or an op within it, refers to.
static void visitReferences(Operation *op,
                            function_ref<void(StringAttr)> visit) {
  op->walk([&](Operation *nested) {
    nested->getAttrDictionary().walk(
        [&](SymbolRefAttr name) { visit(name.getRootReference()); });
  });
}

Excerpt::Excerpt(ModuleOp source)
    : source(source), module(ModuleOp::create(source.getLoc())) {
  source.push_back(module);
}

func::FuncOp Excerpt::add(Location loc, const Twine &name, TypeRange parameters,
                          function_ref<Values(Emitter &, ValueRange)> build) {
  Emitter b(loc, loc.getContext());
  std::string unique = name.str();
  while (source.lookupSymbol(unique) || module.lookupSymbol(unique))
    unique += "_";
  b.setInsertionPointToEnd(module.getBody());
  auto function =
      func::FuncOp::create(b, unique, b.getFunctionType(parameters, {}));
  function.setPrivate();
  b.setInsertionPointToStart(function.addEntryBlock());
  Values results = build(b, function.getArguments());
  func::ReturnOp::create(b, results);
  function.setType(b.getFunctionType(parameters, TypeRange(results)));

  b.setInsertionPoint(function);
  SmallVector<Operation *> pending{function};
  while (!pending.empty())
    visitReferences(pending.pop_back_val(), [&](StringAttr reference) {
      Operation *original = source.lookupSymbol(reference);
      if (!original || !copied.insert(reference).second)
        return;
      pending.push_back(b.clone(*original));
      SymbolTable::setSymbolVisibility(pending.back(),
                                       SymbolTable::Visibility::Private);
    });
  return function;
}

LogicalResult Excerpt::moveBack(ArrayRef<func::FuncOp> functions,
                                ArrayRef<func::FuncOp> stale) {
  SymbolTable inner(module), outer(source);
  auto getOriginal = [&](func::FuncOp copy) {
    return copied.contains(copy.getName())
               ? outer.lookup<func::FuncOp>(copy.getName())
               : func::FuncOp();
  };
  llvm::SetVector<Operation *> moved(llvm::from_range, functions);
  for (size_t i = 0; i < moved.size(); ++i)
    visitReferences(moved[i], [&](StringAttr reference) {
      auto copy = inner.lookup<func::FuncOp>(reference);
      func::FuncOp original = copy ? getOriginal(copy) : func::FuncOp();
      if (copy && (!original || llvm::is_contained(stale, original) ||
                   original.getFunctionType() != copy.getFunctionType()))
        moved.insert(copy);
    });

  // Each goes after the function that it follows here.
  SmallVector<std::pair<func::FuncOp, Operation *>> places;
  Operation *previous = module;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (func::FuncOp original = getOriginal(function))
      previous = original;
    if (!moved.contains(function))
      continue;
    if (function.isExternal() && outer.lookup(function.getName()))
      return emitError(function.getLoc())
             << "the external function '" << function.getName()
             << "' has a sparse type that cannot be passed to it here";
    places.emplace_back(function, std::exchange(previous, function));
  }
  for (func::FuncOp function : llvm::make_first_range(places))
    if (outer.lookup(function.getName()) &&
        failed(inner.renameToUnique(function, &outer)))
      return failure();
  for (auto [function, after] : places) {
    function.setPrivate();
    function->moveAfter(after);
  }
  return success();
}

} // namespace sgrad
