//===- Kernel.h - Registering and calling kernels ---------------*- C++ -*-===//
//
// A kernel is a function from a device and a struct of arguments to its
// results. The structs are generated from the sgrad_rt records, into one header
// for each family under Kernels/. A device's source file defines a kernel and
// registers it:
//
//     static Buffer gemm(CPUDevice &device, const GemmArgs &args) { ... }
//     static const RegisterKernels<gemm> registration;
//
// `kernels::gemm(device, {lhs, rhs})` then calls it, whatever the device.
//
// The verifier has checked ranks and element types, and generated code the
// sizes. A kernel checks what only it can see, such as an index's range.
// Operands are read-only, and results are newly allocated unless the record
// says otherwise.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_KERNEL_H
#define SPARSEGRAD_RUNTIME_KERNEL_H

#include "SparseGrad/Runtime/Device.h"

#include <string_view>

namespace sgrad::runtime {

namespace detail {
/// Stands for `Kernel<Args>`, whose `Args` follows from the kernel's name.
using AnyKernel = void (*)();
template <typename Args>
using Kernel = typename Args::Result (*)(Device &, const Args &);

void addKernel(DeviceKind kind, std::string_view name, AnyKernel kernel);
AnyKernel findKernel(DeviceKind kind, std::string_view name);
} // namespace detail

/// Fails if this kind of device has no kernel that takes `Args`.
template <typename Args>
typename Args::Result runKernel(Device &device, const Args &args) {
  return reinterpret_cast<detail::Kernel<Args>>(
      detail::findKernel(device.getOptions().kind, Args::kName))(device, args);
}

/// A static object of this type registers `functions` when its library is
/// loaded. Their parameter types say which device and op each is for.
template <auto... functions>
class RegisterKernels {
public:
  RegisterKernels() { (add<functions>(functions), ...); }

private:
  template <auto function, typename Target, typename Args>
  static void add(typename Args::Result (*)(Target &, const Args &)) {
    detail::Kernel<Args> kernel = [](Device &device, const Args &args) {
      return function(static_cast<Target &>(device), args);
    };
    detail::addKernel(Target::kKind, Args::kName,
                      reinterpret_cast<detail::AnyKernel>(kernel));
  }
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_KERNEL_H
