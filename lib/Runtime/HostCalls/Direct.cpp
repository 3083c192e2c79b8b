//===- Direct.cpp - The entry points that take no descriptors -------------===//
//
// These have at most one argument, so they are written by hand.
//
//===----------------------------------------------------------------------===//

#include "ABI.h"

using namespace sgrad::runtime;

extern "C" {

void sgrad_rt_retain(Context *context, const Object *object) {
  context->retain(object);
}

void sgrad_rt_release(Context *context, const Object *object) {
  context->release(object);
}

void sgrad_rt_poll(Context *context) { context->pollRarely(); }

void sgrad_rt_launch(Context *context, const SgradLaunch *launch) {
  CostScope cost(*context);
  if (launch->tasks > 0)
    context->device.launch(launch->kernel, launch->tasks, launch->work,
                           launch->slots, launch->numSlots);
}

} // extern "C"
