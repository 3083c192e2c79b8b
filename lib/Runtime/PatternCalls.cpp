//===- PatternCalls.cpp - The calls of sgrad_rt's pattern ops -------------===//

#include "ABI.h"

using namespace sgrad::runtime;

static void yieldBoth(Frame &f, const Coalesced &coalesced) {
  f.yield(coalesced.pattern);
  f.yield(coalesced.positions);
}

static void yieldBoth(Frame &f, const Selection &selection) {
  f.yield(selection.pattern);
  f.yield(selection.sources);
}

extern "C" {

void sgrad_rt_level_size(SGRAD_CALL, int64_t level) {
  Frame f(SGRAD_FRAME);
  f.yield(f.getPattern(0).getShape()[level]);
}

void sgrad_rt_num_entries(SGRAD_CALL) {
  Frame f(SGRAD_FRAME);
  f.yield(f.getPattern(0).getNumEntries());
}

void sgrad_rt_coordinates(SGRAD_CALL, int64_t level) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.getCoordinates(f.getPattern(0), int(level)));
}

void sgrad_rt_from_coordinates(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  yieldBoth(f, f.device.fromCoordinates(f.getBuffer(0), f.getSizes(1)));
}

void sgrad_rt_from_offsets(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  yieldBoth(
      f, f.device.fromOffsets(f.getBuffer(0), f.getBuffer(1), f.getSizes(2)));
}

void sgrad_rt_from_mask(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.fromMask(f.getBuffer(0)));
}

void sgrad_rt_permute(SGRAD_CALL, List order) {
  KernelFrame f(SGRAD_FRAME);
  yieldBoth(f, f.device.permute(f.getPattern(0), toShape(order)));
}

void sgrad_rt_filter(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  yieldBoth(f, f.device.filter(f.getPattern(0), f.getBuffer(1)));
}

void sgrad_rt_select_rows(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  yieldBoth(f, f.device.selectRows(f.getPattern(0), f.getBuffer(1)));
}

void sgrad_rt_unite(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.unite(f.getPattern(0), f.getPattern(1)));
}

void sgrad_rt_intersect(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.intersect(f.getPattern(0), f.getPattern(1)));
}

void sgrad_rt_multiply(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.multiply(f.getPattern(0), f.getPattern(1)));
}

void sgrad_rt_align(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.align(f.getBuffer(0), f.getPattern(1), f.getPattern(2)));
}

void sgrad_rt_are_equal(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(int64_t(f.device.areEqual(f.getPattern(0), f.getPattern(1))));
}

void sgrad_rt_rulebook(SGRAD_CALL, int64_t ceilMode, List dilation,
                       List padding, List stride, int64_t submanifold) {
  KernelFrame f(SGRAD_FRAME);
  Window window{};
  window.submanifold = submanifold;
  window.ceilMode = ceilMode;
  for (int dim = 0; dim < 3; ++dim) {
    window.size[dim] = f.getScalar(1 + dim);
    window.stride[dim] = stride[1 + dim];
    window.dilation[dim] = dilation[1 + dim];
    window.padding[dim] =
        submanifold ? checkedProduct(window.dilation[dim], window.size[dim] / 2)
                    : padding[1 + dim];
  }
  f.yield(f.device.getRulebook(f.getPattern(0), window));
}

void sgrad_rt_sites(SGRAD_CALL, int64_t output) {
  Frame f(SGRAD_FRAME);
  const auto &rulebook = f.getHandle<Rulebook>(0);
  f.yield(output ? rulebook.output : rulebook.input);
}

void sgrad_rt_window_size(SGRAD_CALL, int64_t dim) {
  Frame f(SGRAD_FRAME);
  f.yield(f.getHandle<Rulebook>(0).window.size[dim]);
}

void sgrad_rt_pairs(SGRAD_CALL) {
  KernelFrame f(SGRAD_FRAME);
  f.yield(f.device.getPairs(f.getHandle<Rulebook>(0)));
}

} // extern "C"
