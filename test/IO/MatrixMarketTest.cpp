//===- MatrixMarketTest.cpp - The Matrix Market reader --------------------===//

#include "Fixture.h"

using namespace sgrad::io::testing;

namespace {

using MatrixMarket = FileTest;

std::string file(const std::string &kind, const std::string &body) {
  return "%%MatrixMarket matrix " + kind + "\n" + body;
}

std::string general(const std::string &body) {
  return file("coordinate real general", body);
}

TEST_F(MatrixMarket, ReadsFilesAsPeopleSaveThem) {
  for (const std::string &text : std::vector<std::string>{
           general("2 2 2\n1 2 1.5\n2 1 -200\n"),
           general("2 2 2\n2 1 -200\n1 2 1.5"),
           "\xEF\xBB\xBF" + general("2 2 2\r\n1 2 1.5\r\n2 1 -200\r\n\r\n"),
           "%%MatrixMarket matrix coordinate real general\r2 2 2\r1 2 1.5\r"
           "2 1 -200\r",
           "\n %%MATRIXMARKET\tMatrix  COORDINATE Real General\n\n% note\n"
           " 2\t2 2\n\n1\t2\t1.5 \n% note\n  2 1 -200 % note\n",
           general("2 2 2\n1 2 0.15D+01\n2 1 -2.d2\n"),
           general("2 2 2\n+1 2.0 +1.5\n2e0 01 -.2E3\n"),
           general("2 2 3\n1 2 1\n2 1 -200\n1 2 .5\n")})
    EXPECT_THAT(parseDense(text), ElementsAre(0, 1.5, -200, 0)) << text;
}

TEST_F(MatrixMarket, ExpandsSymmetry) {
  EXPECT_THAT(
      parseDense(file("coordinate pattern symmetric", "2 2 2\n2 1\n2 2")),
      ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(
      parseDense(file("coordinate real skew-symmetric", "2 2 1\n1 2 3")),
      ElementsAre(0, 3, -3, 0));
  EXPECT_THAT(
      parseDense(file("coordinate real symmetric", "3 3 2\n2 1 4\n2 3 5")),
      ElementsAre(0, 4, 0, 4, 0, 5, 0, 5, 0));
  EXPECT_THAT(parseDense(file("array real general", "2 3\n1\n2\n3\n4\n5\n6")),
              ElementsAre(1, 3, 5, 2, 4, 6));
  EXPECT_THAT(parseDense(file("array integer symmetric", "2 2\n1\n2\n3")),
              ElementsAre(1, 2, 2, 3));
  EXPECT_THAT(parseDense(file("array real skew-symmetric", "2 2\n7")),
              ElementsAre(0, -7, 7, 0));
}

TEST_F(MatrixMarket, FeedsEveryLayoutAndKeepsStoredZeros) {
  std::string text = general("2 3 3\n2 1 4\n1 3 0\n1 2 5\n");
  Tensor csr = parse(text, makeType(SGRAD_CSR));
  EXPECT_THAT(getCoordinates(csr), ElementsAre(0, 0, 1, 1, 2, 0));
  EXPECT_THAT(toVector(csr.values), ElementsAre(5, 0, 4));
  Tensor csc = parse(text, makeType(SGRAD_CSC));
  EXPECT_THAT(csc.getShape(), ElementsAre(2, 3));
  EXPECT_THAT(getCoordinates(csc), ElementsAre(1, 0, 0, 0, 1, 2));
  EXPECT_THAT(toVector(csc.values), ElementsAre(4, 5, 0));
  Tensor rows = parse(general("3 2 2\n3 2 1\n3 1 2\n"),
                      makeType(SGRAD_COO, SGRAD_F64, 2, 1));
  EXPECT_THAT(getCoordinates(rows), ElementsAre(2));
  EXPECT_THAT(toVector(rows.values), ElementsAre(2, 1));
}

TEST_F(MatrixMarket, TakesCoordinatesPast32Bits) {
  Tensor tensor = parse(general("9000000000 9000000000 1\n9000000000 2 1\n"),
                        makeType(SGRAD_COO));
  EXPECT_THAT(getCoordinates(tensor), ElementsAre(8999999999, 1));
}

TEST_F(MatrixMarket, KeepsIntegersExact) {
  SgradType type = makeType(SGRAD_DENSE, SGRAD_I64);
  EXPECT_THAT(toVector<int64_t>(
                  parse(general("1 1 1\n1 1 -9007199254740993"), type).values),
              ElementsAre(-9007199254740993));
  EXPECT_THAT(refuse(general("1 1 1\n1 1 2.5"), type),
              AllOf(HasSubstr("line 3"), HasSubstr("2.5 is not an integer")));
  EXPECT_THAT(refuse(general("1 1 2\n1 1 100\n1 1 100"),
                     makeType(SGRAD_DENSE, SGRAD_I8)),
              HasSubstr("200 does not fit in i8"));
}

TEST_F(MatrixMarket, NamesTheLineAndTheCause) {
  for (const auto &[text, cause] :
       std::vector<std::pair<std::string, std::string>>{
           {"", "empty"},
           {"2 2 1\n1 1 1\n", "starts with '%%MatrixMarket'"},
           {"%%MatrixMarket\xC2\xA0matrix\n2 2 0\n", "a plain space"},
           {file("coordinate complex general", "1 1 0"), "complex"},
           {file("coordinate real upper", "1 1 0"), "got 'upper'"},
           {general("% only this\n"), "ends before the line"},
           {general("2 -2 0\n"), "negative"},
           {general("2 2 1\n\n1 1 1,5\n"), "line 4, '1 1 1,5'"},
           {general("2 2 1\n0 1 1\n"), "row 0 is not between 1 and 2"},
           {general("2 2 1\n1 3 1\n"), "column 3 is not between 1 and 2"},
           {general("2 2 1\n1 1\n"), "ends before its value"},
           {general("2 2 1\n1 1 1 2\n"), "unexpected '2'"},
           {general("2 2 1000000000000\n1 1 1\n"), "ends after 1"},
           {general("2 2 1\n1 1 1\n2 2 2\n"), "line 4, '2 2 2'"},
           {general("100000 100000 0\n"), "limit"},
           {file("array real general", "4294967296 4294967296\n"), "64 bits"},
           {file("coordinate real symmetric", "2 3 0\n"), "square"},
           {file("coordinate real symmetric", "2 2 2\n1 2 1\n2 1 1"), "mirror"},
           {file("coordinate real skew-symmetric", "2 2 1\n1 1 1"),
            "diagonal"}})
    EXPECT_THAT(refuse(text), HasSubstr(cause)) << text;
}

TEST_F(MatrixMarket, JoinsTheChunksOfALargeFile) {
  constexpr int kRows = 300000;
  std::string count = std::to_string(kRows);
  std::string text = general(count + " 1 " + count + "\n");
  std::vector<double> expected;
  for (int row = 1; row <= kRows; ++row) {
    text += std::to_string(row) + " 1 " + std::to_string(-row) + "\n";
    expected.push_back(-row);
  }
  EXPECT_EQ(toVector(parse(text, makeType(SGRAD_CSR)).values), expected);
  // A forked child lacks the threads that OpenMP has just started.
  EXPECT_EXIT(
      {
        alarm(60);
        _exit(toVector(parse(text, makeType(SGRAD_CSR)).values) != expected);
      },
      ::testing::ExitedWithCode(0), "");
  text[text.size() - 2] = 'x';
  EXPECT_THAT(refuse(text), HasSubstr("line 300002"));
}

} // namespace
