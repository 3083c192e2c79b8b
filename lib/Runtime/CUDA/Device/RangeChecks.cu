//===- RangeChecks.cu - Range checks that do not wait ---------------------===//
//
// A check is one kernel, which writes the first offender to pinned host memory
// unless an earlier check has. A call that waits for its checks has such a log
// to itself. Late checks, and those in a CUDA graph, share one for each GPU, as
// do assertions.
//
//===----------------------------------------------------------------------===//

#include "CudaDevice.h"
#include "GraphHolds.h"
#include "Launch.cuh"
#include "RangeChecks.h"

#include <algorithm>
#include <tuple>

// Assertions here guard the user's data, so every build has them.
#undef NDEBUG
#include <cassert>

namespace sgrad::runtime::cuda {
namespace {

struct Bounds {
  explicit Bounds(const FindOutsideArgs &args)
      : low(args.low), high(args.high), exempt(args.exempt) {}

  __device__ bool operator()(double value, int64_t = 0) const {
    return (value >= low && value <= high) || value == exempt;
  }

  double low, high, exempt;
};

struct Fault {
  /// Counted from 1, and 0 while no check has failed.
  volatile int64_t check;
  int64_t offender, numbers[RangeChecks::kMaxNumbers];
};

/// Used during a `Stream::Turn`, and never destroyed.
struct Log {
  /// The site, the message and the type of the elements.
  using Check = std::tuple<std::string, std::string, SgradElement>;

  Log() {
    check(cudaHostAlloc(reinterpret_cast<void **>(&fault), sizeof(Fault),
                        cudaHostAllocMapped | cudaHostAllocPortable),
          "allocate pinned memory");
    fault->check = 0;
    check(cudaEventCreateWithFlags(&done, cudaEventDisableTiming),
          "create an event");
  }

  int64_t getNumber(const Check &key) {
    auto [entry, isNew] = numbers.try_emplace(key, checks.size() + 1);
    if (isNew)
      checks.push_back(&entry->first);
    return entry->second;
  }

  void report() const {
    if (!fault->check)
      return;
    std::atomic_thread_fence(std::memory_order_acquire);
    const auto &[site, message, element] = *checks[fault->check - 1];
    std::string text = formatRangeError(
        message.c_str(), {{}, &fault->offender, element, {}},
        {std::begin(fault->numbers), std::end(fault->numbers)});
    fault->check = 0;
    throw LocatedError(site + ": error: " + text);
  }

  Fault *fault = nullptr;
  /// Follows the last check that is still to be waited for, if `isPending`.
  cudaEvent_t done = nullptr;
  bool isPending = false;
  std::map<Check, int64_t> numbers;
  std::vector<const Check *> checks;
};

struct Logs {
  mutable Log late;
  mutable std::vector<Log *> unused;
};

const Logs &getLogs(const Stream &stream) {
  std::lock_guard<std::recursive_mutex> lock(stream.gpu.mutex);
  return stream.gpu.extras->memoize<Logs>({}, [&] {
    Gpu::Selection selection(stream.gpu);
    return Logs();
  });
}

/// What an assertion prints. Its text must be in the kernel.
enum class Assertion { None, InRange, Unchanged };

__device__ void failAssertion(Assertion assertion) {
  if (assertion == Assertion::InRange)
    assert(!"SparseGrad: an index or a value is out of range; "
            "sparsegrad.synchronize() says where");
  if (assertion == Assertion::Unchanged)
    assert(!"SparseGrad: an index tensor has changed under a CUDA graph, or "
            "where PyTorch cannot see it; sparsegrad.synchronize() says where");
}

/// What a kernel does about an offender.
struct Complaint {
  Fault *fault;
  int64_t check;
  Vector<int64_t, RangeChecks::kMaxNumbers> numbers;
  Assertion assertion;
};

template <typename T, typename Admits>
void noteOffender(Stream &stream, const Buffer &x, Complaint complaint,
                  Admits admits) {
  const T *data = x.getData<T>();
  forEach(stream, x.getNumElements(), [=] __device__(int64_t i) {
    if (admits(data[i], i))
      return;
    // Each offender looks back to the one before, so together they read once.
    for (int64_t before = i - 1; before >= 0; --before)
      if (!admits(data[before], before))
        return;
    if (Fault *fault = complaint.fault; !fault->check) {
      *reinterpret_cast<T *>(&fault->offender) = data[i];
      for (size_t k = 0; k < RangeChecks::kMaxNumbers; ++k)
        fault->numbers[k] = complaint.numbers.at[k];
      __threadfence_system();
      fault->check = complaint.check;
      __threadfence_system();
    }
    failAssertion(complaint.assertion);
  });
}

template <typename T>
struct Original {
  __device__ bool operator()(T value, int64_t i) const {
    return value == data[i];
  }
  const T *data;
};

class CudaRangeChecks final : public RangeChecks {
public:
  CudaRangeChecks(Stream &stream, bool isLate)
      : stream(&stream), logs(getLogs(stream)),
        log(isLate ? &logs.late : nullptr) {}

