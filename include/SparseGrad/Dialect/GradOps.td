//===- GradOps.td - Derives the backward ops ---------------*- tablegen -*-===//
//
// Included at the end of each op family.
//
//===----------------------------------------------------------------------===//

#ifndef SGRAD_REFERENCE
foreach op = !instances<Sgrad_OpWithGrad>() in
  def op.gradName : Sgrad_GradOp<op>;
#endif
