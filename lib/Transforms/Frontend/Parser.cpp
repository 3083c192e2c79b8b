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

static bool startsWith(StringRef text, ArrayRef<StringRef> tokens) {
  for (StringRef token : tokens) {
    if (!text.consume_front(token))
      return false;
    text = text.ltrim();
  }
  return true;
}

std::optional<llvm::SMDiagnostic>
findParserHazard(const llvm::SourceMgr &sources) {
  const llvm::MemoryBuffer &buffer =
      *sources.getMemoryBuffer(sources.getMainFileID());
  StringRef text = isBytecode(buffer) ? "" : buffer.getBuffer();
  auto describe = [&](const Twine &message) {
    return sources.GetMessage(llvm::SMLoc::getFromPointer(text.begin()),
                              llvm::SourceMgr::DK_Error, message);
  };
  int64_t depth = 0;
  while (!text.empty()) {
    if (text.starts_with("//")) {
      text = text.substr(text.find_first_of("\r\n"));
    } else if (text.consume_front("\"")) {
      while (!text.empty() && !text.consume_front("\""))
        text = text.substr(text.front() == '\\' ? 2 : 1);
    } else if (startsWith(text, {"array", "<", "index"})) {
      return describe("an array cannot hold 'index'; write 'array<i64: ...>'");
    } else if (startsWith(text, {"dim", "(", "-"})) {
      return describe("this dimension cannot be negative; 'sgrad.concat' takes "
                      "one that counts from the end");
    } else if (!text.consume_front("->")) {
      depth += StringRef("([{<").contains(text.front());
      depth -= StringRef(")]}>").contains(text.front()) && depth > 0;
      if (depth > kMaxNesting)
        return describe("brackets are nested more than " + Twine(kMaxNesting) +
                        " deep");
      text = text.drop_front();
    }
  }
  return std::nullopt;
}

OwningOpRef<ModuleOp> parseProgram(StringRef source, StringRef name,
                                   llvm::SourceMgr &sources,
                                   MLIRContext *context) {
  sources.AddNewSourceBuffer(copySource(source, name), llvm::SMLoc());
  if (std::optional<llvm::SMDiagnostic> hazard = findParserHazard(sources)) {
    emitError(FileLineColLoc::get(context, name, hazard->getLineNo(),
                                  hazard->getColumnNo() + 1),
              hazard->getMessage());
    return nullptr;
  }
  OwningOpRef<ModuleOp> module;
  runOnDeepStack([&] { module = parseSourceFile<ModuleOp>(sources, context); });
  return module;
}

} // namespace sgrad
