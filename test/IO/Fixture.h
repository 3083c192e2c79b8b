//===- Fixture.h - Reads tensors from strings -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TEST_IO_FIXTURE_H
#define SPARSEGRAD_TEST_IO_FIXTURE_H

#include "SparseGrad/IO/TensorFile.h"
#include "SparseGrad/Runtime/Interop.h"

#include <gmock/gmock.h>

namespace sgrad::io::testing {

using namespace runtime;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// All sizes are dynamic.
inline SgradType makeType(SgradLayout layout, SgradElement element = SGRAD_F64,
                          int rank = 2, int sparseRank = 2) {
  SgradType type{layout, element, rank, 0, {}, nullptr};
  type.sparseRank = layout >= SGRAD_COO ? sparseRank : 0;
  std::fill_n(type.shape, rank, -1);
  return type;
}

template <typename T = double>
std::vector<T> toVector(const Buffer &buffer) {
  EXPECT_EQ(buffer.getElement(), getElement<T>());
  return {buffer.getData<T>(), buffer.getData<T>() + buffer.getNumElements()};
}

class FileTest : public ::testing::Test {
protected:
  Tensor parse(const std::string &bytes,
               const SgradType &type = makeType(SGRAD_DENSE)) {
    return parseTensor(bytes, {"sample"}, type, *device);
  }

  std::vector<double> parseDense(const std::string &bytes) {
    return toVector(parse(bytes).values);
  }

  std::vector<int64_t> getCoordinates(const Tensor &tensor) {
    return toVector<int64_t>(getIndices(tensor, *device));
  }

  /// The message, which must name the file.
  std::string refuse(const std::string &bytes,
                     const SgradType &type = makeType(SGRAD_DENSE)) {
    try {
      parse(bytes, type);
    } catch (const Error &error) {
      EXPECT_THAT(error.what(), ::testing::StartsWith("sample: "));
      return error.what();
    }
    return "no failure";
  }

  Ref<Device> device = Device::open({DeviceKind::CPU, 0, int64_t(1) << 28});
};

} // namespace sgrad::io::testing

#endif // SPARSEGRAD_TEST_IO_FIXTURE_H
