//===- Parser.cpp - Reads a module of PTX ---------------------------------===//

#include "Statement.h"

#include <cstring>

namespace simt::ptx {
namespace {

/// What follows the state space in a variable's declaration.
struct Declaration {
  std::string_view name;
  size_t elementBytes, bytes;
};

Type parseType(Lexer &lexer) {
  std::string_view word = lexer.take();
  std::optional<Type> type = Type::parse(word.substr(1));
  if (!type || word.front() != '.')
    refuse("unknown type " + quote(word));
  return *type;
}

Declaration parseDeclaration(Lexer &lexer) {
  auto skipAlignment = [&] {
    if (lexer.takeIf(".align"))
      lexer.takeNumber();
  };
  skipAlignment();
  size_t elementBytes = parseType(lexer).getBytes(), count = 1;
  if (lexer.takeIf(".ptr")) {
    lexer.takeIf(".global");
    skipAlignment();
  }
  std::string_view name = lexer.take();
  if (lexer.takeIf("[")) {
    count = lexer.takeNumber();
    lexer.expect("]");
  }
  return {name, elementBytes, elementBytes * count};
}

/// Parses items with commas between them, and then `end`.
template <typename F>
void parseList(Lexer &lexer, std::string_view end, F parseItem) {
  if (lexer.takeIf(end))
    return;
  do
    parseItem();
  while (lexer.takeIf(","));
  lexer.expect(end);
}

size_t countChunks(size_t bytes) {
  return (bytes + sizeof(Chunk) - 1) / sizeof(Chunk);
}

class FunctionParser {
public:
  FunctionParser(Lexer &lexer, Module &module) : lexer(lexer), module(module) {}

  /// From after `.entry` or `.func`. A prototype gives a function no blocks.
  void parse(bool isKernel) {
    function.isKernel = isKernel;
    function.results = parseParameters();
    function.name = lexer.take();
    function.parameters = parseParameters();
    parseLimits();
    if (!lexer.takeIf(";")) {
      lexer.expect("{");
      startBlock();
      parseScope();
      linkBlocks();
    }
    Function &entry = module.functions[function.name];
    entry = std::move(function);
  }

private:
  //===-- Names -----------------------------------------------------------===//

  /// A register is a `Parameter` of one word here.
  using Scope = std::map<std::string, Parameter, std::less<>>;

  Parameter declare(std::string_view name, size_t bytes = sizeof(Word)) {
    Parameter place = {function.numRegisters, bytes};
    function.numRegisters += place.countRegisters();
    return scopes.back()[std::string(name)] = place;
  }

  RegisterId getConstant(Word value) {
    auto [found, isNew] =
        function.constants.try_emplace(value, function.numRegisters);
    function.numRegisters += isNew;
    return found->second;
  }

  Parameter lookUp(std::string_view name) {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
      if (auto found = scope->find(name); found != scope->end())
        return found->second;
    auto variable = module.variables.find(name);
    if (variable == module.variables.end())
      refuse("unknown name " + quote(name));
    return {getConstant(uintptr_t(variable->second.data())), sizeof(Word)};
  }

  //===-- Declarations ----------------------------------------------------===//

  Parameter parseParameter() {
    Declaration declared = parseDeclaration(lexer);
    return declare(declared.name, declared.bytes);
  }

  std::vector<Parameter> parseParameters() {
    std::vector<Parameter> parameters;
    if (lexer.takeIf("("))
      parseList(lexer, ")", [&] {
        lexer.expect(".param");
        parameters.push_back(parseParameter());
      });
    return parameters;
  }

  void parseLimits() {
    while (true) {
      if (lexer.takeIf(".maxntid")) {
        function.maxThreads = lexer.takeNumber();
        while (lexer.takeIf(","))
          function.maxThreads *= lexer.takeNumber();
      } else if (lexer.takeIf(".minnctapersm") || lexer.takeIf(".maxnreg")) {
        lexer.takeNumber();
      } else {
        return;
      }
    }
  }

  void parseRegisters() {
    parseType(lexer);
    parseList(lexer, ";", [&] {
      std::string name(lexer.take());
      if (!lexer.takeIf("<"))
        return void(declare(name));
      for (Word i = 0, count = lexer.takeNumber(); i < count; ++i)
        declare(name + std::to_string(i));
      lexer.expect(">");
    });
  }

