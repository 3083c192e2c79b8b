//===- Driver.h - All of sgrad-run, as a library ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_DRIVER_H
#define SPARSEGRAD_TOOLS_RUN_DRIVER_H

namespace sgrad::run {

/// Returns the exit status. A process may call it again.
int runCommandLine(int argc, char **argv);

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_DRIVER_H
