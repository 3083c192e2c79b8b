# Writes the generated reference pages in FROM to TO, or with CHECK compares them.

set(ops_title "# Ops

Generated from `include/SparseGrad/Dialect/Ops/*.td`. Every op reads
`%r = sgrad.NAME %a, %b {attributes} : (types) -> types`. [The language](language.md)
has the types and the rules that all ops share.")
set(passes_title "# Passes

Generated from `include/SparseGrad/Transforms/Passes.td`. `--sgrad-pipeline` runs
them all, and `--sgrad-tensor-pipeline` those before bufferization; both take the
options `cuda`, `optimize` and `check-finite`. [Architecture](architecture.md) has
their order.")

foreach(page ops passes)
  file(READ ${FROM}/${page}.md text)
  # What is the same for every op, or says nothing to a user.
  string(REGEX REPLACE "<!--[^\n]*\n" "" text "${text}")
  string(REGEX REPLACE "\nSyntax:\n\n```\n[^`]*(`[^`]+)*```\n" "" text "${text}")
  string(REGEX REPLACE "\n(Traits|Interfaces|Effects): [^\n]*\n" "" text "${text}")
  string(REGEX REPLACE " \\(::sgrad::[A-Za-z0-9]+\\)" "" text "${text}")
  string(REGEX REPLACE "<td>::[a-z]+::[A-Za-z0-9]+</td>|<th>MLIR Type</th>" "" text "${text}")
  string(REGEX REPLACE "\n\n\n+" "\n\n" text "${${page}_title}\n\n${text}")
  if(NOT CHECK)
    file(WRITE ${TO}/${page}.md "${text}")
    continue()
  endif()
  file(READ ${TO}/${page}.md committed)
  if(NOT text STREQUAL committed)
    message(SEND_ERROR "docs/${page}.md is out of date; build the target sgrad-docs")
  endif()
endforeach()
