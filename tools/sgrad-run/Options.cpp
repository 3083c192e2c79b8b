//===- Options.cpp - The command line of sgrad-run ------------------------===//

#include "Options.h"

#include "SparseGrad/InitAll.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/CommandLine.h"

#include <mutex>

namespace sgrad::run {

namespace cl = llvm::cl;
using runtime::DeviceKind;
using runtime::fail;

static int64_t parseBytes(llvm::StringRef text) {
  llvm::StringRef unit = text;
  double count = 0;
  unit = unit.ltrim("0123456789.");
  bool valid = !text.drop_back(unit.size()).getAsDouble(count);
  if (!unit.consume_back_insensitive("iB"))
    unit.consume_back_insensitive("B");
  size_t power = llvm::StringRef("KMGT").find_insensitive(unit);
  if (unit.size() == 1 && power != llvm::StringRef::npos)
    count *= double(int64_t(1024) << (10 * power));
  else
    valid &= unit.empty();
  if (!valid || count < 1 || count >= 0x1p63)
    fail("--memory-limit takes a size such as 4096, 512M or 2G, but got '",
         text.str(), "'");
  return int64_t(count);
}

static int getCount(const cl::opt<int> &option, int limit) {
  if (option.getNumOccurrences() && (option < 1 || option > limit))
    fail("--", option.ArgStr.str(), " must be between 1 and ", limit,
         ", but is ", int(option));
  return option;
}

/// `text` is empty, a tolerance, or a boolean as for any other switch.
static void parseCheckGrad(llvm::StringRef text, Options &options) {
  if (text == "0")
    llvm::errs() << "warning: --check-grad=0 turns the check off\n";
  options.checkGrad = text != "0" && !text.equals_insensitive("false");
  if (!options.checkGrad || text.empty() || text == "1" ||
      text.equals_insensitive("true"))
    return;
  double tolerance = 0;
  if (text.getAsDouble(tolerance) || !(tolerance > 0 && tolerance < 1))
    fail("--check-grad takes a tolerance between 0 and 1, such as 1e-3, but "
         "got '",
         text.str(), "'");
  options.gradTolerance = tolerance;
}

static void registerUpstreamOptions(cl::OptionCategory &category) {
  // LLVM's own options are hidden, and MLIR's are not.
  cl::HideUnrelatedOptions(category);
  // The shared LLVM has one of that name, for ThinLTO.
  if (cl::Option *theirs = cl::getRegisteredOptions().lookup("threads"))
    theirs->removeArgument();
  registerPasses();
  mlir::registerAsmPrinterCLOptions();
  mlir::registerMLIRContextCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
}

Options parseCommandLine(int argc, char **argv) {
  static cl::OptionCategory category("sgrad-run options");
  static std::once_flag registered;
  std::call_once(registered, registerUpstreamOptions, category);
  cl::cat own(category);

  static cl::opt<std::string> program(cl::Positional, cl::Required, own,
                                      cl::desc("<program.mlir>"));
  static cl::opt<std::string> entry(
      "entry", own, cl::value_desc("name"),
      cl::desc("The function to run: by default main, or the only public one"));
  static cl::list<std::string> inputs(
      "input", own, cl::value_desc("file or number"),
      cl::desc(
          "The next argument: a .npy, .npz or .mtx[.gz] file, an archive's "
          "member as in data.npz:labels, or a literal"));
  static cl::opt<std::string> inputDir(
      "input-dir", own, cl::value_desc("folder"),
      cl::desc("Bind each parameter that has an sgrad.name to the file of that "
               "name, if there is one; --input gives the others"));
  static cl::list<int64_t> wrt(
      "wrt", own, cl::CommaSeparated, cl::value_desc("0,1,..."),
      cl::desc("Also compute the gradients of these parameters"));
  static cl::list<std::string> cotangents(
      "cotangent", own, cl::value_desc("file or number"),
      cl::desc("The cotangent of the next floating-point result"));
  static cl::list<std::string> tangents(
      "tangent", own, cl::value_desc("file or number"),
      cl::desc("Forward mode: the tangent of the next parameter of --wrt, or "
               "else of the next floating-point one"));
  static cl::opt<std::string> outputDir(
      "output-dir", own, cl::value_desc("folder"),
      cl::desc("Save results and gradients here instead of printing them"));
  static cl::opt<DeviceKind> device(
      "device", own, cl::desc("Where to run"), cl::init(DeviceKind::CPU),
      cl::values(clEnumValN(DeviceKind::CPU, "cpu", "This processor (default)"),
                 clEnumValN(DeviceKind::CUDA, "cuda", "An NVIDIA GPU")));
  static cl::opt<int> threads(
      "threads", own, cl::desc("How many threads to use: by default OpenMP's"));
  static cl::opt<std::string> memoryLimit(
      "memory-limit", own, cl::value_desc("size"),
      cl::desc("Fail rather than hold more memory in tensors: 512M, 2G, ..."));
  static cl::opt<int> benchmark(
      "benchmark", own, cl::value_desc("calls"),
      cl::desc("Time this many calls, and end with a line of JSON"));
  static cl::opt<bool> unoptimized("O0", own,
                                   cl::desc("Turn the optimisations off"));
  static cl::opt<std::string> checkGrad(
      "check-grad", own, cl::ValueOptional, cl::value_desc("tolerance"),
      cl::desc("Compare the gradients with finite differences, optionally with "
               "a relative tolerance such as 1e-3"));
  static cl::opt<bool> checkFinite(
      "check-finite", own,
      cl::desc("Fail at the first op that gives a NaN or an infinity"));
  static cl::opt<bool> tf32(
      "tf32", own,
      cl::desc("Let a GPU round the factors of f32 products to TF32"));
  static cl::opt<bool> remarks(
      "remarks", own,
      cl::desc("Say what was fused, and why something was not"));
  static cl::opt<bool> profile("profile", own,
                               cl::desc("Print time and bytes by source line"));

  cl::ResetAllOptionOccurrences();
  if (!cl::ParseCommandLineOptions(
          argc, argv, "Compiles a function and its gradient, and runs them\n",
          &llvm::errs()))
    fail("the command line is not valid; see --help");

  Options options;
  options.program = program;
  options.entry = entry;
  options.inputDir = inputDir;
  options.outputDir = outputDir;
  options.inputs = inputs;
  options.cotangents = cotangents;
  options.tangents = tangents;
  options.wrt = wrt;
  options.device.kind = device;
  options.device.allowsTf32 = tf32;
  options.device.threads = getCount(threads, runtime::kMaxThreads);
  if (memoryLimit.getNumOccurrences())
    options.device.memoryLimit = parseBytes(memoryLimit);
  options.benchmark = getCount(benchmark, 100'000'000);
  options.optimize = !unoptimized;
  if (checkGrad.getNumOccurrences())
    parseCheckGrad(checkGrad, options);
  options.checkFinite = checkFinite;
  options.profile = profile;
  options.remarks = remarks;
  if (!tangents.empty() && (!cotangents.empty() || options.checkGrad))
    fail("--tangent asks for forward mode, but ",
         options.checkGrad ? "--check-grad" : "--cotangent",
         " for reverse mode");
  if (!cotangents.empty() && wrt.empty() && !options.checkGrad)
    fail("--cotangent needs --wrt, which says what to differentiate");
  return options;
}

} // namespace sgrad::run
