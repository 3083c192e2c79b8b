//===- sgrad-run-batch.cpp - Many runs of sgrad-run in one process --------===//
//
// Usage: sgrad-run-batch [HARNESS]
//
// Loading LLVM takes longer than most tests do. Each line of the standard input
// is a JSON list: a file for the output, a file for the errors, and a command
// line. The answer is a line with the exit status. HARNESS is the library that
// stands in for a GPU.
//
//===----------------------------------------------------------------------===//

#include "Driver.h"

#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/JSON.h"

#include <cstdio>
#include <iostream>
#include <unistd.h>

using namespace llvm;

static void loadHarness(const char *path) {
  std::string error;
  if (sys::DynamicLibrary::LoadLibraryPermanently(path, &error))
    reportFatalUsageError(Twine(error));
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  if (argc > 1)
    loadHarness(argv[1]);
  raw_fd_ostream answers(dup(STDOUT_FILENO), /*shouldClose=*/true,
                         /*unbuffered=*/true);
  int errors = dup(STDERR_FILENO);
  for (std::string line; std::getline(std::cin, line);) {
    auto words = cantFail(json::parse<std::vector<std::string>>(line));
    if (!std::freopen(words[0].c_str(), "w", stdout) ||
        !std::freopen(words[1].c_str(), "w", stderr))
      return 1;
    SmallVector<char *> command;
    for (std::string &word : drop_begin(words, 2))
      command.push_back(word.data());
    int status = sgrad::run::runCommandLine(command.size(), command.data());
    std::fflush(nullptr);
    answers << status << "\n";
  }
  // LeakSanitizer reports at the exit.
  dup2(errors, STDERR_FILENO);
}
