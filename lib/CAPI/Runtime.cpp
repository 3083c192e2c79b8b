//===- Runtime.cpp - Calling compiled functions from C --------------------===//

#include "DLPack.h"
#include "Handles.h"

#include "SparseGrad/Runtime/Call.h"
#include "SparseGrad/Runtime/Interop.h"

#include <algorithm>
#include <set>

using namespace sgrad::capi;
using namespace sgrad::runtime;

static SgradError outOfMemory{"out of memory"};

SgradError *sgrad::capi::makeError(const char *message) noexcept {
  try {
    return new SgradError{message};
  } catch (const std::bad_alloc &) {
    return &outOfMemory;
  }
}

const char *sgradErrorGetMessage(const SgradError *error) {
  return error ? error->message.c_str() : "";
}

void sgradErrorDestroy(SgradError *error) {
  if (error != &outOfMemory)
    delete error;
}

SgradError *sgradErrorCreate(const char *message) {
  return makeError(message ? message : "");
}

//===-- Devices -----------------------------------------------------------===//

static Device &unwrap(const SgradDevice *device) {
  return *require(device, "device")->device;
}

static SgradError *open(const DeviceOptions &options, SgradDevice **device) {
  return create(device, [&] { return new SgradDevice{Device::open(options)}; });
}

SgradError *sgradDeviceOpenCpu(int threads, int64_t memoryLimit,
                               SgradDevice **device) {
  return open({DeviceKind::CPU, threads, memoryLimit}, device);
}

SgradError *sgradDeviceOpenCuda(void *stream, int64_t memoryLimit,
                                SgradDevice **device) {
  return open({DeviceKind::CUDA, 0, memoryLimit, stream}, device);
}

SgradError *sgradDeviceOpenCudaWith(int ordinal, void *stream,
                                    int64_t memoryLimit, unsigned flags,
                                    SgradDevice **device) {
  return create(device, [&] {
    if (flags & ~unsigned(SGRAD_ALLOW_TF32 | SGRAD_CHECK_LATE))
      fail("the flags ", flags, " hold an unknown one");
    return new SgradDevice{Device::open(
        {DeviceKind::CUDA, 0, memoryLimit, stream, ordinal,
         bool(flags & SGRAD_ALLOW_TF32), bool(flags & SGRAD_CHECK_LATE)})};
  });
}

SgradError *sgradDeviceSynchronize(SgradDevice *device) {
  return guard([&] { unwrap(device).synchronize(); });
}

void sgradDeviceDestroy(SgradDevice *device) { delete device; }

//===-- Tensors -----------------------------------------------------------===//

/// `make` takes the device and its options.
template <typename Make>
static SgradError *createTensor(SgradDevice *handle, SgradTensor **tensor,
                                Make &&make) {
  return create(tensor, [&] {
    Device &device = unwrap(handle);
    return new SgradTensor{&device, make(device, device.getOptions())};
  });
}

/// A scalar is on the host, whatever its device.
static DeviceOptions getPlace(const SgradTensor &handle) {
  return handle.tensor.deviceKind == DeviceKind::CPU
             ? DeviceOptions()
             : handle.device->getOptions();
}

static Shape makeShape(int rank, const int64_t *shape) {
  if (rank < 1 || rank > SGRAD_MAX_RANK)
    fail("a sparse tensor has 1 to ", int(SGRAD_MAX_RANK),
         " dimensions, but got ", rank);
  require(shape, "shape");
  return {shape, shape + rank};
}

SgradError *sgradTensorFromDense(SgradDevice *device, DLManagedTensor *values,
                                 SgradTensor **tensor) {
  ForeignArray data(values, "values");
  return createTensor(device, tensor,
                      [&](Device &on, const DeviceOptions &place) {
                        return makeDense(on, data.take(place));
                      });
}

SgradError *sgradTensorFromCoo(SgradDevice *device, int rank,
                               const int64_t *shape, DLManagedTensor *indices,
                               DLManagedTensor *values, SgradTensor **tensor) {
  ForeignArray coordinates(indices, "indices"), data(values, "values");
  return createTensor(
      device, tensor, [&](Device &on, const DeviceOptions &place) {
        return makeCoo(on, makeShape(rank, shape), coordinates.take(place),
                       data.take(place));
      });
}