  void parseLocal() {
    Declaration declared = parseDeclaration(lexer);
    function.locals[declare(declared.name).first] = function.localBytes;
    function.localBytes += countChunks(declared.bytes) * sizeof(Chunk);
  }

  /// From after its brace.
  void parseScope() {
    scopes.emplace_back();
    while (!lexer.takeIf("}")) {
      if (lexer.takeIf("{")) {
        parseScope();
      } else if (lexer.takeIf(".reg")) {
        parseRegisters();
      } else if (lexer.takeIf(".local")) {
        parseLocal();
        lexer.expect(";");
      } else if (lexer.takeIf(".param")) {
        parseParameter();
        lexer.expect(";");
      } else if (lexer.takeIf(".pragma")) {
        parseList(lexer, ";", [&] { lexer.take(); });
      } else {
        parseStatement();
      }
    }
    scopes.pop_back();
  }

  //===-- Instructions ----------------------------------------------------===//

  RegisterId parseValue() {
    return lexer.isAtNumber() ? getConstant(lexer.takeNumber())
                              : lookUp(lexer.take()).first;
  }

  Operand parseOperand() {
    Operand operand;
    if (lexer.takeIf("[")) {
      Parameter base = lookUp(lexer.take());
      for (size_t i = 0; i < base.countRegisters(); ++i)
        operand.registers.push_back(base.first + i);
      operand.offset = lexer.takeIf("+") ? lexer.takeNumber() : 0;
      lexer.expect("]");
    } else if (lexer.takeIf("{")) {
      parseList(lexer, "}", [&] { operand.registers.push_back(parseValue()); });
    } else {
      do
        operand.registers.push_back(parseValue());
      while (lexer.takeIf("|"));
    }
    if (operand.registers.empty())
      refuse("an operand is empty");
    return operand;
  }

  std::vector<Parameter> parseArguments() {
    std::vector<Parameter> arguments;
    parseList(lexer, ")", [&] { arguments.push_back(lookUp(lexer.take())); });
    return arguments;
  }

  Action parseCall() {
    std::vector<Parameter> results, arguments;
    if (lexer.takeIf("(")) {
      results = parseArguments();
      lexer.expect(",");
    }
    std::string_view name = lexer.take();
    if (lexer.takeIf(",")) {
      lexer.expect("(");
      arguments = parseArguments();
    }
    lexer.expect(";");
    auto callee = module.functions.find(name);
    if (callee == module.functions.end())
      refuse("unknown function " + quote(name));
    auto match = [](const auto &given, const auto &wanted) {
      return std::equal(
          given.begin(), given.end(), wanted.begin(), wanted.end(),
          [](Parameter lhs, Parameter rhs) { return lhs.bytes == rhs.bytes; });
    };
    if (!match(arguments, callee->second.parameters) ||
        !match(results, callee->second.results))
      refuse("a call does not match " + quote(name));
    return makeCall(callee->second, std::move(arguments), std::move(results));
  }

  void parseStatement() {
    const char *text = lexer.peek().data();
    std::optional<Guard> guard;
    if (lexer.takeIf("@")) {
      bool negated = lexer.takeIf("!");
      guard = {parseValue(), negated};
    }
    std::string_view word = lexer.take();
    if (word.front() == '.')
      refuse("unknown directive " + quote(word));
    if (!guard && lexer.takeIf(":"))
      return parseLabel(word);
    if (parseBranch(word, guard))
      return;
    if (word == "call" || word == "call.uni")
      return append({parseCall(), guard, text}, /*cost=*/1);

    std::vector<Operand> operands;
    parseList(lexer, ";", [&] { operands.push_back(parseOperand()); });
    Statement statement(word, std::move(operands));
    Action action = statement.decode();
    if (statement.members) {
      startBlock();
      function.blocks.back().members = statement.members;
    }
    append({std::move(action), guard, text}, statement.cost);
  }

  void append(Instruction instruction, unsigned cost) {
    function.blocks.back().instructions.push_back(std::move(instruction));
    function.blocks.back().cost += cost;
  }

