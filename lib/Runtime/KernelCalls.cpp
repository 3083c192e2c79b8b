//===- KernelCalls.cpp - The calls of sgrad_rt's kernel ops ---------------===//

#include "ABI.h"
#include "SparseGrad/Runtime/Philox.h"

using namespace sgrad::runtime;

static AttentionOptions getAttentionOptions(const Frame &f, int64_t additive,
                                            double negativeSlope,
                                            double scale) {
  return {additive != 0, scale, negativeSlope, f.getScalar<double>(5),
          f.getScalar(4)};
}

static ConvOptions getConvOptions(int64_t depthwise, List dilation,
                                  List padding, List stride) {
  return {toShape(stride), toShape(padding), toShape(dilation), depthwise != 0};
}

extern "C" {

void sgrad_rt_spmm(SGRAD_CALL, double alpha, double beta, double negativeSlope,
                   int64_t relu, int64_t transposed) {
  KernelFrame f(SGRAD_FRAME);
  SpmmOptions options{transposed != 0, alpha, beta, Activation::None,
                      negativeSlope};
  if (relu)
    options.activation =
        negativeSlope == 0 ? Activation::Relu : Activation::LeakyRelu;
  f.yield(f.device.spmm(f.getPattern(0), f.getBuffer(1), f.getBuffer(2),
                        f.getBuffer(3), options));
}

void sgrad_rt_spmm_backward(SGRAD_CALL, double alpha) {
  KernelFrame f(SGRAD_FRAME);
  SpmmGradients gradients = f.device.spmmBackward(
      f.getPattern(0), f.getBuffer(1), f.getBuffer(2), f.getBuffer(3), alpha);
  f.yield(gradients.values);
  f.yield(gradients.x);
}

void sgrad_rt_sddmm(SGRAD_CALL, double alpha) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(
      f.device.sddmm(f.getPattern(0), f.getBuffer(1), f.getBuffer(2), alpha));
}

void sgrad_rt_spmm_arg_best(SGRAD_CALL, int64_t largest) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.spmmArgBest(f.getPattern(0), f.getBuffer(2), f.getBuffer(1),
                               largest));
}

void sgrad_rt_spgemm(SGRAD_CALL, int64_t /*rank*/) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.spgemm(f.getPattern(0), f.getBuffer(1), f.getPattern(2),
                          f.getBuffer(3), f.getPattern(4)));
}

void sgrad_rt_gemm(SGRAD_CALL, int64_t transposeLhs, int64_t transposeRhs) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.gemm(f.getBuffer(0), f.getBuffer(1), transposeLhs,
                        transposeRhs));
}

void sgrad_rt_attention(SGRAD_CALL, int64_t additive, double negativeSlope,
                        double scale) {
  KernelFrame f(SGRAD_FRAME);
  Attended attended = f.device.attention(
      f.getPattern(0), f.getBuffer(1), f.getBuffer(2), f.getBuffer(3),
      getAttentionOptions(f, additive, negativeSlope, scale));
  f.yield(attended.result);
  f.yield(attended.logSumExp);
}

void sgrad_rt_attention_backward(SGRAD_CALL, int64_t additive,
                                 double negativeSlope, double scale) {
  KernelFrame f(SGRAD_FRAME);
  AttentionGradients gradients = f.device.attentionBackward(
      f.getPattern(0), f.getBuffer(1), f.getBuffer(2), f.getBuffer(3),
      {f.getBuffer(6), f.getBuffer(7)}, f.getBuffer(8),
      getAttentionOptions(f, additive, negativeSlope, scale));
  f.yield(gradients.query);
  f.yield(gradients.key);
  f.yield(gradients.value);
}

void sgrad_rt_sparse_conv(SGRAD_CALL, int64_t adjoint, int64_t groups,
                          int64_t reversed) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.sparseConv(f.getHandle<Rulebook>(0), f.getBuffer(1),
                              f.getBuffer(2), groups, reversed, adjoint));
}

void sgrad_rt_sparse_conv_kernel_grad(SGRAD_CALL, int64_t groups,
                                      int64_t reversed) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.sparseConvKernelGrad(f.getHandle<Rulebook>(0),
                                        f.getBuffer(1), f.getBuffer(2), groups,
                                        reversed));
}

void sgrad_rt_conv(SGRAD_CALL, int64_t depthwise, List dilation, List padding,
                   List stride) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.conv(f.getBuffer(0), f.getBuffer(1),
                        getConvOptions(depthwise, dilation, padding, stride)));
}

void sgrad_rt_conv_input_grad(SGRAD_CALL, int64_t depthwise, List dilation,
                              List padding, List stride) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.convInputGrad(
      f.getBuffer(0), f.getBuffer(1), f.getSizes(2),
      getConvOptions(depthwise, dilation, padding, stride)));
}

void sgrad_rt_conv_weight_grad(SGRAD_CALL, int64_t depthwise, List dilation,
                               List padding, List stride) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.convWeightGrad(
      f.getBuffer(0), f.getBuffer(1), f.getSizes(2),
      getConvOptions(depthwise, dilation, padding, stride)));
}

void sgrad_rt_scatter(SGRAD_CALL, int64_t axis, int64_t maximum) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.scatter(f.getBuffer(0), f.getBuffer(1), int(axis),
                           f.getScalar(2),
                           maximum ? Combiner::Max : Combiner::Sum));
}

void sgrad_rt_put(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.scatter(f.getBuffer(0), f.getBuffer(1), /*axis=*/0,
                           f.getScalar(2), Combiner::Last));
}

void sgrad_rt_uniform(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(
      f.device.uniform(f.getScalar(0), f.getResultElement(), f.getSizes(1)));
}

void sgrad_rt_keep_mask(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(
      f.device.keepMask(f.getScalar(0), f.getScalar<double>(1), f.getSizes(2)));
}

void sgrad_rt_fold_seed(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  f.yield(philox::foldSeed(f.getScalar(0), f.getScalar(1)));
}

void sgrad_rt_launch(Context *context, decltype(SgradKernel::run) run,
                     const char *ptx, const char *name, int64_t tasks,
                     int64_t work, const int64_t *slots, int64_t numSlots) {
  CostScope cost(*context);
  if (tasks > 0)
    context->device.launch({run, ptx, name}, tasks, work, slots, numSlots);
}

} // extern "C"
