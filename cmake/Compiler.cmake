# Finds MLIR, and defines how the compiler's libraries are built.

if(NOT MLIR_DIR)
  find_program(SGRAD_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
  if(SGRAD_LLVM_CONFIG)
    execute_process(COMMAND ${SGRAD_LLVM_CONFIG} --libdir
      OUTPUT_VARIABLE llvm_libdir OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endif()
find_package(MLIR CONFIG HINTS ${llvm_libdir}/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "SparseGrad needs MLIR 22. Run `make build` to install it, "
    "or set MLIR_DIR to its lib/cmake/mlir.")
endif()
find_program(SGRAD_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_library(SparseGradMLIR INTERFACE)
target_include_directories(SparseGradMLIR SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  "$<BUILD_INTERFACE:${MLIR_INCLUDE_DIRS};${LLVM_INCLUDE_DIRS}>")
target_include_directories(SparseGradMLIR INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
if(SGRAD_PORTABLE)
  # python/portable names the archives.
  set(sgrad_library_type STATIC)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections>)
else()
  set(sgrad_library_type SHARED)
  target_link_libraries(SparseGradMLIR INTERFACE MLIR LLVM)
endif()

# Runs mlir-tblgen on include/SparseGrad/<source>, and appends the output to the
# list `sgrad_generated`.
function(sgrad_tablegen source output)
  set(path ${PROJECT_BINARY_DIR}/include/SparseGrad/${output})
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${SGRAD_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
      ${PROJECT_SOURCE_DIR}/include/SparseGrad/${source}
      -o ${path} -d ${path}.d --write-if-changed
    DEPENDS ${PROJECT_SOURCE_DIR}/include/SparseGrad/${source}
    DEPFILE ${path}.d
    COMMENT "Generating ${output}")
  set(sgrad_generated ${sgrad_generated} ${path} PARENT_SCOPE)
endfunction()

# Compiles a target against MLIR's headers, at `level` in a release build. The hot
# code is in MLIR and in the runtime, so little optimisation is enough.
function(sgrad_use_mlir name level)
  target_link_libraries(${name} PUBLIC SparseGradMLIR)
  add_dependencies(${name} SparseGradGenerated)
  if(SGRAD_SANITIZE)
    set(level -O0)
  endif()
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:${level}>
    -fvisibility-inlines-hidden -fno-semantic-interposition
    $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
  set_target_properties(${name} PROPERTIES DEFINE_SYMBOL ""
    UNITY_BUILD ${SGRAD_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
endfunction()

# Adds sources that are compiled as one translation unit. A typical file costs a
# second of its own, but five for instantiating MLIR's templates.
function(sgrad_add_sources name group)
  target_sources(${name} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${name}
    PROPERTIES UNITY_GROUP ${group})
endfunction()

function(sgrad_add_compiler_library name)
  add_library(${name} ${sgrad_library_type} ${ARGN})
  sgrad_use_mlir(${name} -O1)
  set_property(GLOBAL APPEND PROPERTY SGRAD_COMPILER_LIBRARIES ${name})
  if(name STREQUAL SparseGradDialect)
    target_precompile_headers(${name} PRIVATE
      <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
      <mlir/Dialect/Linalg/IR/Linalg.h> <mlir/Dialect/Math/IR/Math.h>
      <mlir/Dialect/MemRef/IR/MemRef.h> <mlir/Dialect/SCF/IR/SCF.h>
      <mlir/Dialect/Tensor/IR/Tensor.h> <mlir/Pass/Pass.h>
      <mlir/Transforms/DialectConversion.h>)
  else()
    target_precompile_headers(${name} REUSE_FROM SparseGradDialect)
  endif()
endfunction()
