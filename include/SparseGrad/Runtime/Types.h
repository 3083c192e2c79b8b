//===- Types.h - Plain data shared with generated code ------------*- C -*-===//

#ifndef SPARSEGRAD_RUNTIME_TYPES_H
#define SPARSEGRAD_RUNTIME_TYPES_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Raise this when a struct below, or the convention of lib/Runtime/ABI.h,
/// changes. It is part of the version that `SgradFunction` records.
enum { SGRAD_ABI_REVISION = 1 };

enum { SGRAD_MAX_RANK = 12 };

/// Generated code passes everything as an SgradBuffer. With these ranks it
/// holds a scalar at the start of `shape`, or a handle in `owner`: a pointer to
/// a pattern, a rulebook or a tape.
enum { SGRAD_SCALAR_RANK = -2, SGRAD_HANDLE_RANK = -3 };

/// An i1 takes one byte and an `index` is an i64. A new type goes at the end,
/// and gets a row in Elements.h.
typedef enum SgradElement {
  SGRAD_I1,
  SGRAD_I8,
  SGRAD_I16,
  SGRAD_I32,
  SGRAD_I64,
  SGRAD_F32,
  SGRAD_F64,
  SGRAD_F16,
  SGRAD_BF16
} SgradElement;

/// Anything reference counted: storage, a pattern, a rulebook or a tape.
typedef struct SgradObject SgradObject;

/// The state of one call. Generated code stores the source location of the op
/// that it is about to run in `site`.
typedef struct SgradContext {
  const char *site;
} SgradContext;

/// A contiguous row-major array in a device's memory.
typedef struct SgradBuffer {
  /// Keeps `data` alive; null for memory that is only borrowed.
  SgradObject *owner;
  void *data;
  SgradElement element;
  int32_t rank;
  int64_t shape[SGRAD_MAX_RANK];
} SgradBuffer;

/// A generated loop nest, whose tasks are independent of each other. Each of
/// its parameters lies at the start of one 8-byte slot.
typedef struct SgradKernel {
  /// Runs tasks [begin, end) on the host. Null in code compiled for a GPU.
  void (*run)(const int64_t *slots, int64_t begin, int64_t end);
  /// The PTX module that holds the kernel, and its name there.
  const char *ptx;
  const char *name;
} SgradKernel;

/// One run of a generated kernel.
typedef struct SgradLaunch {
  SgradKernel kernel;
  int64_t tasks;
  /// About how many scalar operations the tasks take together.
  int64_t work;
  const int64_t *slots;
  int64_t numSlots;
} SgradLaunch;

typedef enum SgradLayout {
  SGRAD_SCALAR,
  SGRAD_DENSE,
  SGRAD_COO,
  /// With more than two sparse dimensions, batched CSR.
  SGRAD_CSR,
  SGRAD_CSC,
  /// No tensor: its element type and its rank mean nothing.
  SGRAD_RULEBOOK
} SgradLayout;

/// The type of a parameter or a result.
typedef struct SgradType {
  SgradLayout layout;
  SgradElement element;
  int32_t rank;
  /// How many leading dimensions the pattern covers; 0 unless sparse.
  int32_t sparseRank;
  /// By dimension, also for CSC; -1 where the size is dynamic.
  int64_t shape[SGRAD_MAX_RANK];
  /// Its `sgrad.name`, or null.
  const char *name;
} SgradType;

/// A compiled entry point. Its fields keep their places in every release, so
/// that the runtime can name a function that it refuses.
typedef struct SgradFunction {
  const char *name;
  /// `file:line:column`, for messages.
  const char *site;
  /// Takes its arguments from the context and leaves its results there. A
  /// failure unwinds as a `runtime::Error`.
  void (*entry)(SgradContext *context);
  int32_t numParameters;
  int32_t numResults;
  /// The parameters, then the results.
  const SgradType *types;
  /// Whether the code was compiled for a GPU.
  int32_t cuda;
  /// The `kAbiVersion` of the compiler. Release 0.1.0 left zero padding here.
  uint32_t abiVersion;
} SgradFunction;

#ifdef __cplusplus
}
#endif

#endif // SPARSEGRAD_RUNTIME_TYPES_H
