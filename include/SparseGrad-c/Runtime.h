//===- Runtime.h - Calling compiled functions from C --------------*- C -*-===//
//
// This interface is stable, and needs SparseGrad::Runtime but no LLVM.
//
// A function that can fail returns null or an error, which the caller destroys;
// after a failure its outputs are null. Each destroy function accepts null.
// Handles are immutable unless donated, and may be used from several threads at
// once.
//
// Arrays are DLPack tensors, contiguous and row-major. A function that takes a
// DLManagedTensor owns it from then on, even if it fails, and calls its deleter
// once no tensor refers to the data. With a null deleter the data is borrowed:
// it must outlive the tensor, and any result that shares it.
//
// On a GPU, kernels that read the data may still be queued then. So a deleter
// must free in the order of the device's stream, or wait as cudaFree does. In
// turn, finish reading a result in another stream before you let go of it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_C_RUNTIME_H
#define SPARSEGRAD_C_RUNTIME_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef struct SgradDevice SgradDevice;
typedef struct SgradError SgradError;
typedef struct SgradFunction SgradFunction;
typedef struct SgradTensor SgradTensor;

//===-- Errors ------------------------------------------------------------===//

/// Starts with the source location, if there is one. Lives as long as `error`.
const char *sgradErrorGetMessage(const SgradError *error);
void sgradErrorDestroy(SgradError *error);
/// For an external function to fail with. It copies `message`.
SgradError *sgradErrorCreate(const char *message);

//===-- Devices -----------------------------------------------------------===//

/// `threads` 0 follows OpenMP's setting. `memoryLimit` is in bytes, 0 for none.
SgradError *sgradDeviceOpenCpu(int threads, int64_t memoryLimit,
                               SgradDevice **device);
/// Opens the calling thread's current GPU. `stream` is a cudaStream_t of that
/// GPU, or null for a stream of the device's own.
SgradError *sgradDeviceOpenCuda(void *stream, int64_t memoryLimit,
                                SgradDevice **device);
enum {
  /// The factors of f32 products may be rounded to TF32, for tensor cores.
  SGRAD_ALLOW_TF32 = 1,
  /// A call does not wait for its range checks. A later call reports a failure,
  /// and `sgradDeviceSynchronize` at the latest.
  SGRAD_CHECK_LATE = 2
};
/// Opens the GPU `ordinal`, or the current one if that is -1.
SgradError *sgradDeviceOpenCudaWith(int ordinal, void *stream,
                                    int64_t memoryLimit, unsigned flags,
                                    SgradDevice **device);
/// Waits for the calls so far. On a GPU, results are ready in stream order.
SgradError *sgradDeviceSynchronize(SgradDevice *device);
/// The device's tensors stay valid.
void sgradDeviceDestroy(SgradDevice *device);

//===-- DLPack 1.x --------------------------------------------------------===//

/// Gives an array for the functions below that owns `versioned`. Another major
/// version is refused. A tensor of a read-only array is never overwritten, even
/// if it is donated.
SgradError *sgradArrayFromVersioned(struct DLManagedTensorVersioned *versioned,
                                    struct DLManagedTensor **array);
/// Gives an array of version 1.0 that owns `array`. It is marked read-only, as
/// are the arrays of a tensor.
SgradError *sgradArrayToVersioned(struct DLManagedTensor *array,
                                  struct DLManagedTensorVersioned **versioned);

//===-- Tensors -----------------------------------------------------------===//

/// At rank 0 on the CPU, the tensor also serves as a scalar argument.
SgradError *sgradTensorFromDense(SgradDevice *device,
                                 struct DLManagedTensor *values,
                                 SgradTensor **tensor);
/// `indices` is [sparse dimensions, n] and `values` [n, block...]. In all three
/// sparse forms, indices are checked and sorted, and duplicates are summed.
SgradError *sgradTensorFromCoo(SgradDevice *device, int rank,
                               const int64_t *shape,
                               struct DLManagedTensor *indices,
                               struct DLManagedTensor *values,
                               SgradTensor **tensor);