static SgradError *
createCompressed(decltype(makeCsr) *make, SgradDevice *device, int rank,
                 const int64_t *shape, DLManagedTensor *offsets,
                 DLManagedTensor *indices, DLManagedTensor *values,
                 SgradTensor **tensor) {
  ForeignArray outer(offsets, "offsets"), inner(indices, "indices");
  ForeignArray data(values, "values");
  return createTensor(
      device, tensor, [&](Device &on, const DeviceOptions &place) {
        return make(on, makeShape(rank, shape), outer.take(place),
                    inner.take(place), data.take(place));
      });
}

SgradError *sgradTensorFromCsr(SgradDevice *device, int rank,
                               const int64_t *shape, DLManagedTensor *offsets,
                               DLManagedTensor *columns,
                               DLManagedTensor *values, SgradTensor **tensor) {
  return createCompressed(makeCsr, device, rank, shape, offsets, columns,
                          values, tensor);
}

SgradError *sgradTensorFromCsc(SgradDevice *device, int rank,
                               const int64_t *shape, DLManagedTensor *offsets,
                               DLManagedTensor *rows, DLManagedTensor *values,
                               SgradTensor **tensor) {
  return createCompressed(makeCsc, device, rank, shape, offsets, rows, values,
                          tensor);
}

SgradError *sgradTensorWithValues(const SgradTensor *sparse,
                                  DLManagedTensor *values,
                                  SgradTensor **tensor) {
  ForeignArray data(values, "values");
  return create(tensor, [&] {
    const Tensor &source = require(sparse, "sparse")->tensor;
    return new SgradTensor{sparse->device,
                           withValues(source, data.take(getPlace(*sparse)))};
  });
}

SgradError *sgradTensorTransfer(const SgradTensor *source, SgradDevice *device,
                                SgradTensor **tensor) {
  return createTensor(device, tensor, [&](Device &to, const DeviceOptions &) {
    require(source, "source");
    return transfer(source->tensor, *source->device, to);
  });
}

void sgradTensorDestroy(SgradTensor *tensor) { delete tensor; }

int sgradTensorGetRank(const SgradTensor *tensor) {
  return getType(tensor->tensor).rank;
}

int64_t sgradTensorGetSize(const SgradTensor *tensor, int dim) {
  SgradType type = getType(tensor->tensor);
  return dim >= 0 && dim < type.rank ? type.shape[dim] : -1;
}

int sgradTensorIsSparse(const SgradTensor *tensor) {
  return bool(tensor->tensor.pattern);
}

int sgradTensorIsRulebook(const SgradTensor *tensor) {
  return bool(tensor->tensor.rulebook);
}

static SgradError *exportPart(Buffer (*get)(const Tensor &, Device &),
                              const SgradTensor *handle,
                              DLManagedTensor **array) {
  return create(array, [&] {
    const Tensor &tensor = require(handle, "tensor")->tensor;
    if (tensor.rulebook)
      fail("a rulebook has no arrays; 'sgrad.rulebook_pairs' lists its pairs");
    return exportBuffer(get(tensor, *handle->device), getPlace(*handle));
  });
}

SgradError *sgradTensorGetValues(const SgradTensor *tensor,
                                 DLManagedTensor **values) {
  return exportPart([](const Tensor &whole, Device &) { return whole.values; },
                    tensor, values);
}

SgradError *sgradTensorGetIndices(const SgradTensor *sparse,
                                  DLManagedTensor **indices) {
  return exportPart(getIndices, sparse, indices);
}

SgradError *sgradTensorGetOffsets(const SgradTensor *sparse,
                                  DLManagedTensor **offsets) {
  return exportPart(getOffsets, sparse, offsets);
}

//===-- Calls -------------------------------------------------------------===//

