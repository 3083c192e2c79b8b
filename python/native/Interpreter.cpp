//===- Interpreter.cpp - Running without Python's lock --------------------===//

#include "Interpreter.h"

#include "SparseGrad/Runtime/ForkGuard.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace sgrad::python {

void GilRelease::acquire() {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // An exiting interpreter ends this thread by unwinding its stack, which
    // would release Python objects without the GIL. So the thread sleeps until
    // the process ends, as it does by itself from Python 3.14 on.
    while (true)
      pause();
  }
}

bool GilRelease::handleSignals() {
  // Only the main thread runs handlers.
  if (syscall(SYS_gettid) != getpid())
    return false;
  acquire();
  bool raised = PyErr_CheckSignals() != 0;
  state = PyEval_SaveThread();
  return raised;
}

void stopThreadsAtExit() { Py_AtExit(runtime::ForkGuard::excludeOthers); }

} // namespace sgrad::python
