add_executable(sgrad-lsp-server sgrad-lsp-server.cpp)
target_link_libraries(sgrad-lsp-server PRIVATE SparseGradJIT)
