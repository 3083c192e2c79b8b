//===- Attention.cpp - Scores, softmax and aggregation in one walk --------===//

#include "CPU/Attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Attention.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
static void runPass(AttentionWalk<T> &&walk, AttentionPass pass) {
  if (pass == AttentionPass::Forward)
    walk.runForward();
  else if (pass == AttentionPass::QueryGradient)
    walk.runQueryGradient();
  else
    walk.runKeyValueGradients();
}

static void attendRows(const AttentionProblem &problem, AttentionPass pass,
                       const CompressedRows &matrix, int64_t begin,
                       int64_t end) {
  if (problem.value.getElement() == SGRAD_F32)
    runPass(AttentionWalk<float>(problem, matrix, begin, end), pass);
  else
    runPass(AttentionWalk<double>(problem, matrix, begin, end), pass);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(attendRows);

static AttentionProblem describe(CPUDevice &device, const Pattern &pattern,
                                 const Buffer &query, const Buffer &key,
                                 const Buffer &value,
                                 const AttentionOptions &options) {
  AttentionProblem problem;
  problem.device = &device;
  problem.options = options;
  problem.heads =
      value.getNumElements(pattern.getRank() - 1, value.getRank() - 1);
  problem.keyWidth = options.additive ? 1 : key.getSize(-1);
  problem.valueWidth = value.getSize(-1);
  problem.query = query;
  problem.key = key;
  problem.value = value;
  return problem;
}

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

Attended CPUDevice::attention(const Pattern &pattern, const Buffer &query,
                              const Buffer &key, const Buffer &value,
                              const AttentionOptions &options) {
  AttentionProblem problem =
      describe(*this, pattern, query, key, value, options);
  Shape shape = getProductShape(pattern, value);
  problem.forward.result = allocate(value.getElement(), shape);
  shape.pop_back();
  problem.forward.logSumExp = allocate(value.getElement(), shape);
  run(problem, AttentionPass::Forward, pattern);
  return problem.forward;
}

AttentionGradients
CPUDevice::attentionBackward(const Pattern &pattern, const Buffer &query,
                             const Buffer &key, const Buffer &value,
                             const Attended &forward, const Buffer &cotangent,
                             const AttentionOptions &options) {
  AttentionProblem problem =
      describe(*this, pattern, query, key, value, options);
  SgradElement element = value.getElement();
  problem.forward = forward;
  problem.cotangent = cotangent;
  problem.gradients = {allocate(element, query.getShape()),
                       allocate(element, key.getShape()),
                       allocate(element, value.getShape())};
  problem.statistics =
      allocate(element, {forward.logSumExp.getNumElements(), 3});
  run(problem, AttentionPass::QueryGradient, pattern);
  run(problem, AttentionPass::KeyValueGradients, pattern);
  return problem.gradients;
}

} // namespace sgrad::runtime::cpu
#endif
