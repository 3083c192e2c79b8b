//===- DeviceTest.cpp - A fixture for tests of any device -----------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sys/mman.h>
#include <unistd.h>

namespace sgrad::runtime::test {

Shape ConvSettings::getOutputShape(const Shape &x, const Shape &weight) const {
  Shape y{x[0], weight[0]};
  for (size_t i = 0; i < stride.size(); ++i)
    y.push_back(
        (x[i + 2] + 2 * padding[i] - dilation[i] * (weight[i + 2] - 1) - 1) /
            stride[i] +
        1);
  return y;
}

Ref<const Rulebook> findRulebook(Device &device, const Pattern &sites,
                                 const SiteWindow &window) {
  auto toShape = [](const auto &list) {
    return Shape(list.begin(), list.end());
  };
  if (window.generative)
    return kernels::generativeRulebook(
        device, {sites, concat(toShape(window.size), toShape(window.extents)),
                 toShape(window.dilation), toShape(window.padding),
                 toShape(window.stride)});
  return kernels::rulebook(device,
                           {sites, toShape(window.size), window.ceilMode,
                            toShape(window.dilation), toShape(window.padding),
                            toShape(window.stride), window.submanifold});
}

std::vector<Shape> listShapes(int rank, const Shape &sizes) {
  if (rank == 0)
    return {Shape()};
  std::vector<Shape> shapes;
  for (const Shape &start : listShapes(rank - 1, sizes))
    for (int64_t size : sizes)
      shapes.push_back(concat(start, {size}));
  return shapes;
}

Shape concat(Shape lhs, const Shape &rhs) {
  lhs.insert(lhs.end(), rhs.begin(), rhs.end());
  return lhs;
}

std::string getError(const std::function<void()> &fn) {
  try {
    fn();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

namespace {

/// Host memory between two pages that cannot be touched.
class GuardedPages : public Object {
public:
  explicit GuardedPages(int64_t bytes)
      : size(((bytes + kPage - 1) / kPage + 2) * kPage),
        start(static_cast<char *>(mmap(nullptr, size, PROT_NONE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    if (start == MAP_FAILED ||
        mprotect(start + kPage, size - 2 * kPage, PROT_READ | PROT_WRITE) != 0)
      fail("cannot map ", bytes, " bytes");
  }
  ~GuardedPages() override { munmap(start, size); }

  char *getEnd() const { return start + size - kPage; }

private:
  static inline const int64_t kPage = getpagesize();
  int64_t size;
  char *start;
};

} // namespace

/// As little as a caller may give: no data if it is empty, and no byte to spare
/// otherwise. The host harness lays out a GPU's memory in this way itself.
static Buffer allocateOperand(Device &device, SgradElement element,
                              const Shape &shape) {
  int64_t bytes = getNumElements(shape) * getElementBytes(element);
  if (bytes == 0)
    return {nullptr, nullptr, element, shape};
  if (device.getOptions().kind != DeviceKind::CPU)
    return device.allocate(element, shape);
  auto pages = makeRef<GuardedPages>(bytes);
  return {pages, pages->getEnd() - bytes, element, shape};
}

template <typename From>
static Buffer uploadAs(Device &device, const std::vector<From> &data,
                       const Shape &shape, SgradElement element) {
  Buffer buffer = allocateOperand(device, element, shape);
  dispatchElement(element, [&](auto zero) {
    auto host = std::make_unique<decltype(zero)[]>(data.size());
    std::copy(data.begin(), data.end(), host.get());
    device.copyFromHost(buffer.getData(), host.get(), buffer.getBytes());
  });
  return buffer;
}

template <typename To>
static std::vector<To> downloadAs(Device &device, const Buffer &buffer) {
  return dispatchElement(buffer.getElement(), [&](auto zero) {
    auto host = std::make_unique<decltype(zero)[]>(buffer.getNumElements());
    device.copyToHost(host.get(), buffer.getData(), buffer.getBytes());
    return std::vector<To>(host.get(), host.get() + buffer.getNumElements());
  });
}

Buffer DeviceTest::upload(const Dense &dense, SgradElement element) {
  return uploadAs(*device, dense.data, dense.shape, element);
}

Buffer DeviceTest::uploadIndices(const Shape &indices, SgradElement element) {
  return uploadAs(*device, indices, {int64_t(indices.size())}, element);
}

Dense DeviceTest::download(const Buffer &buffer) {
  return {buffer.getShape(), downloadAs<double>(*device, buffer)};
}

Shape DeviceTest::downloadIndices(const Buffer &buffer) {
  EXPECT_EQ(buffer.getElement(), SGRAD_I64);
  return downloadAs<int64_t>(*device, buffer);
}

Dense DeviceTest::randomDense(const Shape &shape) {
  Dense dense(shape);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (double &value : dense.data)
    value = uniform(random);
  return dense;
}

Entries DeviceTest::randomEntries(const Shape &shape, int64_t count) {
  if (std::count(shape.begin(), shape.end(), 0))
    return {};
  std::set<Shape> entries;
  for (int64_t i = 0; i < count; ++i) {
    Shape entry;
    for (int64_t size : shape)
      entry.push_back(int64_t(random() % size));
    entries.insert(entry);
  }
  return {entries.begin(), entries.end()};
}

Entries DeviceTest::randomEntriesWithHubs(const Shape &shape, int64_t count) {
  Entries entries = randomEntries(shape, count);
  std::set<Shape> all(entries.begin(), entries.end());
  for (size_t dim : {shape.size() - 2, shape.size() - 1}) {
    Shape entry = entries[entries.size() / 2];
    for (entry[dim] = 0; entry[dim] < shape[dim]; ++entry[dim])
      all.insert(entry);
  }
  return {all.begin(), all.end()};
}

Dense DeviceTest::randomHalves(const Shape &shape) {
  Dense dense = randomDense(shape);
  for (double &value : dense.data)
    value = std::round(value * 256) / 256;
  return dense;
}

Entries DeviceTest::randomBlocks(const Shape &shape, int64_t height,
                                 int64_t count) {
  Entries entries;
  for (int64_t top = 0; top < shape[0]; top += height) {
    Entries columns = randomEntries({shape[1]}, count);
    for (int64_t row = top; row < top + height; ++row)
      for (const Shape &column : columns)
        entries.push_back({row, column[0]});
  }
  return entries;
}

Coalesced DeviceTest::coalesce(const Entries &entries, const Shape &shape,
                               SgradElement element) {
  Shape flat;
  for (size_t level = 0; level < shape.size(); ++level)
    for (const Shape &entry : entries)
      flat.push_back(entry[level]);
  return device->fromCoordinates(
      uploadIndices(flat, element)
          .reshape({int64_t(shape.size()), int64_t(entries.size())}),
      shape);
}

Entries DeviceTest::getEntries(const Pattern &pattern) {
  Entries entries(pattern.getNumEntries());
  for (int level = 0; level < pattern.getRank(); ++level) {
    Shape coordinates = downloadIndices(device->getCoordinates(pattern, level));
    for (size_t i = 0; i < entries.size(); ++i)
      entries[i].push_back(coordinates.at(i));
  }
  return entries;
}

testing::AssertionResult DeviceTest::isClose(const Buffer &actual,
                                             const Dense &expected) {
  if (actual.getShape() != expected.shape)
    return testing::AssertionFailure()
           << "the shape is " << formatShape(actual.getShape()) << ", not "
           << formatShape(expected.shape);
  double scale = 1;
  for (double value : expected.data)
    if (std::isfinite(value))
      scale = std::max(scale, std::abs(value));
  SgradElement element = actual.getElement();
  bool sumsInF32 = element == SGRAD_F32 || isHalf(element);
  double tolerance = scale * (sumsInF32 ? 5e-6 : 1e-13);
  double rounding = element == SGRAD_F16    ? Float16::kEpsilon / 2
                    : element == SGRAD_BF16 ? BFloat16::kEpsilon / 2
                                            : 0;
  Dense found = download(actual);
  for (int64_t i = 0; i < found.size(); ++i) {
    bool same = found[i] == expected[i] ||
                (std::isnan(found[i]) && std::isnan(expected[i]));
    if (!same &&
        !(std::abs(found[i] - expected[i]) - rounding * std::abs(expected[i]) <=
          tolerance))
      return testing::AssertionFailure()
             << "element " << i << " of " << formatShape(found.shape) << "x"
             << getElementName(actual.getElement()) << " is " << found[i]
             << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

} // namespace sgrad::runtime::test
