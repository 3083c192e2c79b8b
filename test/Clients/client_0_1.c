//===- client_0_1.c - A C program written against release 0.1 -------------===//
//
// Frozen: every later release must build and pass it as it is.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad-c/JIT.h"

#include <dlpack/dlpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "the expectation on line %d does not hold\n", line);
    exit(1);
  }
}

static void expectError(SgradError *error, const char *text, int line) {
  if (error)
    puts(sgradErrorGetMessage(error));
  expect(text ? error && strstr(sgradErrorGetMessage(error), text) : !error,
         line);
  sgradErrorDestroy(error);
}

#define EXPECT(condition) expect(condition, __LINE__)
#define SUCCEEDS(call) expectError(call, NULL, __LINE__)
#define FAILS(call, text) expectError(call, text, __LINE__)

static const char kSource[] =
    "#S = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: "
    "compressed)}>\n"
    "!a = tensor<?x?xf32, #S>\n"
    "!x = tensor<?xf32>\n"
    "func.func @f(%a: !a, %x: !x, %unused: f32) -> !x {\n"
    "  %y = sgrad.matmul %a, %x : (!a, !x) -> !x\n"
    "  return %y : !x\n"
    "}\n";

static int liveArrays = 0;

static void release(DLManagedTensor *array) {
  --liveArrays;
  free(array->dl_tensor.shape);
  free(array);
}

/// Of 32-bit elements, and of the shape [], [columns] or [2, columns].
static DLManagedTensor *wrap(void *data, uint8_t code, int rank,
                             int64_t columns) {
  DLManagedTensor *array = calloc(1, sizeof(DLManagedTensor));
  int64_t *shape = malloc(2 * sizeof(int64_t));
  shape[0] = rank == 2 ? 2 : columns;
  shape[1] = columns;
  DLTensor view = {data, {kDLCPU, 0}, rank, {code, 32, 1}, shape, NULL, 0};
  array->dl_tensor = view;
  array->deleter = release;
  ++liveArrays;
  return array;
}

typedef SgradError *(*Getter)(const SgradTensor *, DLManagedTensor **);

static int holds(Getter get, const SgradTensor *tensor, const void *expected,
                 size_t bytes) {
  DLManagedTensor *array;
  SUCCEEDS(get(tensor, &array));
  size_t size = array->dl_tensor.dtype.bits / 8;
  for (int dim = 0; dim < array->dl_tensor.ndim; ++dim)
    size *= array->dl_tensor.shape[dim];
  int same =
      size == bytes && memcmp(array->dl_tensor.data, expected, size) == 0;
  array->deleter(array);
  return same;
}

#define HOLDS(get, tensor, type, ...)                                          \
  EXPECT(holds(get, tensor, (type[]){__VA_ARGS__},                             \
               sizeof((type[]){__VA_ARGS__})))

static int32_t offsets[] = {0, 2, 3}, columns[] = {0, 1, 1};
static float numbers[] = {1, 2, 3};
static const int64_t kSquare[] = {2, 2};

static void checkTensors(SgradDevice *device) {
  int32_t unsorted[] = {1, 0, 1, 0, 1, 0};
  SgradTensor *coo, *csc, *other, *copy;
  SUCCEEDS(sgradTensorFromCoo(device, 2, kSquare, wrap(unsorted, kDLInt, 2, 3),
                              wrap(numbers, kDLFloat, 1, 3), &coo));
  HOLDS(sgradTensorGetIndices, coo, int64_t, 0, 1, 1, 0);
  HOLDS(sgradTensorGetValues, coo, float, 2, 4);
  SUCCEEDS(sgradTensorWithValues(coo, wrap(numbers, kDLFloat, 1, 2), &other));
  SUCCEEDS(sgradTensorTransfer(other, device, &copy));
  HOLDS(sgradTensorGetValues, copy, float, 1, 2);
  SUCCEEDS(sgradTensorFromCsc(device, 2, kSquare, wrap(offsets, kDLInt, 1, 3),
                              wrap(columns, kDLInt, 1, 3),
                              wrap(numbers, kDLFloat, 1, 3), &csc));
  HOLDS(sgradTensorGetIndices, csc, int64_t, 0, 1, 1, 0, 0, 1);
  EXPECT(sgradTensorIsSparse(csc) && sgradTensorGetRank(csc) == 2);
  EXPECT(sgradTensorGetSize(csc, 1) == 2 && sgradTensorGetSize(csc, 2) == -1);

  SgradTensor *none = coo;
  unsorted[2] = 977;
  FAILS(sgradTensorFromCoo(device, 2, kSquare, wrap(unsorted, kDLInt, 2, 3),
                           wrap(numbers, kDLFloat, 1, 3), &none),
        "977");
  EXPECT(none == NULL);
  int64_t stride = 2;
  DLManagedTensor *strided = wrap(numbers, kDLFloat, 1, 2);
  strided->dl_tensor.strides = &stride;
  FAILS(sgradTensorFromDense(device, strided, &none), "contiguous");
  FAILS(sgradTensorFromDense(NULL, wrap(numbers, kDLFloat, 1, 2), &none),
        "null");
  FAILS(sgradTensorWithValues(coo, wrap(numbers, kDLFloat, 1, 3), &none), "3");

  sgradTensorDestroy(coo);
  sgradTensorDestroy(csc);
  sgradTensorDestroy(other);
  sgradTensorDestroy(copy);
}

