//===- DenseConv.cpp - Dense convolution and its gradients ----------------===//

#include "CPU/DenseConv.h"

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
  (options.depthwise ? convolveDepthwise : convolveByGemm)(device, problem);
  repairConvolution(device, problem);
  return result;
}

Buffer CPUDevice::conv(const Buffer &x, const Buffer &weight,
                       const ConvOptions &options) {
  Shape shape = getConvShape(x, weight, options);
  return convolve(*this, ConvPass::Output, x, weight,
                  allocate(x.getElement(), shape), options);
}

Buffer CPUDevice::convInputGrad(const Buffer &cotangent, const Buffer &weight,
                                const Shape &shape,
                                const ConvOptions &options) {
  return convolve(*this, ConvPass::InputGradient,
                  allocate(weight.getElement(), shape), weight, cotangent,
                  options);
}

Buffer CPUDevice::convWeightGrad(const Buffer &x, const Buffer &cotangent,
                                 const Shape &shape,
                                 const ConvOptions &options) {
  return convolve(*this, ConvPass::WeightGradient, x,
                  allocate(x.getElement(), shape), cotangent, options);
}

} // namespace sgrad::runtime::cpu
