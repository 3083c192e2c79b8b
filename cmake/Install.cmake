# A relocatable tree with a CMake package, and CPack's archive of it. A wheel
# takes only the component Libraries.

include(CMakePackageConfigHelpers)

set(libdir lib)
if(SKBUILD)
  set(libdir sparsegrad/lib)
endif()
set(package_dir lib/cmake/SparseGrad)

# Installs targets whose names in the package lose the prefix SparseGrad.
function(sgrad_install export)
  foreach(target IN LISTS ARGN)
    string(REGEX REPLACE "^SparseGrad" "" name ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  endforeach()
  install(TARGETS ${ARGN} EXPORT ${export}
    LIBRARY DESTINATION ${libdir} COMPONENT Libraries
    RUNTIME DESTINATION bin COMPONENT Tools
    INCLUDES DESTINATION include)
  install(EXPORT ${export} NAMESPACE SparseGrad:: DESTINATION ${package_dir})
endfunction()

sgrad_install(Runtime SparseGradRuntime)
if(TARGET SparseGradCUDA)
  # The runtime loads it from its own folder.
  install(TARGETS SparseGradCUDA LIBRARY DESTINATION ${libdir} COMPONENT Libraries)
endif()
install(DIRECTORY include/ DESTINATION include
  FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN IO EXCLUDE)

if(TARGET SparseGradJIT)
  get_property(libraries GLOBAL PROPERTY SGRAD_COMPILER_LIBRARIES)
  sgrad_install(Compiler SparseGradMLIR ${libraries})
  set(tools sgrad-compile sgrad-lsp-server sgrad-opt sgrad-run)
  sgrad_install(Tools ${tools})
  install(TARGETS SparseGradPlugin LIBRARY DESTINATION lib COMPONENT Tools)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/include/ DESTINATION include
    FILES_MATCHING PATTERN *.h.inc)

  # The same names for a project that builds this one as its part.
  foreach(tool IN LISTS tools)
    add_executable(SparseGrad::${tool} ALIAS ${tool})
  endforeach()
endif()

configure_package_config_file(cmake/SparseGradConfig.cmake.in
  ${PROJECT_BINARY_DIR}/package/SparseGradConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/SparseGradConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION share/doc/SparseGrad)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR "")
  set(CPACK_PACKAGE_FILE_NAME
    SparseGrad-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
