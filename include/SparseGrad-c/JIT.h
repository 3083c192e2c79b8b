//===- JIT.h - Compiling from C -----------------------------------*- C -*-===//
//
// This interface is stable, and needs SparseGrad::JIT. It follows the
// conventions of Runtime.h.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_C_JIT_H
#define SPARSEGRAD_C_JIT_H

#include "SparseGrad-c/Runtime.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct SgradEngine SgradEngine;

typedef enum SgradDerivativeKind {
  /// `f_vjp(arguments..., cotangents...)` gives the results and the gradients.
  SGRAD_DERIVATIVE_VJP,
  /// `f_forward(arguments...)` gives the results and the saved values, and
  /// `f_backward(saved..., cotangents...)` gives the gradients.
  SGRAD_DERIVATIVE_SPLIT
} SgradDerivativeKind;

/// Asks for the gradients of the parameters `wrt` of `function`.
typedef struct SgradDerivative {
  const char *function;
  SgradDerivativeKind kind;
  int numWrt;
  const int64_t *wrt;
} SgradDerivative;

/// Compiles the public functions in `source`, which is MLIR text or bytecode,
/// for devices of `device`'s kind. Messages call the source `name`.
SgradError *sgradEngineCompile(const char *source, size_t length,
                               const char *name, SgradDevice *device,
                               int numDerivatives,
                               const SgradDerivative *derivatives,
                               SgradEngine **engine);
/// The function lives as long as the engine.
SgradError *sgradEngineLookup(const SgradEngine *engine, const char *name,
                              const SgradFunction **function);
/// Results of its functions stay valid.
void sgradEngineDestroy(SgradEngine *engine);

#ifdef __cplusplus
}
#endif

#endif // SPARSEGRAD_C_JIT_H
