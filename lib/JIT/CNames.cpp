//===- CNames.cpp - Names of compiled functions in C ----------------------===//
//
// A name that is taken either keeps the header from compiling, as `size_t`
// does, or silently replaces a library's function when the program is linked,
// as `clock_gettime` does. Libraries are asked for their symbols. The names
// that exist only in source code are listed here, if they have an underscore.
//
//===----------------------------------------------------------------------===//

#include "CNames.h"
#include "Libraries.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Regex.h"

#include <dlfcn.h>

using namespace llvm;

namespace sgrad {
namespace {

struct ReservedNames {
  StringLiteral owner, pattern;
};

constexpr ReservedNames kReservedNames[] = {
    {"a keyword of C or C++",
     "static_assert|thread_local|typeof_unqual|contract_assert|"
     "(and|not|or|xor)_eq|co_(await|return|yield)|"
     "(const|dynamic|reinterpret|static)_cast|(wchar|char(8|16|32))_t"},
    {"reserved for the C compiler", "_[A-Z].*|__.*(__|_t)|__builtin_.*"},
    {"a type of the C library",
     "(u?_?int((_least|_fast)?[0-9]+|ptr|max)|s?size|ptrdiff|max_align|nullptr|"
     "wint|wctype|wctrans|mbstate|(l|ll|imax)?div|float|double|fenv|fexcept|"
     "femode|fpos|time|timer|clock|clockid|s?useconds|locale|error|sig|sigset|"
     "sigval|sigevent|siginfo|sighandler|sig_atomic|stack|[um]context|"
     "f?p?g?regset|l?off|[pug]?id|idtype|mode|dev|ino|key|nlink|blksize|"
     "(blk|fsblk|fsfil)cnt|[cd]addr|fsid|u?_?quad|register|socklen|cpu_set|cnd|"
     "mtx|thrd|thrd_start|tss|tss_dtor|pthread.*)(64)?_t|"
     "va_list|(sig)?jmp_buf|once_flag|memory_order.*|fd_(set|mask)|"
     "u_(char|short|int|long)"},
    {"a macro or a constant of the C library",
     "[A-Z0-9_]+_(MIN|MAX|WIDTH)|U?INT([0-9]+|MAX)_C|CHAR_BIT|DECIMAL_DIG|"
     "CLOCKS_PER_SEC|(BYTE|BIG|LITTLE|PDP)_(ORDER|ENDIAN)|"
     "(ATOMIC|CLOCK|DBL|EXIT|FD|FE|FLT|FP|HUGE|LC|LDBL|MATH|PTHREAD|SEEK|SIG|"
     "TIME)_[A-Z0-9_]+|M_([12]_)?(E|LN2|LN10|LOG2E|LOG10E|PI|PI_[24]|SQRTPI|"
     "SQRT2|SQRT1_2)[fl]?|L_(tmpnam|ctermid)|P_tmpdir|math_errhandling|"
     "ONCE_FLAG_INIT|TSS_DTOR_ITERATIONS|at_quick_exit|atomic_[a-z]+_t|"
     "va_(arg|copy|end|start)|kill_dependency|assert_perror|"
     "thrd_(busy|error|nomem|success|timedout)|mtx_(plain|recursive|timed)|"
     "atomic_(bool|flag.*|[su]?char.*|u?(short|int|long|llong).*|init|"
     "(compare_exchange|fetch)_.*|(exchange|load|store)(_explicit)?|"
     "(signal|thread)_fence|is_lock_free)"},
    {"a name of SparseGrad or DLPack",
     "(SGRAD|SPARSEGRAD|DLPACK)_[A-Z0-9_]+|SGRAD_COMPILED_.*|sgrad_rt_.*"}};

} // namespace

/// What `symbol` is already, or nothing.
static std::optional<std::string> findOwner(const std::string &symbol) {
  static const auto patterns = map_to_vector(kReservedNames, [](auto names) {
    return Regex(("^(" + names.pattern + ")$").str());
  });
  for (auto [names, pattern] : zip_equal(kReservedNames, patterns))
    if (pattern.match(symbol))
      return names.owner.str();
  for (void *library : getLinkedLibraries())
    if (dlsym(library, symbol.c_str()))
      return "defined by the runtime or by a library that it uses";
  return std::nullopt;
}

std::string toIdentifier(const Twine &text) {
  std::string identifier = text.str();
  std::replace_if(
      identifier.begin(), identifier.end(), [](char c) { return !isAlnum(c); },
      '_');
  return isDigit(identifier.front()) ? "_" + identifier : identifier;
}

Error assignCNames(MutableArrayRef<Artifact::Function> functions,
                   StringRef prefix) {
  StringMap<StringRef> assigned;
  Error errors = Error::success();
  for (Artifact::Function &function : functions) {
    function.symbol = toIdentifier(prefix + "_" + function.name);
    auto refuse = [&](const Twine &reason) {
      errors = joinErrors(std::move(errors),
                          createStringError("the symbol '" + function.symbol +
                                            "' of @" + function.name + " is " +
                                            reason));
    };
    auto [first, isNew] = assigned.try_emplace(function.symbol, function.name);
    if (!isNew)
      refuse("also that of @" + first->second + "; rename one of them");
    else if (std::optional<std::string> owner = findOwner(function.symbol))
      refuse(*owner + "; choose another --prefix, or rename the function");
  }
  return errors;
}

} // namespace sgrad
