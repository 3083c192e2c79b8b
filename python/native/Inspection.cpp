//===- Inspection.cpp - The compiler's remarks for Python -----------------===//

#include "Inspection.h"
#include "Interpreter.h"

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Parser.h"

#include "mlir/IR/Remarks.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace mlir;
namespace nb = nanobind;

namespace sgrad::python {

namespace {
/// The site, whether something was fused there, and the message.
using Remark = std::tuple<std::string, bool, std::string>;

struct RemarkList : remark::detail::MLIRRemarkStreamerBase {
  explicit RemarkList(std::vector<Remark> &remarks) : remarks(remarks) {}

  void streamOptimizationRemark(const remark::detail::Remark &said) override {
    std::string message;
    for (const auto &argument : said.getArgs())
      message += argument.val;
    remarks.emplace_back(formatSite(said.getLocation()),
                         said.getRemarkType() == llvm::remarks::Type::Passed,
                         message);
  }

  std::vector<Remark> &remarks;
};
} // namespace

static std::vector<Remark> listRemarks(const std::string &source,
                                       const Derivative *derivative) {
  GilRelease release;
  std::vector<Remark> remarks;
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  remark::RemarkCategories categories;
  categories.passed = categories.missed = ".*";
  (void)remark::enableOptimizationRemarks(
      context, std::make_unique<RemarkList>(remarks),
      std::make_unique<remark::RemarkEmittingPolicyAll>(), categories);
  llvm::SourceMgr sources;
  OwningOpRef<ModuleOp> module =
      parseProgram(source, "<graph>", sources, &context);
  if (!module)
    runtime::fail("the program is not valid");
  CompileOptions options;
  if (derivative)
    options.derivatives = {*derivative};
  options.onlyDerivatives = derivative;
  orThrow(compileArtifact(*module, options));
  return remarks;
}

void bindInspection(nb::module_ &module) {
  module.def("list_remarks", listRemarks, nb::arg(), nb::arg().none());
}

} // namespace sgrad::python