  //===-- Control flow ----------------------------------------------------===//

  /// The label of an empty block after the last.
  static constexpr std::string_view kEnd = "";

  void startBlock() {
    function.blocks.emplace_back();
    exits.emplace_back();
  }

  void parseLabel(std::string_view label) {
    if (lexer.takeIf(".branchtargets"))
      return parseList(lexer, ";",
                       [&] { tables[label].push_back(lexer.take()); });
    startBlock();
    labels[label] = function.blocks.size() - 1;
  }

  bool parseBranch(std::string_view word, std::optional<Guard> guard) {
    Block &block = function.blocks.back();
    if (word == "bra" || word == "bra.uni") {
      exits.back() = {lexer.take()};
    } else if (word == "ret" || (word == "exit" && function.isKernel)) {
      exits.back() = {kEnd};
    } else if (word == "brx.idx" && !guard) {
      block.selector = parseValue();
      lexer.expect(",");
      auto table = tables.find(lexer.take());
      if (table == tables.end())
        refuse("unknown list of branch targets");
      exits.back() = table->second;
    } else {
      return false;
    }
    lexer.expect(";");
    block.guard = guard;
    ++block.cost;
    startBlock();
    return true;
  }

  void linkBlocks() {
    startBlock();
    unsigned last = labels[kEnd] = function.blocks.size() - 1;
    for (unsigned i = 0; i < last; ++i) {
      Block &block = function.blocks[i];
      for (std::string_view label : exits[i]) {
        auto found = labels.find(label);
        if (found == labels.end())
          refuse("unknown label " + quote(label));
        block.successors.push_back(found->second);
      }
      if (exits[i].empty() || block.guard)
        block.successors.push_back(i + 1);
    }
    rankBlocks(function.blocks);
  }

  Lexer &lexer;
  Module &module;
  Function function;
  std::vector<Scope> scopes = {{{"%tid.x", {kThreadId, 4}},
                                {"%laneid", {kLaneId, 4}},
                                {"%ctaid.x", {kBlockId, 4}},
                                {"%ntid.x", {kBlockSize, 4}},
                                {"%nctaid.x", {kGridSize, 4}},
                                {"_", {kSink, 8}}}};
  std::map<std::string_view, unsigned> labels;
  std::map<std::string_view, std::vector<std::string_view>> tables;
  /// For each block, the labels that its branch names.
  std::vector<std::vector<std::string_view>> exits;
};

void parseVariable(Lexer &lexer, Module &module) {
  Declaration declared = parseDeclaration(lexer);
  std::vector<Chunk> &chunks = module.variables[std::string(declared.name)];
  chunks.resize(countChunks(declared.bytes));
  size_t filled = 0;
  auto parseElement = [&] {
    Word element = lexer.takeNumber();
    if (filled == declared.bytes)
      refuse(quote(declared.name) + " has too many elements");
    std::memcpy(reinterpret_cast<char *>(chunks.data()) + filled, &element,
                declared.elementBytes);
    filled += declared.elementBytes;
  };
  if (lexer.takeIf("="))
    lexer.takeIf("{") ? parseList(lexer, "}", parseElement) : parseElement();
  lexer.expect(";");
}

void parseDirective(Lexer &lexer, Module &module) {
  std::string_view word = lexer.take();
  if (word == ".version" || word == ".target")
    lexer.take();
  else if (word == ".address_size")
    lexer.expect("64");
  else if (word == ".entry" || word == ".func")
    FunctionParser(lexer, module).parse(word == ".entry");
  else if (word == ".global" || word == ".const")
    parseVariable(lexer, module);
  else if (word != ".visible" && word != ".weak")
    refuse("unknown directive " + quote(word));
}

} // namespace

void parse(Module &module) {
  Lexer lexer(module.text);
  try {
    while (!lexer.peek().empty())
      parseDirective(lexer, module);
  } catch (const std::runtime_error &error) {
    refuse("line " + std::to_string(lexer.getLine()) + ": " + error.what());
  }
  for (const auto &[name, function] : module.functions)
    if (function.blocks.empty())
      refuse(quote(name) + " has no body");
}

} // namespace simt::ptx
