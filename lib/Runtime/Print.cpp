//===- Print.cpp - Types and buffers as text ------------------------------===//

#include "SparseGrad/Runtime/Call.h"

namespace sgrad::runtime {

std::string formatType(const SgradType &type) {
  if (type.layout == SGRAD_RULEBOOK)
    return "!sgrad.rulebook";
  std::string element = getElementName(type.element);
  if (type.layout == SGRAD_SCALAR)
    return element;
  std::string text = "tensor<";
  if (type.rank > 0)
    text += formatShape({type.shape, type.shape + type.rank}) + "x";
  text += element;
  if (type.layout != SGRAD_DENSE)
    text += type.layout == SGRAD_COO   ? ", coo"
            : type.layout == SGRAD_CSR ? ", csr"
                                       : ", csc";
  if (type.layout != SGRAD_DENSE && type.sparseRank != type.rank)
    text += " over " + std::to_string(type.sparseRank) + " dimensions";
  return text + ">";
}

static void printSlice(std::ostream &out, const Buffer &buffer, int dim,
                       int64_t position, bool abridged) {
  if (dim == buffer.getRank())
    return dispatchElement(buffer.getElement(), [&](auto zero) {
      out << +buffer.getData<decltype(zero)>()[position];
    });
  constexpr int64_t kEdge = 3;
  int64_t size = buffer.getSize(dim);
  out << '[';
  for (int64_t index = 0; index < size; ++index) {
    if (index > 0)
      out << ", ";
    if (abridged && size > 2 * kEdge && index == kEdge) {
      out << "..., ";
      index = size - kEdge;
    }
    printSlice(out, buffer, dim + 1, position * size + index, abridged);
  }
  out << ']';
}

void printBuffer(std::ostream &out, const Buffer &buffer) {
  constexpr int64_t kMostElements = 100;
  int64_t count = buffer.getNumElements();
  printSlice(out, buffer, 0, 0, count > kMostElements || count == 0);
}

} // namespace sgrad::runtime
