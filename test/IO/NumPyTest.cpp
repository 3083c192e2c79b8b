//===- NumPyTest.cpp - Damaged .npy and .npz files ------------------------===//
//
// Files that NumPy and SciPy write themselves are in test/Tools.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"
#include "Npy.h"
#include "Zip.h"

#include "llvm/Support/raw_ostream.h"

using namespace sgrad::io;
using namespace sgrad::io::testing;

namespace {

using NumPy = FileTest;
using Members = std::map<std::string, std::string>;

template <typename T>
std::string npy(const std::vector<T> &data, const Shape &shape) {
  return formatNpyHeader(getDescriptor(getElement<T>()), shape) +
         std::string(reinterpret_cast<const char *>(data.data()),
                     data.size() * sizeof(T));
}

std::string list(const std::vector<int64_t> &data) {
  return npy(data, {int64_t(data.size())});
}

/// A 2x3 CSR matrix, but for `changes`. An empty one removes its member.
std::string npz(Members changes) {
  changes.insert({{"format", formatNpyHeader("|S3", {}) + "csr"},
                  {"shape", list({2, 3})},
                  {"indptr", list({0, 2, 3})},
                  {"indices", list({2, 0, 1})},
                  {"data", list({7, 8, 9})}});
  std::vector<ZipMember> members;
  for (const auto &[key, content] : changes)
    if (!content.empty())
      members.push_back({key + ".npy", content, {}});
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  writeZip(out, members);
  return bytes;
}

TEST_F(NumPy, RefusesEveryTruncation) {
  for (const std::string &bytes : {npy<float>({1, 2}, {1, 2}), npz({})}) {
    EXPECT_NO_THROW(parse(bytes));
    for (size_t size = 0; size < bytes.size(); ++size)
      EXPECT_NE(refuse(bytes.substr(0, size)), "no failure") << size;
  }
}

TEST_F(NumPy, DistrustsTheHeader) {
  EXPECT_THAT(refuse(npy<float>({1}, {1000000, 1000000})),
              HasSubstr("takes 4000000000000 bytes, but 4 follow"));
  EXPECT_THAT(refuse(npy<float>({1, 2}, {1, 1})), HasSubstr("but 8 follow"));
  EXPECT_THAT(refuse(npy<float>({}, {int64_t(1) << 62, 4})),
              HasSubstr("64 bits"));
  EXPECT_THAT(refuse(npy<float>({1}, {-1, -1})), HasSubstr("negative"));
  EXPECT_THAT(refuse(formatNpyHeader("|O", {1})), HasSubstr("pickled"));
  EXPECT_THAT(refuse(formatNpyHeader("<c8", {0})), HasSubstr("complex"));
  EXPECT_THAT(refuse(formatNpyHeader("<U4", {0})), HasSubstr("dtype"));
}

TEST_F(NumPy, ChecksTheShape) {
  SgradType type = makeType(SGRAD_DENSE);
  type.shape[1] = 3;
  EXPECT_THAT(refuse(npy<float>({1, 2}, {1, 2}), type),
              AllOf(HasSubstr("1x2"), HasSubstr("?x3")));
  EXPECT_THAT(refuse(npy<float>({1, 2, 3}, {3}), type), HasSubstr("shape 3"));
}

TEST_F(NumPy, NeverRoundsToAnInteger) {
  SgradType type = makeType(SGRAD_DENSE, SGRAD_I32, 1);
  EXPECT_THAT(toVector<int32_t>(parse(npy<double>({-3}, {1}), type).values),
              ElementsAre(-3));
  EXPECT_THAT(refuse(npy<double>({0.5}, {1}), type), HasSubstr("0.5"));
  EXPECT_THAT(refuse(npy<double>({NAN}, {1}), type), HasSubstr("nan"));
  EXPECT_THAT(refuse(list({int64_t(1) << 31}), type), HasSubstr("2147483648"));
  EXPECT_THAT(refuse(list({2}), makeType(SGRAD_DENSE, SGRAD_I1, 1)),
              HasSubstr("does not fit in i1"));
}

TEST_F(NumPy, DenseFilesKeepTheirNonzeroBlocks) {
  Tensor tensor = parse(npy<double>({0, 0, 0, 1, 0, 0, 2, 3}, {2, 2, 2}),
                        makeType(SGRAD_COO, SGRAD_F64, 3, 2));
  EXPECT_THAT(getCoordinates(tensor), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(toVector(tensor.values), ElementsAre(0, 1, 2, 3));
}

TEST_F(NumPy, SplitsStoredBlocks) {
  Tensor tensor = parse(npz({{"format", formatNpyHeader("|S3", {}) + "coo"},
                             {"coords", npy<int32_t>({1}, {1, 1})},
                             {"data", npy<float>({4, 0, 6}, {1, 3})}}),
                        makeType(SGRAD_CSR));
  EXPECT_THAT(getCoordinates(tensor), ElementsAre(1, 1, 1, 0, 1, 2));
  EXPECT_THAT(toVector(tensor.values), ElementsAre(4, 0, 6));
}

TEST_F(NumPy, NamesTheBadMember) {
  EXPECT_THAT(parseDense(npz({})), ElementsAre(8, 0, 7, 0, 9, 0));
  for (const auto &[changes, cause] :
       std::vector<std::pair<Members, std::string>>{
           {{{"format", ""}}, "save_npz"},
           {{{"format", formatNpyHeader("|S3", {}) + "lil"}}, "'lil'"},
           {{{"format", formatNpyHeader("|S3", {}) + "dia"}}, "of rank 2"},
           {{{"format", formatNpyHeader("|S3", {}) + "bsr"}}, "of rank 3"},
           {{{"format", formatNpyHeader("|S3", {}) + "bsr"},
             {"data", npy<float>({1, 2}, {1, 1, 2})}},
            "blocks of 1x2 do not tile"},
           {{{"indptr", ""}}, "'indptr': the archive has no such member"},
           {{{"indptr", list({0, 4, 3})}}, "decreases from 4 to 3"},
           {{{"indptr", list({0, 1, 2})}}, "must run from 0 to 3"},
           {{{"indices", list({0, 977, 1})}}, "index 977 at position 1"},
           {{{"indices", list({0, 1})}}, "'indices' has the shape 2"},
           {{{"shape", list({2, -3})}}, "negative size -3"},
           {{{"data", npy<float>({1}, {})}}, "does not fit"},
           {{{"data", list({7, 8, 9}) + std::string(1 << 20, 0)}}, "takes 24"}})
    EXPECT_THAT(refuse(npz(changes)), HasSubstr(cause));
}

TEST_F(NumPy, ADamagedMemberIsNotPassedOver) {
  Members members{{"format", ""},
                  {"shape", ""},
                  {"indptr", ""},
                  {"indices", "damaged"},
                  {"data", npy<float>({1}, {1, 1})}};
  EXPECT_THAT(refuse(npz(members)),
              HasSubstr("holds 'data' (1x1), 'indices' (unreadable); name"));
}

TEST_F(NumPy, ChecksTheChecksum) {
  std::string bytes = npz({{"data", list({7, 8, 'Q'})}});
  bytes[bytes.find(std::string("Q\0\0\0\0\0\0", 7))] = 'R';
  EXPECT_THAT(refuse(bytes), HasSubstr("CRC"));
}

TEST_F(NumPy, ReadsLiterals) {
  auto read = [&](const char *text, SgradElement element) {
    return parseLiteral(text, makeType(SGRAD_SCALAR, element, 0), *device);
  };
  EXPECT_THAT(toVector<int64_t>(read("9223372036854775807", SGRAD_I64)->values),
              ElementsAre(INT64_MAX));
  EXPECT_THAT(toVector(read("-1e-3", SGRAD_F64)->values), ElementsAre(-1e-3));
  EXPECT_TRUE(*read("true", SGRAD_I1)->values.getData<bool>());
  EXPECT_FALSE(read("1.npy", SGRAD_F32));
  EXPECT_THROW(read("1.5", SGRAD_I32), Error);
  EXPECT_THROW(read("-9223372036854775809", SGRAD_I64), Error);
}

} // namespace
