//===- Versioned.cpp - DLPack's versioned tensors -------------------------===//
//
// The rest of the C interface takes and gives the older struct, so each of the
// two can wrap the other.
//
//===----------------------------------------------------------------------===//

#include "DLPack.h"
#include "Handles.h"

#include <dlpack/dlpack.h>

namespace sgrad::capi {
namespace {

/// The layout of `DLManagedTensorVersioned` in all of DLPack 1.x. Debian 12's
/// header is too old to have it. Any version has the fields up to `deleter`.
struct Versioned {
  static constexpr uint32_t kMajor = 1;
  static constexpr uint64_t kReadOnly = 1;

  uint32_t major, minor;
  void *context;
  void (*deleter)(Versioned *);
  uint64_t flags;
  DLTensor view;
};

template <typename Array>
using Owned = std::unique_ptr<Array, void (*)(Array *)>;

/// An array without a deleter is only borrowed, and may be gone by then.
template <typename Array>
Owned<Array> own(Array *array) {
  if (array && array->deleter)
    return {array, array->deleter};
  return {array, [](Array *) {}};
}

struct Downgraded {
  static void destroy(DLManagedTensor *self) {
    delete static_cast<Downgraded *>(self->manager_ctx);
  }

  Owned<Versioned> source;
  bool isReadOnly;
  DLManagedTensor array = {source->view, this, destroy};
};

struct Upgraded {
  static void destroy(Versioned *self) {
    delete static_cast<Upgraded *>(self->context);
  }

  Owned<DLManagedTensor> source;
  Versioned array = {Versioned::kMajor,    /*minor=*/0,      this, destroy,
                     Versioned::kReadOnly, source->dl_tensor};
};

} // namespace

bool isReadOnly(const DLManagedTensor &array) {
  return array.deleter == Downgraded::destroy &&
         static_cast<const Downgraded *>(array.manager_ctx)->isReadOnly;
}

} // namespace sgrad::capi

using namespace sgrad::capi;

SgradError *sgradArrayFromVersioned(DLManagedTensorVersioned *versioned,
                                    DLManagedTensor **array) {
  Owned<Versioned> source = own(reinterpret_cast<Versioned *>(versioned));
  return create(array, [&] {
    if (require(source.get(), "versioned")->major != Versioned::kMajor)
      sgrad::runtime::fail("'versioned' is of DLPack ", source->major, ".",
                           source->minor, ", but must be of 1.x");
    bool isReadOnly = source->flags & Versioned::kReadOnly;
    return &(new Downgraded{std::move(source), isReadOnly})->array;
  });
}

SgradError *sgradArrayToVersioned(DLManagedTensor *array,
                                  DLManagedTensorVersioned **versioned) {
  Owned<DLManagedTensor> source = own(array);
  return create(versioned, [&] {
    require(array, "array");
    return reinterpret_cast<DLManagedTensorVersioned *>(
        &(new Upgraded{std::move(source)})->array);
  });
}
