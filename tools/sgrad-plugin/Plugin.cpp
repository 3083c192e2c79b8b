//===- Plugin.cpp - The dialect and passes as a plugin of mlir-opt --------===//

#include "SparseGrad/InitAll.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseGrad", SGRAD_VERSION,
          [](mlir::DialectRegistry *registry) {
            sgrad::registerDialects(*registry);
            sgrad::registerPasses();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseGrad", SGRAD_VERSION,
          sgrad::registerPasses};
}
