// Compiles layer.mlir with its gradient in split form, and runs both halves.
// Usage: from-cpp layer.mlir

#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include "llvm/Support/MemoryBuffer.h"

#include <iostream>

using namespace sgrad::runtime;

int main(int argc, char **argv) {
  llvm::ExitOnError check("from-cpp: ");
  const char *path = argc > 1 ? argv[1] : "layer.mlir";
  auto file = check(llvm::errorOrToExpected(llvm::MemoryBuffer::getFile(path)));

  sgrad::CompileOptions options;
  options.derivatives = {{"layer", /*wrt=*/{0, 2}, /*split=*/true}};
  auto engine = check(sgrad::Engine::compile(file->getBuffer(), path, options));
  const SgradFunction &forward = check(engine->lookup("layer_forward"));
  const SgradFunction &backward = check(engine->lookup("layer_backward"));

  // A = [[1, 2], [0, 3]]. Its values, X and W stay where they are.
  const int32_t offsets[] = {0, 2, 3}, columns[] = {0, 1, 1};
  const float values[] = {1, 2, 3}, x[] = {1, 0, 0, 1}, w[] = {5, -1};
  Ref<Device> device = check(sgrad::attempt([] { return Device::open(); }));
  Tensor a = check(sgrad::attempt([&] {
    return makeCsr(*device, {2, 2}, borrow(offsets, {3}), borrow(columns, {3}),
                   borrow(values, {3}));
  }));
  std::vector<Tensor> outputs =
      check(sgrad::invoke(forward, *device,
                          {a, makeDense(*device, borrow(x, {2, 2})),
                           makeDense(*device, borrow(w, {2, 1}))}));

  // The backward function takes what follows the result, then the cotangent.
  const float ones[] = {1, 1};
  std::vector<Tensor> saved(outputs.begin() + 1, outputs.end());
  saved.push_back(makeDense(*device, borrow(ones, {2, 1})));
  std::vector<Tensor> gradients =
      check(sgrad::invoke(backward, *device, saved));

  for (const auto &[name, tensor] :
       {std::pair("Y", outputs[0]), std::pair("dA", gradients[0]),
        std::pair("dW", gradients[1])}) {
    std::cout << name << " =";
    for (int64_t i = 0; i < tensor.values.getNumElements(); ++i)
      std::cout << " " << tensor.values.getData<float>()[i];
    std::cout << "\n";
  }
}
