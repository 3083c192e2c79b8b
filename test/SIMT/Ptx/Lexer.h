//===- Lexer.h - The tokens of PTX ------------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_PTX_LEXER_H
#define SPARSEGRAD_SIMT_PTX_LEXER_H

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace simt::ptx {

[[noreturn]] inline void refuse(const std::string &reason) {
  throw std::runtime_error(reason);
}

inline std::string quote(std::string_view text) {
  return "'" + std::string(text) + "'";
}

/// A token is a mark, a string or a word. A word includes its dots, as do
/// `ld.global.b32` and `%tid.x`.
class Lexer {
public:
  explicit Lexer(std::string_view text) : text(text), token(text.substr(0, 0)) {
    advance();
  }

  /// Empty at the end.
  std::string_view peek() const { return token; }
  std::string_view take();
  bool takeIf(std::string_view expected);
  void expect(std::string_view expected);

  bool isAtNumber() const;
  /// An integer in two's complement, or the bits of a float.
  uint64_t takeNumber();

  /// The line of the token that was taken last.
  size_t getLine() const;

private:
  void advance();

  std::string_view text, token;
  size_t lastTaken = 0;
};

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_LEXER_H
