//===- Plugin.cpp - The dialect and passes as a plugin of mlir-opt --------===//

#include "SparseGrad/InitAll.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <mutex>

/// The library may be loaded as both kinds of plugin.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, sgrad::registerPasses);
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseGrad", SGRAD_VERSION,
          [](mlir::DialectRegistry *registry) {
            sgrad::registerDialects(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseGrad", SGRAD_VERSION,
          registerPassesOnce};
}
