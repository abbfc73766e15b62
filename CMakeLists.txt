cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Trains one model on data or layers that sit on different machines")

option(WEFT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_BUILD_PROGRAMS "Build the weft command, the examples and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_WERROR "Treat compiler warnings as errors" OFF)
option(WEFT_PACKAGE "Let cpack make a Debian package" OFF)

include(GNUInstallDirs)
include(cmake/Layers.cmake)

# Each folder depends only on those before it.
add_subdirectory(schema)
add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(monitoring)
add_subdirectory(actors)
weft_link_layers()
add_subdirectory(runtime/onnx)
get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
weft_limit_exports(weft ${layers} FRIEND weft_onnx_objects)
if(WEFT_BUILD_PROGRAMS OR WEFT_BUILD_TESTS)
  add_subdirectory(apps)
endif()
include(cmake/Install.cmake)
if(WEFT_PACKAGE)
  include(cmake/package/Debian.cmake)
endif()

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