  ~CudaRangeChecks() override {
    if (!log || log == &logs.late || log->isPending)
      return;
    std::lock_guard<std::recursive_mutex> lock(stream->gpu.mutex);
    logs.unused.push_back(log);
  }

  void start(const FindOutsideArgs &args, const char *site, const char *message,
             const Shape &numbers) override {
    Stream::Turn turn(*stream);
    if (!log && logs.unused.empty()) {
      log = new Log;
    } else if (!log) {
      log = logs.unused.back();
      logs.unused.pop_back();
    }
    Complaint complaint = {log->fault,
                           log->getNumber({site, message, args.x.getElement()}),
                           {},
                           assertion};
    std::copy(numbers.begin(), numbers.end(), complaint.numbers.at);
    dispatchElement(args.x.getElement(), [&](auto zero) {
      noteOffender<decltype(zero)>(*stream, args.x, complaint, Bounds(args));
    });
    if (turn.isCapturing())
      return;
    check(cudaEventRecord(log->done, turn.get()), "record an event");
    log->isPending = true;
  }

  void assertIdentical(const AreIdenticalArgs &pair,
                       const char *site) override {
    constexpr const char *kMessage =
        "an index tensor has changed, but this call used the work that was "
        "kept for its old contents; capture a CUDA graph again after any "
        "change, and outside one change the tensor only by PyTorch's own ops, "
        "not through '.data' or another library";
    Stream::Turn turn(*stream);
    SgradElement element = pair.rhs.getElement();
    Complaint complaint = {logs.late.fault,
                           logs.late.getNumber({site, kMessage, element}),
                           {},
                           Assertion::Unchanged};
    dispatchElement(element, [&](auto zero) {
      using T = decltype(zero);
      if constexpr (std::is_integral_v<T>)
        noteOffender<T>(*stream, pair.rhs, complaint,
                        Original<T>{pair.lhs.getData<T>()});
      else
        fail("the keys of kept work must be integers");
    });
  }

  void turnIntoAssertions() override {
    log = &logs.late;
    assertion = Assertion::InRange;
  }

  void report(bool waits) override {
    if (!log)
      return;
    std::lock_guard<std::recursive_mutex> lock(stream->gpu.mutex);
    if (waits && log->isPending) {
      stream->refuseCapture("wait for a range check");
      if (cudaEventQuery(log->done) != cudaSuccess) {
        static_cast<void>(cudaGetLastError());
        check(cudaEventSynchronize(log->done), "finish its work");
      }
      log->isPending = false;
    }
    log->report();
  }

private:
  Ref<Stream> stream;
  const Logs &logs;
  /// Null until a call that waits has started a check.
  Log *log;
  Assertion assertion = Assertion::None;
};

template <typename T>
int64_t findFirstOutside(Stream &stream, const FindOutsideArgs &args) {
  const T *data = args.x.getData<T>();
  Bounds range(args);
  return findFirst(stream, args.x.getNumElements(),
                   [=] __device__(int64_t i) { return !range(data[i]); });
}

} // namespace

void CudaDevice::reportLateChecks() const {
  const Logs &logs = getLogs(*stream);
  std::lock_guard<std::recursive_mutex> lock(stream->gpu.mutex);
  logs.late.report();
}

Ref<RangeChecks> CudaDevice::openRangeChecks() {
  // The call's arguments may come from one that has failed.
  reportLateChecks();
  releaseGraphHolds();
  return makeRef<CudaRangeChecks>(*stream,
                                  getOptions().checksLate || isCapturing());
}

static int64_t findOutside(CudaDevice &device, const FindOutsideArgs &args) {
  return dispatchElement(args.x.getElement(), [&](auto zero) {
    return findFirstOutside<decltype(zero)>(device.getStream(), args);
  });
}

static const RegisterKernels<findOutside> registration;

} // namespace sgrad::runtime::cuda
