//===- Harness.h - What tests can ask of the harness ------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_HARNESS_H
#define SPARSEGRAD_SIMT_HARNESS_H

#include <cstdint>
#include <map>
#include <string>

namespace simt {

/// A generated kernel as host code.
struct LoadedKernel {
  /// Runs the current thread. Each parameter is at the start of one slot.
  void (*run)(const int64_t *slots);
  size_t numParameters;
};

/// The kernels of a module, by name.
using LoadedModule = std::map<std::string, LoadedKernel>;

/// Sets what `cudaLibraryLoadData` does with its text. The loader gives a
/// message if it fails, and otherwise an empty string.
void setModuleLoader(std::string (*loader)(const char *code,
                                           LoadedModule &module));

/// How often the host has waited for a stream.
int64_t getNumSynchronizations();

} // namespace simt

#endif // SPARSEGRAD_SIMT_HARNESS_H
