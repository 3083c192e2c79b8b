// Calls @layer of layer.mlir on a small graph, for the two C examples.

#ifndef SPARSEGRAD_EXAMPLES_RUN_LAYER_H
#define SPARSEGRAD_EXAMPLES_RUN_LAYER_H

#include "SparseGrad-c/Runtime.h"

#include <dlpack/dlpack.h>
#include <stdio.h>
#include <stdlib.h>

static void check(SgradError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", sgradErrorGetMessage(error));
  sgradErrorDestroy(error);
  exit(1);
}

/// A 32-bit array without a deleter, which SparseGrad only borrows.
static DLManagedTensor borrow(void *data, DLDataTypeCode code, int rank,
                              int64_t *shape) {
  DLManagedTensor array = {
      {data, {kDLCPU, 0}, rank, {code, 32, 1}, shape, NULL, 0}, NULL, NULL};
  return array;
}

static void runLayer(const SgradFunction *layer, SgradDevice *device) {
  // A = [[1, 2], [0, 3]].
  int32_t offsets[] = {0, 2, 3}, columns[] = {0, 1, 1};
  float values[] = {1, 2, 3}, x[] = {1, 0, 0, 1}, w[] = {5, -1};
  int64_t three[] = {3}, square[] = {2, 2}, column[] = {2, 1};
  DLManagedTensor arrays[] = {
      borrow(offsets, kDLInt, 1, three), borrow(columns, kDLInt, 1, three),
      borrow(values, kDLFloat, 1, three), borrow(x, kDLFloat, 2, square),
      borrow(w, kDLFloat, 2, column)};

  SgradTensor *arguments[3], *result;
  check(sgradTensorFromCsr(device, 2, square, &arrays[0], &arrays[1],
                           &arrays[2], &arguments[0]));
  check(sgradTensorFromDense(device, &arrays[3], &arguments[1]));
  check(sgradTensorFromDense(device, &arrays[4], &arguments[2]));
  check(sgradCall(layer, device, 3, arguments, 1, &result));

  DLManagedTensor *y;
  check(sgradTensorGetValues(result, &y));
  const float *data = y->dl_tensor.data;
  printf("Y = %g %g\n", data[0], data[1]);

  y->deleter(y);
  sgradTensorDestroy(result);
  for (int i = 0; i < 3; ++i)
    sgradTensorDestroy(arguments[i]);
}

#endif // SPARSEGRAD_EXAMPLES_RUN_LAYER_H
