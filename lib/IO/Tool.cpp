//===- Tool.cpp - How the tools end ---------------------------------------===//

#include "SparseGrad/IO/Tool.h"

#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/raw_ostream.h"

#include <csignal>

int sgrad::io::runTool(llvm::function_ref<void()> body) {
  llvm::setBugReportMsg("This is a bug in SparseGrad; please report it.\n");
  // A file that outgrows its quota is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    body();
    return 0;
  } catch (const Reported &) {
    return 1;
  } catch (const std::bad_alloc &) {
    llvm::errs() << "error: out of memory\n";
  } catch (const std::exception &error) {
    llvm::StringRef message = error.what();
    llvm::errs() << (message.contains("error: ") ? "" : "error: ") << message
                 << "\n";
  }
  return 1;
}
