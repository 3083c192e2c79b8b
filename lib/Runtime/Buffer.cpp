//===- Buffer.cpp - A dense array that owns its storage -------------------===//

#include "SparseGrad/Runtime/Buffer.h"

#include <algorithm>

namespace sgrad::runtime {

void throwError(const std::string &message) { throw Error(message); }

void checkRank(const Shape &shape) {
  if (shape.size() > SGRAD_MAX_RANK)
    fail("a tensor has at most ", int(SGRAD_MAX_RANK),
         " dimensions, but this has ", shape.size());
}

void checkSizes(const Shape &shape) {
  for (int64_t size : shape)
    if (size < 0)
      fail("a size must not be negative, but got ", size);
}

int64_t getNumElements(const Shape &shape) {
  checkSizes(shape);
  // The other sizes of an empty array must multiply too: strides are made of
  // them.
  int64_t count = 1;
  bool empty = false;
  for (int64_t size : shape) {
    empty |= size == 0;
    count = checkedProduct(count, std::max<int64_t>(size, 1));
  }
  return empty ? 0 : count;
}

static constexpr bool isInOrder() {
  for (size_t i = 0; i < std::size(kElements); ++i)
    if (size_t(kElements[i].element) != i)
      return false;
  return true;
}
static_assert(isInOrder(), "the table must follow the order of SgradElement");

const ElementInfo &getElementInfo(SgradElement element) {
  if (size_t(element) >= std::size(kElements))
    fail("the element type ", int(element), " is unknown");
  return kElements[element];
}

int64_t getElementBytes(SgradElement element) {
  return getElementInfo(element).bytes;
}

const char *getElementName(SgradElement element) {
  return getElementInfo(element).name;
}

std::string formatShape(const Shape &shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : "x") + (size < 0 ? "?" : std::to_string(size));
  return shape.empty() ? "scalar" : text;
}

Buffer::Buffer(const SgradBuffer *view) {
  if (!view)
    return;
  SGRAD_ASSERT(view->rank >= 0 && view->rank <= SGRAD_MAX_RANK &&
               "not a buffer");
  owner = view->owner;
  this->view = {view->owner, view->data, view->element, view->rank, {}};
  std::copy_n(view->shape, view->rank, this->view.shape);
}

Buffer::Buffer(Ref<Object> owner, void *data, SgradElement element,
               const Shape &shape)
    : owner(std::move(owner)) {
  checkRank(shape);
  view = {this->owner.get(), data, element, int32_t(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), view.shape);
}

int64_t Buffer::getNumElements(int begin, int end) const {
  SGRAD_ASSERT(begin >= 0 && end <= view.rank && "no such dimensions");
  int64_t count = 1;
  for (int dim = begin; dim < end; ++dim)
    count *= view.shape[dim];
  return count;
}

} // namespace sgrad::runtime
