//===- Memory.h - Device memory that host code cannot touch -----*- C++ -*-===//
//
// Each allocation ends at an inaccessible page, but for the poison that aligns
// it to 16 bytes. Addresses are reused as late as possible.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_MEMORY_H
#define SPARSEGRAD_SIMT_MEMORY_H

#include <cstddef>

namespace simt {

/// Reserves addresses, or gives null if the device is full.
void *reserve(size_t bytes, int device);
bool isDeviceAddress(const void *address);
/// The GPU whose allocation holds `address`, or -1.
int findDevice(const void *address);

/// While one exists, the committed allocations of one GPU can be read and
/// written.
class DeviceAccess {
public:
  explicit DeviceAccess(int device);
  DeviceAccess(const DeviceAccess &) = delete;
  DeviceAccess &operator=(const DeviceAccess &) = delete;
  ~DeviceAccess();
};

/// These three need a `DeviceAccess`. The first extends it to a copy's source.
void expose(const void *address);
void commit(void *data);
void release(void *data);

} // namespace simt

#endif // SPARSEGRAD_SIMT_MEMORY_H
