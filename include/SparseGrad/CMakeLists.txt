set(sgrad_op_families Activation Arithmetic Conv Loss Math Point Pooling
  Product Program Random Reduction Shape Sparse Voxel)
list(TRANSFORM sgrad_op_families PREPEND Ops/)
list(APPEND sgrad_op_families Rt/Edge Rt/Kernel Rt/Pattern Rt/Support)

foreach(family IN LISTS sgrad_op_families)
  set(stem Dialect/${family}Ops)
  sgrad_tablegen(${stem}.td ${stem}.h.inc -gen-op-decls)
  sgrad_tablegen(${stem}.td ${stem}.cpp.inc -gen-op-defs)
endforeach()

function(sgrad_tablegen_pair source stem kind)
  sgrad_tablegen(Dialect/${source} Dialect/${stem}.h.inc -gen-${kind}-decls ${ARGN})
  sgrad_tablegen(Dialect/${source} Dialect/${stem}.cpp.inc -gen-${kind}-defs ${ARGN})
  set(sgrad_generated ${sgrad_generated} PARENT_SCOPE)
endfunction()

sgrad_tablegen_pair(Dialect.td Dialect dialect -dialect=sgrad)
sgrad_tablegen_pair(Dialect.td RtDialect dialect -dialect=sgrad_rt)
sgrad_tablegen_pair(Dialect.td Attributes attrdef -attrdefs-dialect=sgrad)
sgrad_tablegen_pair(Dialect.td Types typedef -typedefs-dialect=sgrad)
sgrad_tablegen_pair(Dialect.td Enums enum)
sgrad_tablegen_pair(Interfaces.td Interfaces op-interface)
sgrad_tablegen(Transforms/Passes.td Transforms/Passes.h.inc
  -gen-pass-decls -name SparseGrad)

add_custom_target(SparseGradGenerated DEPENDS ${sgrad_generated})
