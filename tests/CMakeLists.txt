find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS unit_test_framework)

# libweft, libweft-onnx and libweft-job in one, with their insides exported too.
get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
add_library(weft_whole SHARED)
set_target_properties(weft_whole PROPERTIES OUTPUT_NAME weft-whole)
target_link_libraries(weft_whole PRIVATE ${layers} weft_onnx_objects weft_job_objects)
target_include_directories(weft_whole INTERFACE
  $<TARGET_PROPERTY:weft_job,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(weft_test_main STATIC support/main.cpp)
target_compile_definitions(weft_test_main PUBLIC BOOST_TEST_DYN_LINK)
# The tests spend their time in the library; optimising them would double the build.
target_compile_options(weft_test_main PUBLIC -O0 -fPIC)
target_link_libraries(weft_test_main PUBLIC weft_whole weft_options fmt::fmt Threads::Threads
                                            Boost::unit_test_framework)

# What nearly every test includes is parsed once.
add_library(weft_test_headers OBJECT support/precompiled.cpp)
target_link_libraries(weft_test_headers PRIVATE weft_test_main)
target_precompile_headers(weft_test_headers PRIVATE support/precompiled.hpp)

# weft_test(NAME SOURCES...): a Boost.Test program, build/tests/NAME_test, which CTest runs.
function(weft_test name)
  add_executable(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE weft_test_main)
  target_precompile_headers(${name}_test REUSE_FROM weft_test_headers)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

# For tests that start `weft`: target_link_libraries(NAME_test PRIVATE weft_test_process).
add_library(weft_test_process STATIC support/process.cpp)
target_link_libraries(weft_test_process PRIVATE weft_options)
add_dependencies(weft_test_process weft_cli)
target_compile_definitions(weft_test_process PRIVATE
  WEFT_PROGRAM="$<TARGET_FILE:weft_cli>")

# Sample calls of every op: target_link_libraries(NAME_test PRIVATE weft_test_samples).
add_library(weft_test_samples STATIC support/functional_samples.cpp support/indexing_samples.cpp
  support/samples.cpp)
target_compile_options(weft_test_samples PRIVATE -O0)
target_link_libraries(weft_test_samples PRIVATE weft_whole weft_options fmt::fmt)

add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(onnx)
add_subdirectory(monitoring)
add_subdirectory(actors)
add_subdirectory(autograd)
add_subdirectory(loops)
add_subdirectory(apps)
add_subdirectory(evaluation)
add_subdirectory(parallel)
add_subdirectory(released)
add_subdirectory(embedding)
add_subdirectory(deployment)
add_subdirectory(serve)
add_subdirectory(launch)
add_subdirectory(cuda)
add_subdirectory(package)
add_subdirectory(docs)
add_subdirectory(fuzz)
