//===- Parser.cpp - Reading a user's program ------------------------------===//

#include "SparseGrad/Parser.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ProgramStack.h"

using namespace mlir;

namespace sgrad {

void runOnDeepStack(function_ref<void()> fn) {
  constexpr unsigned kBytesPerLevel = 16 << 10;
  llvm::runOnNewStack(kMaxNesting * kBytesPerLevel, fn);
}

std::unique_ptr<llvm::MemoryBuffer> copySource(StringRef source,
                                               StringRef name) {
  source.consume_front("\xEF\xBB\xBF");
  // Bytecode must be aligned as the resources in it are.
  constexpr llvm::Align kPage = llvm::Align::Constant<4096>();
  auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(source.size(),
                                                                name, kPage);
  llvm::copy(source, copy->getBufferStart());
  return copy;
}

/// The first bracket at which MLIR's parser would recurse too deep, or null.
static const char *findDeepBracket(StringRef text) {
  int64_t depth = 0;
  while (!text.empty()) {
    if (text.starts_with("//")) {
      text = text.substr(text.find_first_of("\r\n"));
    } else if (text.consume_front("\"")) {
      while (!text.empty() && !text.consume_front("\""))
        text = text.substr(text.front() == '\\' ? 2 : 1);
    } else if (!text.consume_front("->")) {
      depth += StringRef("([{<").contains(text.front());
      depth -= StringRef(")]}>").contains(text.front()) && depth > 0;
      if (depth > kMaxNesting)
        return text.data();
      text = text.drop_front();
    }
  }
  return nullptr;
}

OwningOpRef<ModuleOp> parseProgram(StringRef source, StringRef name,
                                   llvm::SourceMgr &sources,
                                   MLIRContext *context) {
  const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(
      sources.AddNewSourceBuffer(copySource(source, name), llvm::SMLoc()));
  if (const char *bracket =
          isBytecode(buffer) ? nullptr : findDeepBracket(buffer.getBuffer())) {
    auto [line, column] =
        sources.getLineAndColumn(llvm::SMLoc::getFromPointer(bracket));
    emitError(FileLineColLoc::get(context, name, line, column))
        << "brackets are nested more than " << kMaxNesting << " deep";
    return nullptr;
  }
  OwningOpRef<ModuleOp> module;
  runOnDeepStack([&] { module = parseSourceFile<ModuleOp>(sources, context); });
  return module;
}

} // namespace sgrad
