//===- Driver.cpp - All of sgrad-run, as a library ------------------------===//

#include "Driver.h"
#include "Arguments.h"
#include "GradientCheck.h"
#include "Report.h"

#include "SparseGrad/IO/TensorFile.h"
#include "SparseGrad/IO/Tool.h"

#include <chrono>
#include <iostream>

namespace sgrad::run {

using namespace runtime;

template <typename Fn>
static double measureMilliseconds(Fn &&fn) {
  auto start = std::chrono::steady_clock::now();
  fn();
  auto elapsed = std::chrono::steady_clock::now() - start;
  return std::chrono::duration<double, std::milli>(elapsed).count();
}

static Tensors transferAll(Tensors tensors, Device &from, Device &to) {
  for (Tensor &tensor : tensors)
    tensor = transfer(tensor, from, to);
  return tensors;
}

/// Calls get a device of their own, whose peak leaves out the reading of files.
static Ref<Device> openForCalls(DeviceOptions options, const Device &host) {
  if (options.kind == DeviceKind::CPU && options.memoryLimit > 0)
    options.memoryLimit =
        std::max<int64_t>(1, options.memoryLimit - host.getMemoryUse().current);
  return Device::open(options);
}

/// Completes `arguments` with cotangents, if none were given.
static void runGradientCheck(const Program &program, Options options,
                             Tensors &arguments, Device &host) {
  Ref<Device> device = openForCalls(options.device, host);
  std::ostream discarded(nullptr);
  auto evaluator = [&](const Program &callee) -> Evaluate {
    return [&](const Tensors &values) {
      return transferAll(call(*callee.function, *device,
                              transferAll(values, host, *device), {&discarded}),
                         *device, host);
    };
  };
  if (arguments.size() == program.getNumParameters()) {
    options.wrt.clear();
    options.checkGrad = false;
    Program primal = compileProgram(options);
    for (Tensor &cotangent : drawCotangents(evaluator(primal)(arguments), host))
      arguments.push_back(std::move(cotangent));
  }
  checkGradients(program, evaluator(program), arguments, options.gradTolerance,
                 host, std::cout);
}

static void execute(const Options &options) {
  Program program;
  double compileTime =
      measureMilliseconds([&] { program = compileProgram(options); });

  DeviceOptions hostOptions = options.device;
  hostOptions.kind = DeviceKind::CPU;
  Ref<Device> host = Device::open(hostOptions);
  Tensors arguments = readArguments(program, options, *host);
  if (!options.outputDir.empty())
    io::prepareDirectory(options.outputDir, program.outputNames);
  if (options.checkGrad)
    runGradientCheck(program, options, arguments, *host);

  Ref<Device> device = openForCalls(options.device, *host);
  arguments = transferAll(std::move(arguments), *host, *device);
  Profile profile;
  CallOptions callOptions{nullptr, options.profile ? &profile : nullptr};
  Tensors results;
  std::vector<double> times(std::max(options.benchmark, 1));
  for (double &time : times) {
    results.clear();
    device->synchronize();
    time = measureMilliseconds([&] {
      results = call(*program.function, *device, arguments, callOptions);
      device->synchronize();
    });
  }
  int64_t peakBytes = device->getMemoryUse().peak;

  std::vector<io::NamedTensor> outputs;
  outputs.reserve(results.size());
  for (size_t k = 0; k < results.size(); ++k)
    outputs.push_back({program.outputNames[k],
                       transfer(results[k], *device, *host),
                       program.blocks[arguments.size() + k]});
  if (options.outputDir.empty())
    for (const io::NamedTensor &output : outputs)
      printTensor(std::cout, output.name, output.tensor, *host);
  if (options.profile)
    printProfile(std::cout, profile);
  if (options.benchmark > 0)
    printBenchmark(std::cout, compileTime, times, peakBytes);
  if (!std::cout.flush())
    fail("cannot write to the standard output");
  if (!options.outputDir.empty())
    io::writeTensors(options.outputDir, outputs, *host);
}

int runCommandLine(int argc, char **argv) {
  return io::runTool([&] { execute(parseCommandLine(argc, argv)); });
}

} // namespace sgrad::run
