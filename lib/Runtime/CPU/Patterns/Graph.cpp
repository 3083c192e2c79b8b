//===- Graph.cpp - An edge list as a pattern ------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Edges.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

namespace sgrad::runtime::cpu {

template <typename Index>
static GraphResults makeGraph(CPUDevice &device, const GraphArgs &args) {
  const Index *columns = args.columns.getData<Index>();
  const int64_t numEdges = args.columns.getNumElements();
  checkNumEntries(std::max(args.numRows, args.numColumns));

  // Grouping leaves out the edges whose row is negative.
  Buffer rows = args.rows;
  if (findFirst(device, numEdges, [=](int64_t i) { return columns[i] < 0; }) >=
      0)
    dispatchIndex(rows.getElement(), [&](auto zero) {
      const auto *listed = args.rows.getData<decltype(zero)>();
      rows = tabulate<int64_t>(device, numEdges, [=](int64_t i) {
               return columns[i] < 0 ? -1 : listed[i];
             }).getBuffer();
    });
  GroupResults groups = kernels::group(device, {rows, args.numRows});

  CompressedRows matrix{
      args.numRows, args.numColumns, Array<int32_t>(groups.offsets), {}, {}};
  int64_t count = matrix.offsets[matrix.numRows];
  matrix.hasSortedRows = false;
  matrix.columns = allocateColumns(device, count);
  const int32_t *order = groups.order.getData<int32_t>();
  device.forEach(count, 4, [=, to = matrix.columns.data()](int64_t i) {
    to[i] = int32_t(columns[order[i]]);
  });
  return {makePattern(matrix), groups.order.reshape({count})};
}

static GraphResults graph(CPUDevice &device, const GraphArgs &args) {
  return dispatchIndex(args.columns.getElement(), [&](auto zero) {
    return makeGraph<decltype(zero)>(device, args);
  });
}

static const RegisterKernels<graph> registration;

} // namespace sgrad::runtime::cpu