SgradError *sgradTensorFromCsr(SgradDevice *device, int rank,
                               const int64_t *shape,
                               struct DLManagedTensor *offsets,
                               struct DLManagedTensor *columns,
                               struct DLManagedTensor *values,
                               SgradTensor **tensor);
SgradError *sgradTensorFromCsc(SgradDevice *device, int rank,
                               const int64_t *shape,
                               struct DLManagedTensor *offsets,
                               struct DLManagedTensor *rows,
                               struct DLManagedTensor *values,
                               SgradTensor **tensor);
/// Shares the pattern of `sparse` and all that is planned for it. `values` are
/// in storage order.
SgradError *sgradTensorWithValues(const SgradTensor *sparse,
                                  struct DLManagedTensor *values,
                                  SgradTensor **tensor);
/// Copies `source` to `device`, or shares it if it is in that memory already.
SgradError *sgradTensorTransfer(const SgradTensor *source, SgradDevice *device,
                                SgradTensor **tensor);
void sgradTensorDestroy(SgradTensor *tensor);

int sgradTensorGetRank(const SgradTensor *tensor);
/// -1 if there is no such dimension.
int64_t sgradTensorGetSize(const SgradTensor *tensor, int dim);
int sgradTensorIsSparse(const SgradTensor *tensor);
/// A rulebook is a result that can only be passed to another call.
int sgradTensorIsRulebook(const SgradTensor *tensor);

/// These three give a read-only array, which stays valid until the caller calls
/// its deleter. The values are all elements, or [entries, block...].
SgradError *sgradTensorGetValues(const SgradTensor *tensor,
                                 struct DLManagedTensor **values);
/// int64 [sparse dimensions, entries].
SgradError *sgradTensorGetIndices(const SgradTensor *sparse,
                                  struct DLManagedTensor **indices);
/// int64 [rows + 1], or [columns + 1] of a CSC tensor.
SgradError *sgradTensorGetOffsets(const SgradTensor *sparse,
                                  struct DLManagedTensor **offsets);

//===-- Calls -------------------------------------------------------------===//

int sgradFunctionGetNumParameters(const SgradFunction *function);
int sgradFunctionGetNumResults(const SgradFunction *function);

/// Fills `results` with new tensors. Arguments are only read, and a result may
/// share storage with one.
SgradError *sgradCall(const SgradFunction *function, SgradDevice *device,
                      int numArguments, SgradTensor *const *arguments,
                      int numResults, SgradTensor **results);
/// As `sgradCall`, but may overwrite the arguments at the positions `donated`
/// and return their storage. Their parameters must have the attribute
/// `sgrad.donate`. Afterwards their elements are unspecified, and the caller
/// still destroys their handles. An argument whose storage another handle or an
/// exported array shares is copied instead.
SgradError *sgradCallDonating(const SgradFunction *function,
                              SgradDevice *device, int numArguments,
                              SgradTensor *const *arguments, int numDonated,
                              const int *donated, int numResults,
                              SgradTensor **results);

//===-- External functions ------------------------------------------------===//

/// Stands for a function that a module declares without a body. It runs on the
/// calling thread, once the work of `device` so far is done. The arguments are
/// only to be read, and only until it returns. It fills `results` with its
/// arguments or with new tensors, which SparseGrad destroys, even on failure.
/// Their values are copied as soon as it returns.
typedef SgradError *(*SgradExternal)(void *userData, SgradDevice *device,
                                     int numArguments,
                                     SgradTensor *const *arguments,
                                     int numResults, SgradTensor **results);
/// Has calls on `device` find `function` under `name`, in place of any earlier
/// one. No call or other thread may be using `device` meanwhile.
SgradError *sgradDeviceRegisterExternal(SgradDevice *device, const char *name,
                                        SgradExternal function, void *userData);

#ifdef __cplusplus
}
#endif

#endif // SPARSEGRAD_C_RUNTIME_H
