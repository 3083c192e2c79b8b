//===- JIT.cpp - Compiling from C -----------------------------------------===//

#include "SparseGrad-c/JIT.h"

#include "Handles.h"

#include "SparseGrad/JIT/Engine.h"

using namespace sgrad;
using namespace sgrad::capi;

struct SgradEngine {
  std::unique_ptr<Engine> engine;
};

static Derivative unwrap(const SgradDerivative &derivative) {
  Derivative result;
  result.function = require(derivative.function, "function");
  result.split = derivative.kind == SGRAD_DERIVATIVE_SPLIT;
  for (int i = 0; i < derivative.numWrt; ++i)
    result.wrt.push_back(require(derivative.wrt, "wrt")[i]);
  return result;
}

SgradError *sgradEngineCompile(const char *source, size_t length,
                               const char *name, SgradDevice *device,
                               int numDerivatives,
                               const SgradDerivative *derivatives,
                               SgradEngine **engine) {
  return create(engine, [&] {
    CompileOptions options;
    options.device = require(device, "device")->device->getOptions().kind;
    for (int i = 0; i < numDerivatives; ++i)
      options.derivatives.push_back(
          unwrap(require(derivatives, "derivatives")[i]));
    return new SgradEngine{orThrow(Engine::compile(
        {require(source, "source"), length}, require(name, "name"), options))};
  });
}

SgradError *sgradEngineLookup(const SgradEngine *engine, const char *name,
                              const SgradFunction **function) {
  return create(function, [&] {
    return &orThrow(
        require(engine, "engine")->engine->lookup(require(name, "name")));
  });
}

void sgradEngineDestroy(SgradEngine *engine) { delete engine; }
