//===- Polynomial.cpp - Sparse polynomials of each row --------------------===//

#include "SparseGrad/Dialect/Polynomial.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

static constexpr int64_t kRunFields = 4;

static ColumnRun getRun(ArrayRef<int64_t> runs, int64_t number) {
  ArrayRef<int64_t> fields = runs.slice(number * kRunFields, kRunFields);
  return {fields[0], fields[1], fields[2], fields[3]};
}

template <typename T>
static SmallVector<T> readList(Operation *op, StringRef name) {
  Attribute list = op->getAttr(name);
  if (auto elements = dyn_cast<DenseElementsAttr>(list))
    return llvm::to_vector(elements.getValues<T>());
  return llvm::to_vector(
      cast<mlir::detail::DenseArrayAttrImpl<T>>(list).asArrayRef());
}

Polynomial::Polynomial(Operation *op) {
  SmallVector<int64_t> runs = readList<int64_t>(op, "runs");
  SmallVector<int64_t> terms = readList<int64_t>(op, "terms");
  int64_t degree = op->getAttrOfType<IntegerAttr>("degree").getInt();
  ArrayRef<int64_t> rest = terms;
  for (double coefficient : readList<double>(op, "coefficients")) {
    Factors factors;
    for (int64_t run : rest.slice(1, degree))
      if (run >= 0)
        factors.push_back(getRun(runs, run));
    add(getRun(runs, rest.front()), std::move(factors), coefficient);
    rest = rest.drop_front(degree + 1);
  }
}

void Polynomial::add(ColumnRun result, Factors factors, double coefficient) {
  llvm::sort(factors);
  sums[result][std::move(factors)] += coefficient;
}

Polynomial::Table Polynomial::tabulate() const {
  Table table;
  for (const Sum &sum : llvm::make_second_range(sums))
    for (const Factors &factors : llvm::make_first_range(sum))
      table.degree = std::max<int64_t>(table.degree, factors.size());
  std::map<ColumnRun, int64_t> numbers;
  auto list = [&](const ColumnRun &run) {
    auto [entry, isNew] = numbers.try_emplace(run, numbers.size());
    if (isNew)
      table.runs.append({run.matrix, run.first, run.step, run.count});
    table.terms.push_back(entry->second);
  };
  for (const auto &[result, sum] : sums)
    for (const auto &[factors, coefficient] : sum) {
      list(result);
      llvm::for_each(factors, list);
      table.terms.append(table.degree - factors.size(), -1);
      table.coefficients.push_back(coefficient);
    }
  return table;
}

int64_t Polynomial::countMultiplications() const {
  int64_t total = 0;
  for (const auto &[result, sum] : sums)
    for (const Factors &factors : llvm::make_first_range(sum))
      total += result.count * int64_t(factors.size());
  return total;
}

//===----------------------------------------------------------------------===//
// The op
//===----------------------------------------------------------------------===//

/// Keeps the arithmetic on columns far from overflow.
static constexpr int64_t kMaxColumns = 1 << 24;

static bool checkRuns(ShapeRule &rule, PolynomialOp op) {
  ArrayRef<int64_t> widths = op.getWidths(), runs = op.getRuns();
  for (int64_t width : widths)
    if (!rule.require(width >= 0 && width <= kMaxColumns,
                      "a width must be in [0, {}], but is {}",
                      {kMaxColumns, width}))
      return false;
  if (!rule.require(runs.size() % kRunFields == 0,
                    "'runs' must have 4 numbers for each run"))
    return false;
  for (int64_t number : llvm::seq<int64_t>(runs.size() / kRunFields)) {
    auto [matrix, first, step, count] = getRun(runs, number);
    bool isInside =
        uint64_t(matrix) < widths.size() && uint64_t(first) < kMaxColumns &&
        uint64_t(step) < kMaxColumns && count > 0 && count <= kMaxColumns &&
        first + (count - 1) * step < widths[matrix];
    if (!rule.require(isInside, "run {} is empty, or is not within a matrix",
                      {number}))
      return false;
  }
  return true;
}

static bool checkTerms(ShapeRule &rule, PolynomialOp op) {
  ArrayRef<int64_t> terms = op.getTerms(), runs = op.getRuns();
  int64_t degree = op.getDegree(), numTerms = op.getCoefficients().size();
  if (!rule.require(uint64_t(degree) < kMaxColumns &&
                        int64_t(terms.size()) == numTerms * (degree + 1),
                    "'terms' must have 'degree' + 1 numbers for each of the {} "
                    "coefficients",
                    {numTerms}))
    return false;
  for (int64_t number : llvm::seq(numTerms)) {
    ArrayRef<int64_t> term = terms.slice(number * (degree + 1), degree + 1);
    auto isRunOf = [&](int64_t run, bool ofResult) {
      return uint64_t(run) < runs.size() / kRunFields &&
             (getRun(runs, run).matrix >= op->getNumOperands()) == ofResult &&
             getRun(runs, run).count == getRun(runs, term.front()).count;
    };
    bool isValid = isRunOf(term.front(), /*ofResult=*/true) &&
                   llvm::all_of(term.drop_front(), [&](int64_t run) {
                     return run == -1 || isRunOf(run, /*ofResult=*/false);
                   });
    if (!rule.require(isValid,
                      "term {} must name a run of a result, and then runs of "
                      "operands that have the same count",
                      {number}))
      return false;
  }
  return true;
}

