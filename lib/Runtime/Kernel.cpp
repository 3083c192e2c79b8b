//===- Kernel.cpp - Registering and calling kernels -----------------------===//

#include "SparseGrad/Runtime/Kernels/Pattern.h"

#include <unordered_map>

namespace sgrad::runtime {

using KernelTable = std::unordered_map<std::string_view, detail::AnyKernel>;

/// A table is filled while its library loads, before any such device exists, so
/// it needs no lock. It is never destroyed, as threads may outlive `main`.
static KernelTable &getTable(DeviceKind kind) {
  static auto &cpu = *new KernelTable, &cuda = *new KernelTable;
  return kind == DeviceKind::CUDA ? cuda : cpu;
}

void detail::addKernel(DeviceKind kind, std::string_view name,
                       AnyKernel kernel) {
  bool isNew = getTable(kind).emplace(name, kernel).second;
  SGRAD_ASSERT(isNew && "a device has two kernels for one op");
}

detail::AnyKernel detail::findKernel(DeviceKind kind, std::string_view name) {
  const KernelTable &table = getTable(kind);
  auto found = table.find(name);
  if (found == table.end())
    fail("the ", kind == DeviceKind::CUDA ? "CUDA" : "CPU",
         " device has no kernel for 'sgrad_rt.", name, "'");
  return found->second;
}

Coalesced Device::fromCoordinates(const Buffer &coordinates,
                                  const Shape &shape) {
  return kernels::fromCoordinates(*this, {coordinates, shape});
}

Coalesced Device::fromOffsets(const Buffer &offsets, const Buffer &columns,
                              const Shape &shape) {
  return kernels::fromOffsets(*this, {offsets, columns, shape});
}

Buffer Device::getCoordinates(const Pattern &pattern, int level) {
  return kernels::coordinates(*this, {pattern, level});
}

Buffer Device::align(const Buffer &values, const Pattern &from,
                     const Pattern &to) {
  return kernels::align(*this, {values, from, to});
}

} // namespace sgrad::runtime
