//===- Tiles.cpp - Unpacks the operands of `sgrad_rt.tiles` ---------------===//

#include "Tiles.h"
#include "Generated/HostCalls.h"

namespace sgrad::runtime {

static Tensor borrow(SgradBuffer descriptor) {
  if (descriptor.rank == SGRAD_SCALAR_RANK)
    return makeScalar(descriptor.element, descriptor.shape);
  descriptor.owner = nullptr;
  return {SGRAD_DENSE, DeviceKind::CPU, {}, Buffer(&descriptor)};
}

std::vector<Buffer> host::tiles(Context &context, const TilesArgs &args) {
  RunTilesArgs job{context,      args.body, args.count,  args.tileRows,
                   args.rowWork, {},        args.sliced, {}};
  int64_t next = 0;
  while (job.operands.size() < args.sliced.size())
    job.operands.push_back(borrow(args.values[next++]));

  std::vector<Buffer> buffers;
  for (size_t k = 0; k < args.combiners.size(); ++k) {
    const SgradBuffer &type = args.values.getResult(int64_t(k));
    Shape shape(type.rank);
    for (int64_t &size : shape)
      size = readScalar<int64_t>(args.values[next++]);
    TileResult &result = job.results.emplace_back();
    result.buffer = context.device.allocate(type.element, shape);
    if (args.combiners[k] >= 0)
      result.combiner = ScatterArgs::Kind(args.combiners[k]);
    if (args.scattered[k])
      result.indices = Buffer(&args.values[next++]);
    buffers.push_back(result.buffer);
  }
  runKernel(context.device, job);
  return buffers;
}

} // namespace sgrad::runtime