/// C has no scalars of its own: a tensor of rank 0 on the CPU serves as one.
static void takeAsScalarIfWanted(Tensor &value, const SgradType &wanted) {
  if (wanted.layout == SGRAD_SCALAR && value.layout == SGRAD_DENSE &&
      value.values.getRank() == 0 && value.deviceKind == DeviceKind::CPU)
    value.layout = SGRAD_SCALAR;
}

int sgradFunctionGetNumParameters(const SgradFunction *function) {
  return function->numParameters;
}

int sgradFunctionGetNumResults(const SgradFunction *function) {
  return function->numResults;
}

SgradError *sgradCall(const SgradFunction *function, SgradDevice *device,
                      int numArguments, SgradTensor *const *arguments,
                      int numResults, SgradTensor **results) {
  return sgradCallDonating(function, device, numArguments, arguments, 0,
                           nullptr, numResults, results);
}

SgradError *sgradCallDonating(const SgradFunction *function,
                              SgradDevice *device, int numArguments,
                              SgradTensor *const *arguments, int numDonated,
                              const int *donated, int numResults,
                              SgradTensor **results) {
  // `results` may overlap `arguments`, so it is written last.
  std::vector<std::unique_ptr<SgradTensor>> handles;
  SgradError *error = guard([&] {
    checkAbiVersion(*require(function, "function"));
    if (numResults != function->numResults)
      fail("@", function->name, " has ", function->numResults,
           " results, but there is room for ", numResults);
    if (numResults > 0)
      require(results, "results");
    std::vector<bool> isDonated(std::max(numArguments, 0));
    for (int k = 0; k < numDonated; ++k) {
      int position = require(donated, "donated")[k];
      if (position < 0 || position >= numArguments)
        fail("cannot donate argument ", position, " of ", numArguments);
      isDonated[position] = true;
    }
    std::vector<Tensor> values;
    for (int i = 0; i < numArguments; ++i) {
      const Tensor &given =
          require(require(arguments, "arguments")[i], "argument")->tensor;
      bool mayOverwrite = isDonated[i] && !isReadOnly(given.values);
      Tensor &value = values.emplace_back(mayOverwrite ? donate(given) : given);
      if (i < function->numParameters)
        takeAsScalarIfWanted(value, function->types[i]);
    }
    Device &on = unwrap(device);
    for (Tensor &value : call(*function, on, values, device->options))
      handles.push_back(std::make_unique<SgradTensor>(
          SgradTensor{device->device, std::move(value)}));
  });
  for (int i = 0; results && i < numResults; ++i)
    results[i] = error ? nullptr : handles[i].release();
  return error;
}

//===-- External functions ------------------------------------------------===//

static std::vector<Tensor> callExternal(SgradExternal function, void *userData,
                                        SgradDevice *device,
                                        const ExternalCall &call) {
  // A result may be one of the arguments, or another result.
  struct Handles : std::set<SgradTensor *> {
    ~Handles() { std::for_each(begin(), end(), sgradTensorDestroy); }
  } owned;
  std::vector<SgradTensor *> arguments, results(call.resultTypes.size());
  for (const Tensor &argument : call.arguments)
    owned.insert(
        arguments.emplace_back(new SgradTensor{device->device, argument}));
  std::unique_ptr<SgradError, void (*)(SgradError *)> error(
      function(userData, device, int(arguments.size()), arguments.data(),
               int(results.size()), results.data()),
      sgradErrorDestroy);
  owned.insert(results.begin(), results.end());
  if (error)
    fail(error->message);

  std::vector<Tensor> tensors;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i])
      fail("it left result ", i, " null");
    takeAsScalarIfWanted(tensors.emplace_back(results[i]->tensor),
                         call.resultTypes[i]);
  }
  return tensors;
}

SgradError *sgradDeviceRegisterExternal(SgradDevice *device, const char *name,
                                        SgradExternal function,
                                        void *userData) {
  return guard([&] {
    require(function, "function");
    require(device, "device")->options.externals[require(name, "name")] =
        [=](const ExternalCall &call) {
          return callExternal(function, userData, device, call);
        };
  });
}
