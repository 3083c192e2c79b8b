//===- DenseConv.cpp - Dense convolution and its gradients ----------------===//

#include "DenseConv.h"
#include "Options.h"
#include "SparseGrad/Runtime/Kernels/DenseConv.h"

namespace sgrad::runtime::cpu {

/// Fills the one of `x`, `weight` and `y` that `pass` computes, and returns it.
static Buffer convolve(CPUDevice &device, ConvPass pass, const Buffer &x,
                       const Buffer &weight, const Buffer &y,
                       const ConvOptions &options) {
  const Buffer &result = pass == ConvPass::Output          ? y
                         : pass == ConvPass::InputGradient ? x
                                                           : weight;
  if (!x.getNumElements() || !weight.getNumElements() || !y.getNumElements()) {
    std::fill_n(result.getData<char>(), result.getBytes(), 0);
    return result;
  }
  int rank = x.getRank();
  ConvProblem problem{pass,
                      options.depthwise,
                      x,
                      weight,
                      y,
                      x.getSize(0),
                      x.getSize(1),
                      y.getSize(1),
                      x.getNumElements(2, rank),
                      y.getNumElements(2, rank),
                      weight.getNumElements(2, rank),
                      {}};
  for (int dim = 2; dim < rank; ++dim)
    problem.axes[dim + 3 - rank] = {
        x.getSize(dim),           y.getSize(dim),
        weight.getSize(dim),      options.stride[dim - 2],
        options.padding[dim - 2], options.dilation[dim - 2]};
  (options.depthwise ? convolveDepthwise : convolveAllChannels)(device,
                                                                problem);
  repairConvolution(device, problem);
  return result;
}

static Buffer conv(CPUDevice &device, const ConvArgs &args) {
  return convolve(device, ConvPass::Output, args.x, args.weight,
                  device.allocate(args.x.getElement(), args.sizes),
                  ConvOptions(args));
}

static Buffer convInputGrad(CPUDevice &device, const ConvInputGradArgs &args) {
  return convolve(device, ConvPass::InputGradient,
                  device.allocate(args.weight.getElement(), args.sizes),
                  args.weight, args.cotangent, ConvOptions(args));
}

static Buffer convWeightGrad(CPUDevice &device,
                             const ConvWeightGradArgs &args) {
  return convolve(device, ConvPass::WeightGradient, args.x,
                  device.allocate(args.x.getElement(), args.sizes),
                  args.cotangent, ConvOptions(args));
}

static const RegisterKernels<conv, convInputGrad, convWeightGrad> registration;

} // namespace sgrad::runtime::cpu
