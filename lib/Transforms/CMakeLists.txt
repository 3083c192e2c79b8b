sgrad_add_compiler_library(SparseGradTransforms)
target_link_libraries(SparseGradTransforms PUBLIC SparseGradDialect)
target_include_directories(SparseGradTransforms PRIVATE .)
target_include_directories(SparseGradDialect PRIVATE .)

# Each folder's sources are one translation unit.
function(add_folder library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  string(REGEX REPLACE "[./]" "" group ${folder})
  sgrad_add_sources(${library} Folder${group} ${sources})
endfunction()

# The stages, in the pipeline's order.
foreach(folder . Analysis Frontend Frontend/SparseLinalg Rewrite Autodiff Lower
    Export Fusion Fusion/Updates Edges Edges/Form Edges/Emit Calls Buffers
    Codegen Codegen/CPU Codegen/GPU)
  add_folder(SparseGradTransforms ${folder})
endforeach()
# The ops' own derivative rules call the reverse sweep, so it is linked with them.
add_folder(SparseGradDialect Autodiff/Reverse)
