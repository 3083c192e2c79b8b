//===- DenseConv.cpp - Dense convolution and its gradients ----------------===//

#include "CPU/DenseConv.h"

namespace sgrad::runtime::cpu {

void sumPartials(CPUDevice &device, const Buffer &partials,
                 const Buffer &result) {
  int64_t size = result.getNumElements();
  int64_t count = partials.getNumElements() / size;
  dispatchFloat(result.getElement(), [&](auto zero) {
    using T = decltype(zero);
    device.forEach(size, count, [&](int64_t i) {
      double sum = 0;
      for (int64_t part = 0; part < count; ++part)
        sum += partials.getData<T>()[part * size + i];
      result.getData<T>()[i] = T(sum);
    });
  });
}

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
  return result;
}

Buffer CPUDevice::conv(const Buffer &x, const Buffer &weight,
                       const ConvOptions &options) {
  Shape shape{x.getSize(0), weight.getSize(0)};
  for (int dim = 2; dim < x.getRank(); ++dim) {
    int64_t slack =
        x.getSize(dim) + checkedProduct(2, options.padding[dim - 2]) - 1 -
        checkedProduct(options.dilation[dim - 2], weight.getSize(dim) - 1);
    shape.push_back(slack < 0 ? 0 : slack / options.stride[dim - 2] + 1);
  }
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