void PolynomialOp::checkShapes(ShapeRule &rule) {
  ArrayRef<int64_t> widths = getWidths();
  size_t numOperands = getMatrices().size();
  // There are no results yet while their types are inferred.
  bool hasWidths = getNumResults()
                       ? widths.size() == numOperands + getNumResults()
                       : widths.size() > numOperands;
  if (!rule.require(numOperands > 0 && hasWidths,
                    "needs an operand, a result, and a width for each") ||
      !checkRuns(rule, *this) || !checkTerms(rule, *this))
    return;
  Expr rows;
  for (auto [k, matrix] : llvm::enumerate(getMatrices())) {
    if (!rule.require(getRank(matrix) == 2,
                      "operand {} must have rank 2, but has rank {}",
                      {k, getRank(matrix)}))
      return;
    Sizes sizes = rule.getSizes(matrix);
    if (k > 0)
      rule.require(sizes[0] == rows,
                   "operand {} has {} rows, but an earlier one has {}",
                   {k, sizes[0], rows});
    rule.require(sizes[1] == widths[k],
                 "operand {} has {} columns, but 'widths' says {}",
                 {k, sizes[1], widths[k]});
    rows = refine(rows, sizes[0]);
  }
  for (int64_t width : widths.drop_front(numOperands))
    rule.yield({rows, width});
}

Values PolynomialOp::decompose(Decomposer &b) {
  Polynomial polynomial(*this);
  Polynomial::Table table = polynomial.tabulate();
  Expr rows = b.getResultSizes().front();
  Type element = getElementType(getOperand(0));
  auto types = llvm::map_to_vector(getWidths(), [&](int64_t width) -> Type {
    return getTensorType({rows, width}, element);
  });
  Values operands;
  for (auto [matrix, type] : llvm::zip(getMatrices(), types))
    operands.push_back(b.cast(matrix, type));
  int64_t numTerms = table.coefficients.size();
  return rt::PolynomialOp::create(
             b, TypeRange(types).drop_front(operands.size()), operands,
             getWidths(), b.getI64TensorAttr(table.runs),
             b.getI64TensorAttr(table.terms),
             DenseElementsAttr::get(
                 RankedTensorType::get(numTerms, b.getF64Type()),
                 ArrayRef(table.coefficients)),
             numTerms, table.degree)
      .getResults();
}

/// Each factor of a term trades places with the term's result.
LogicalResult PolynomialOp::buildVjp(ReverseSweep &sweep) {
  // By its number in this op, the new number of each matrix.
  llvm::MapVector<int64_t, int64_t> operands, results;
  auto forEachTerm = [&, polynomial = Polynomial(*this)](auto visit) {
    for (const auto &[result, sum] : polynomial.sums) {
      if (!sweep.lookup(getResult(result.matrix - getNumOperands())))
        continue;
      for (const auto &[factors, coefficient] : sum)
        for (auto [k, factor] : llvm::enumerate(factors)) {
          if (!sweep.isActive(getOperand(factor.matrix)))
            continue;
          Polynomial::Factors others = factors;
          others[k] = result;
          visit(factor, others, coefficient);
        }
    }
  };
  forEachTerm([&](ColumnRun result, Polynomial::Factors &factors, double) {
    results.try_emplace(result.matrix, results.size());
    for (const ColumnRun &factor : factors)
      operands.try_emplace(factor.matrix, operands.size());
  });
  if (results.empty())
    return success();
  Polynomial gradient;
  forEachTerm(
      [&](ColumnRun result, Polynomial::Factors &factors, double coefficient) {
        result.matrix = int64_t(operands.size()) + results[result.matrix];
        for (ColumnRun &factor : factors)
          factor.matrix = operands[factor.matrix];
        gradient.add(result, factors, coefficient);
      });

  Values inputs;
  SmallVector<Type> types;
  SmallVector<int64_t> widths;
  for (int64_t matrix : llvm::make_first_range(operands)) {
    int64_t result = matrix - getNumOperands();
    inputs.push_back(result < 0 ? getOperand(matrix)
                                : sweep.lookup(getResult(result)));
    widths.push_back(getWidths()[matrix]);
  }
  for (int64_t matrix : llvm::make_first_range(results)) {
    types.push_back(getOperand(matrix).getType());
    widths.push_back(getWidths()[matrix]);
  }
  Polynomial::Table table = gradient.tabulate();
  auto op = PolynomialOp::create(sweep.getEmitter(), types, inputs, widths,
                                 table.runs, table.terms, table.coefficients,
                                 table.degree);
  for (auto [matrix, result] : results)
    sweep.accumulate(getOperand(matrix), op.getResult(result));
  return success();
}

} // namespace sgrad