static void checkCalls(SgradDevice *device) {
  SgradEngine *engine;
  FAILS(sgradEngineCompile(kSource, 100, "cut", device, 0, NULL, &engine),
        "cut:");
  const int64_t wrt[] = {0};
  SgradDerivative derivatives[] = {{"f", SGRAD_DERIVATIVE_VJP, 1, wrt},
                                   {"f", SGRAD_DERIVATIVE_SPLIT, 1, wrt}};
  SUCCEEDS(sgradEngineCompile(kSource, strlen(kSource), "source", device, 2,
                              derivatives, &engine));
  const SgradFunction *vjp;
  FAILS(sgradEngineLookup(engine, "missing", &vjp), "missing");
  SUCCEEDS(sgradEngineLookup(engine, "f_backward", &vjp));
  SUCCEEDS(sgradEngineLookup(engine, "f_vjp", &vjp));
  EXPECT(sgradFunctionGetNumParameters(vjp) == 4);
  EXPECT(sgradFunctionGetNumResults(vjp) == 2);

  SgradTensor *a, *x, *tooLong, *scalar, *results[2];
  SUCCEEDS(sgradTensorFromCsr(device, 2, kSquare, wrap(offsets, kDLInt, 1, 3),
                              wrap(columns, kDLInt, 1, 3),
                              wrap(numbers, kDLFloat, 1, 3), &a));
  SUCCEEDS(sgradTensorFromDense(device, wrap(numbers, kDLFloat, 1, 2), &x));
  SUCCEEDS(
      sgradTensorFromDense(device, wrap(numbers, kDLFloat, 1, 3), &tooLong));
  SUCCEEDS(
      sgradTensorFromDense(device, wrap(numbers, kDLFloat, 0, 0), &scalar));
  SgradTensor *bad[] = {a, tooLong, scalar, x}, *good[] = {a, x, scalar, x};
  FAILS(sgradCall(vjp, device, 4, bad, 2, results), "source:5:");
  FAILS(sgradCall(vjp, device, 4, good, 1, results), "2 results");
  SUCCEEDS(sgradCall(vjp, device, 4, good, 2, results));
  SUCCEEDS(sgradDeviceSynchronize(device));
  sgradEngineDestroy(engine);
  HOLDS(sgradTensorGetValues, results[0], float, 5, 6);
  HOLDS(sgradTensorGetValues, results[1], float, 1, 2, 4);
  HOLDS(sgradTensorGetOffsets, results[1], int64_t, 0, 2, 3);

  SgradTensor *all[] = {a, x, tooLong, scalar, results[0], results[1], NULL};
  for (int i = 0; i < 7; ++i)
    sgradTensorDestroy(all[i]);
}

int main(void) {
  SgradDevice *device;
  // There may or may not be a GPU.
  sgradErrorDestroy(sgradDeviceOpenCuda(NULL, 0, &device));
  sgradDeviceDestroy(device);
  SUCCEEDS(sgradDeviceOpenCpu(2, 1 << 24, &device));
  checkTensors(device);
  checkCalls(device);
  sgradDeviceDestroy(device);
  EXPECT(liveArrays == 0);
  return 0;
}
