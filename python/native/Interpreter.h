//===- Interpreter.h - Running without Python's lock ------------*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_INTERPRETER_H
#define SPARSEGRAD_PYTHON_INTERPRETER_H

#include <nanobind/nanobind.h>

namespace sgrad::python {

/// Releases the global interpreter lock (GIL) while it lives. Unlike nanobind's
/// class, it is safe in a daemon thread while the interpreter exits.
class GilRelease {
public:
  GilRelease() : state(PyEval_SaveThread()) {}
  GilRelease(const GilRelease &) = delete;
  GilRelease &operator=(const GilRelease &) = delete;
  ~GilRelease() { acquire(); }

  /// Runs the Python handlers of pending signals, such as Ctrl-C's. If one
  /// raises, returns true and leaves its exception set.
  bool handleSignals();

  /// Runs `fn` with the GIL, on the thread that released it.
  template <typename Fn>
  auto withGil(Fn &&fn) {
    struct Hold {
      ~Hold() { state = PyEval_SaveThread(); }
      PyThreadState *&state;
    };
    acquire();
    Hold hold{state};
    return fn();
  }

private:
  void acquire();

  PyThreadState *state;
};

template <typename Fn>
auto withoutGil(Fn &&fn) {
  GilRelease release;
  return fn();
}

/// Keeps daemon threads out of the runtime and LLVM once the interpreter has
/// exited, since the process goes on to free those libraries' state.
void stopThreadsAtExit();

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_INTERPRETER_H
