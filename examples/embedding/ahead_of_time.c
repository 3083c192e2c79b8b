// Runs layer.mlir as `sgrad-compile layer.mlir -o model.o` has compiled it.

#include "model.h"
#include "run_layer.h"

int main(void) {
  SgradDevice *device;
  check(sgradDeviceOpenCpu(/*threads=*/0, /*memoryLimit=*/0, &device));
  runLayer(&model_layer, device);
  sgradDeviceDestroy(device);
  return 0;
}
