//===- Accesses.cpp - Loads and stores ------------------------------------===//
//
// A global address is the host's, so the pages of Memory.h catch an access that
// is out of bounds or too late.
//
//===----------------------------------------------------------------------===//

#include "Statement.h"

namespace simt::ptx {
namespace {

constexpr unsigned kMaxAccessBytes = 16;

struct Access {
  /// Of one element, as an integer.
  Type type;
  std::vector<RegisterId> elements;
  RegisterId base;
  int64_t offset;
  bool isLocal;

  unsigned getBytes() const { return type.getBytes() * elements.size(); }

  /// Checks and counts the lanes' addresses.
  Register locate(Warp &warp, Lanes lanes, Traffic Counters::*traffic) const {
    Register addresses = warp[base];
    for (Word &address : addresses)
      address += offset;
    Word bits = 0, bytes = getBytes();
    for (Word lane = 0; lane < kWarpSize; ++lane)
      bits |= addresses[lane] & -(lanes >> lane & 1);
    if (bits % bytes != 0)
      fault("misaligned access");
    if (isLocal)
      forEachLane(lanes, [&](size_t lane) {
        if (addresses[lane] - warp.getLocalMemory(lane) >=
            warp.function.localBytes)
          fault("out-of-bounds access to local memory");
      });
    else if (warp.counters)
      (warp.counters->*traffic).add(addresses.data(), lanes, bytes);
    return addresses;
  }
};

template <typename T>
Action load(const Access &access) {
  return [=](Warp &warp, Lanes lanes) {
    Register addresses = access.locate(warp, lanes, &Counters::loads);
    Type type = access.type;
    for (size_t i = 0; i < access.elements.size(); ++i) {
      Register &element = warp[access.elements[i]];
      forEachLane(lanes, [&](size_t lane) {
        element[lane] = type.extend(reinterpret_cast<T *>(addresses[lane])[i]);
      });
    }
  };
}

template <typename T>
Action store(const Access &access) {
  return [=](Warp &warp, Lanes lanes) {
    Register addresses = access.locate(warp, lanes, &Counters::stores);
    for (size_t i = 0; i < access.elements.size(); ++i) {
      const Register &element = warp[access.elements[i]];
      for (unsigned turn = 0; turn < kWarpSize; ++turn)
        if (unsigned lane = turn ^ warp.storeOrder; contains(lanes, lane))
          reinterpret_cast<T *>(addresses[lane])[i] = T(element[lane]);
    }
  };
}

/// `access.base` is the first register of the parameter.
Action accessParameter(const Access &access, bool isLoad) {
  return [=](Warp &warp, Lanes lanes) {
    Type type = access.type;
    size_t offset = access.offset;
    for (RegisterId id : access.elements) {
      Register &element = warp[id], &slot = warp[access.base + offset / 8];
      unsigned shift = offset % 8 * 8;
      if (isLoad)
        forEachLane(lanes, [&](size_t lane) {
          element[lane] = type.extend(slot[lane] >> shift);
        });
      else
        forEachLane(lanes, [&](size_t lane) {
          slot[lane] &= ~(type.mask << shift);
          slot[lane] |= (element[lane] & type.mask) << shift;
        });
      offset += type.getBytes();
    }
  };
}

} // namespace

Action decodeAccess(Statement &s) {
  bool isLoad = s.opcode == "ld";
  if (!isLoad && s.opcode != "st")
    return nullptr;
  s.expectOperands(2);
  const Operand &address = s.operands[isLoad], &value = s.operands[!isLoad];
  size_t count = s.take("v4") ? 4 : s.take("v2") ? 2 : 1;
  if (!address.offset || value.offset || value.registers.size() != count)
    refuse("an access needs an address, and a register for each element");
  Access access = {s.takeType(), value.registers, address.registers.front(),
                   *address.offset, s.take("local")};
  if (access.type.count > 1 || access.type.bits < 8 ||
      access.getBytes() > kMaxAccessBytes)
    return nullptr;

  if (s.take("param")) {
    if (access.offset < 0 || size_t(access.offset) + access.getBytes() >
                                 8 * address.registers.size())
      refuse("an access is outside its parameter");
    s.cost = 0;
    return accessParameter(access, isLoad);
  }
  // Caches are not modelled.
  for (const char *modifier : {"global", "const", "nc", "ca", "cg", "cs"})
    s.take(modifier);
  switch (access.type.bits) {
  case 8:
    return isLoad ? load<uint8_t>(access) : store<uint8_t>(access);
  case 16:
    return isLoad ? load<uint16_t>(access) : store<uint16_t>(access);
  case 32:
    return isLoad ? load<uint32_t>(access) : store<uint32_t>(access);
  default:
    return isLoad ? load<uint64_t>(access) : store<uint64_t>(access);
  }
}

} // namespace simt::ptx
