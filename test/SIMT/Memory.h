//===- Memory.h - Device memory that host code cannot touch -----*- C++ -*-===//
//
// Each allocation ends at an inaccessible page, so it is aligned only as far as
// its size is. Addresses are reused as late as possible.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_MEMORY_H
#define SPARSEGRAD_SIMT_MEMORY_H

#include <cstddef>

namespace simt {

/// Reserves addresses, or gives null if the device is full.
void *reserve(size_t bytes);
bool isDeviceAddress(const void *address);

/// While one exists, the committed allocations can be read and written.
class DeviceAccess {
public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess &) = delete;
  DeviceAccess &operator=(const DeviceAccess &) = delete;
  ~DeviceAccess();
};

/// These two need a `DeviceAccess`.
void commit(void *data);
void release(void *data);

} // namespace simt

#endif // SPARSEGRAD_SIMT_MEMORY_H
