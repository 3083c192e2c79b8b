//===- Lexer.cpp - The tokens of PTX --------------------------------------===//

#include "Lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace simt::ptx {

static bool isInWord(unsigned char letter) {
  return std::isalnum(letter) || letter == '_' || letter == '.' ||
         letter == '%' || letter == '$';
}

void Lexer::advance() {
  lastTaken = token.data() - text.data();
  std::string_view rest = text.substr(lastTaken + token.size());
  auto skipTo = [&](size_t place) {
    rest.remove_prefix(std::min(place, rest.size()));
  };
  skipTo(rest.find_first_not_of(" \t\r\n"));
  while (rest.substr(0, 2) == "//") {
    skipTo(rest.find('\n'));
    skipTo(rest.find_first_not_of(" \t\r\n"));
  }
  size_t size =
      std::find_if_not(rest.begin(), rest.end(), isInWord) - rest.begin();
  if (rest.substr(0, 1) == "\"")
    size = rest.find('"', 1) + 1;
  token = rest.substr(0, std::max<size_t>(size, 1));
}

std::string_view Lexer::take() {
  if (token.empty())
    refuse("the text ends too soon");
  std::string_view taken = token;
  advance();
  return taken;
}

bool Lexer::takeIf(std::string_view expected) {
  if (token != expected)
    return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (std::string_view found = take(); found != expected)
    refuse("expected " + quote(expected) + ", but found " + quote(found));
}

bool Lexer::isAtNumber() const {
  return token == "-" || (!token.empty() && std::isdigit(token.front()));
}

uint64_t Lexer::takeNumber() {
  if (takeIf("-"))
    return -takeNumber();
  std::string_view word = take(), digits = word, prefix = word.substr(0, 2);
  int base = word.front() == '0' ? 8 : 10;
  if (prefix == "0x" || prefix == "0f" || prefix == "0d") {
    base = 16;
    digits.remove_prefix(2);
  }
  if (word.back() == 'U')
    digits.remove_suffix(1);
  uint64_t number = 0;
  auto [stop, error] =
      std::from_chars(digits.begin(), digits.end(), number, base);
  if (error != std::errc() || stop != digits.end())
    refuse("expected a number, but found " + quote(word));
  return number;
}

size_t Lexer::getLine() const {
  return 1 + std::count(text.begin(), text.begin() + lastTaken, '\n');
}

} // namespace simt::ptx
