//===- Polynomials.cpp - Unpacks the operands of `sgrad_rt.polynomial` ----===//

#include "Generated/HostCalls.h"
#include "Polynomial.h"

namespace sgrad::runtime {

std::vector<Buffer> host::polynomial(Context &context,
                                     const PolynomialArgs &args) {
  EvaluatePolynomialArgs job{
      {},
      size_t(args.matrices.size()),
      static_cast<const EvaluatePolynomialArgs::Run *>(args.runs),
      static_cast<const int64_t *>(args.terms),
      static_cast<const double *>(args.coefficients),
      args.numTerms,
      args.degree};
  const SgradBuffer &first = args.matrices[0];
  for (size_t k = 0; k < args.widths.size(); ++k)
    job.matrices.push_back(
        k < job.numOperands
            ? Buffer(&args.matrices[int64_t(k)])
            : context.device.allocate(first.element,
                                      {first.shape[0], args.widths[k]}));
  runKernel(context.device, job);
  return {job.matrices.begin() + args.matrices.size(), job.matrices.end()};
}

} // namespace sgrad::runtime
