# Finishes the reference pages from TableGen's output in FROM, and writes them to
# TO, or with CHECK compares them with those there.

execute_process(COMMAND ${PYTHON} ${TO}/../op_reference.py ${FROM}/ops.json ${FROM}/ops.md
  COMMAND_ERROR_IS_FATAL ANY)
file(READ ${FROM}/ops.md ops)

set(passes_title "# Passes

Generated from `include/SparseGrad/Transforms/Passes.td`. `--sgrad-pipeline` runs
them all, and `--sgrad-tensor-pipeline` those before bufferization; both take the
options `cuda`, `optimize` and `check-finite`. [Architecture](../internals/architecture.md) has
their order.")

file(READ ${FROM}/passes.md passes)
string(REGEX REPLACE "<!--[^\n]*\n" "" passes "${passes}")
string(REGEX REPLACE "\n\n\n+" "\n\n" passes "${passes_title}\n\n${passes}")

foreach(page ops passes)
  if(NOT CHECK)
    file(WRITE ${TO}/${page}.md "${${page}}")
    continue()
  endif()
  file(READ ${TO}/${page}.md committed)
  if(NOT "${${page}}" STREQUAL "${committed}")
    message(SEND_ERROR "docs/reference/${page}.md is out of date; build the target sgrad-docs")
  endif()
endforeach()
