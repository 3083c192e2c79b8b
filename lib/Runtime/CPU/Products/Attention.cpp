//===- Attention.cpp - Scores, softmax and aggregation in one pass --------===//

#include "Attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/Attention.cpp"
#include <hwy/foreach_target.h>

#include "Attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
static void runPass(AttentionWalk<T> &&walk, AttentionPass pass) {
  if (pass == AttentionPass::Forward)
    walk.runForward();
  else if (pass == AttentionPass::QueryGradient)
    walk.runQueryGradient();
  else if (pass == AttentionPass::Statistics)
    walk.runStatistics();
  else
    walk.runKeyValueGradients();
}

static void attendRows(const AttentionProblem &problem, AttentionPass pass,
                       const CompressedRows &matrix, int64_t begin,
                       int64_t end) {
  dispatchFloat(problem.value.getElement(), [&](auto zero) {
    runPass(AttentionWalk<decltype(zero)>(problem, matrix, begin, end), pass);
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(attendRows);

static void run(const AttentionProblem &problem, AttentionPass pass,
                const Pattern &pattern) {
  if (problem.heads == 0)
    return;
  const CompressedRows &matrix = getCompressedRows(
      *problem.device, pattern, pass == AttentionPass::KeyValueGradients);
  auto *kernel = HWY_DYNAMIC_DISPATCH(attendRows);
  double cost = problem.heads * (problem.keyWidth + problem.valueWidth + 8.0);
  parallelForRows(*problem.device, matrix, cost,
                  [&](int64_t begin, int64_t end) {
                    kernel(problem, pass, matrix, begin, end);
                  });
}

static AttentionResults attention(CPUDevice &device,
                                  const AttentionArgs &args) {
  const Buffer &value = args.value;
  AttentionProblem problem(device, args);
  Shape shape = getProductShape(args.pattern, value);
  problem.forward.result = device.allocate(value.getElement(), shape);
  shape.pop_back();
  problem.forward.logSumExp = device.allocate(value.getElement(), shape);
  run(problem, AttentionPass::Forward, args.pattern);
  return problem.forward;
}

/// An additive query's gradient is the sum of its row's `scoreGradients`.
template <typename T>
static void sumRows(const AttentionProblem &problem, const Pattern &pattern) {
  const CompressedRows &matrix = getCompressedRows(*problem.device, pattern);
  const int64_t heads = problem.heads;
  const T *terms = problem.scoreGradients.getData<T>();
  T *sums = problem.gradients.queryGradient.getData<T>();
  parallelForRows(*problem.device, matrix, heads,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t row = begin; row < end; ++row)
                      for (int64_t h = 0; h < heads; ++h) {
                        double sum = 0;
                        for (int64_t i = matrix.offsets[row];
                             i < matrix.offsets[row + 1]; ++i)
                          sum += terms[i * heads + h];
                        sums[row * heads + h] = T(sum);
                      }
                  });
}

static AttentionBackwardResults
attentionBackward(CPUDevice &device, const AttentionBackwardArgs &args) {
  AttentionProblem problem(device, args);
  SgradElement element = args.value.getElement();
  problem.forward = {args.result, args.logSumExp};
  problem.cotangent = args.cotangent;
  problem.gradients = {device.allocate(element, args.query.getShape()),
                       device.allocate(element, args.key.getShape()),
                       device.allocate(element, args.value.getShape())};
  problem.statistics = device.allocate(getAccumulatorElement(element),
                                       {args.logSumExp.getNumElements(), 3});
  // Storing the scores' gradients saves gathering the values again. That is
  // done only if they take no more memory than the values do.
  int64_t scores = args.pattern.getNumEntries() * problem.heads;
  if (args.additive && scores <= args.value.getNumElements())
    problem.scoreGradients = device.allocate(element, {scores});
  run(problem,
      problem.scoreGradients ? AttentionPass::Statistics
                             : AttentionPass::QueryGradient,
      args.pattern);
  run(problem, AttentionPass::KeyValueGradients, args.pattern);
  if (problem.scoreGradients)
    dispatchFloat(element, [&](auto zero) {
      sumRows<decltype(zero)>(problem, args.pattern);
    });
  return problem.gradients;
}

static const RegisterKernels<attention, attentionBackward> registration;

} // namespace sgrad::runtime::cpu
#endif
