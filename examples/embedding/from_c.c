// Compiles layer.mlir through the C interface, and runs it.
// Usage: from-c < layer.mlir

#include "SparseGrad-c/JIT.h"
#include "run_layer.h"

int main(void) {
  static char source[1 << 16];
  size_t length = fread(source, 1, sizeof(source), stdin);

  SgradDevice *device;
  SgradEngine *engine;
  const SgradFunction *layer;
  check(sgradDeviceOpenCpu(/*threads=*/0, /*memoryLimit=*/0, &device));
  check(
      sgradEngineCompile(source, length, "<stdin>", device, 0, NULL, &engine));
  check(sgradEngineLookup(engine, "layer", &layer));
  runLayer(layer, device);
  sgradEngineDestroy(engine);
  sgradDeviceDestroy(device);
  return 0;
}
