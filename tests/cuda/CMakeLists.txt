# Each test of the CUDA back end runs twice: as NAME on a GPU, which is skipped where there is none,
# and as NAME_stand_in on the back end's own sources built for the host.

if(NOT TARGET weft_cuda)
  return()
endif()

find_package(CUDAToolkit REQUIRED QUIET)
get_target_property(sources weft_cuda SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
add_library(weft_cuda_stand_in MODULE ${sources} stand_in/cublas.cpp stand_in/runtime.cpp)
target_sources(weft_cuda_stand_in PRIVATE stand_in/faults.cpp)
target_include_directories(weft_cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/kernels/include)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE thrust)
target_include_directories(weft_cuda_stand_in SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${thrust})
target_compile_definitions(weft_cuda_stand_in PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
target_compile_options(weft_cuda_stand_in PRIVATE -Og -g1)
target_link_libraries(weft_cuda_stand_in PRIVATE weft_options)
target_link_options(weft_cuda_stand_in PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_in/exports.map)
# Attention's tiles are large, whatever a test's lengths are.
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/attention.cu PROPERTIES COMPILE_OPTIONS -O2)
if(TARGET weft_cudnn_headers)
  target_sources(weft_cuda_stand_in PRIVATE stand_in/cudnn.cpp)
  target_link_libraries(weft_cuda_stand_in PRIVATE weft_cudnn_headers)
endif()
# Away from libweft, and never installed: only this variable makes Weft load it.
set_target_properties(weft_cuda_stand_in PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(stand_in WEFT_CUDA_MODULE=$<TARGET_FILE:weft_cuda_stand_in>)

# The module alone is built for AddressSanitizer, whose library is then preloaded into the ordinary
# test programs and the nodes that they start. Only GCC links it dynamically by default.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(weft_cuda_stand_in PRIVATE -fsanitize=address)
  target_link_options(weft_cuda_stand_in PRIVATE -fsanitize=address)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE asan OUTPUT_STRIP_TRAILING_WHITESPACE)
  # GCC 12's sanitizer misreads a loaded module's thread-local block if that begins 16 bytes into a
  # page, and its leak check then crashes (google/sanitizers, issue 1322). Leaks are still checked.
  list(APPEND stand_in LD_PRELOAD=${asan} ASAN_OPTIONS=intercept_tls_get_addr=0)
endif()

function(weft_on_gpu name program)
  add_test(NAME ${name}_stand_in COMMAND ${program})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT WEFT_TEST_DEVICE=cuda:0 RESOURCE_LOCK gpu)
  set_tests_properties(${name}_stand_in PROPERTIES
    TIMEOUT 600 ENVIRONMENT "WEFT_TEST_DEVICE=cuda:0;${stand_in}")
endfunction()

add_test(NAME cuda_kernels COMMAND kernels_test)
weft_on_gpu(cuda_kernels kernels_test)

weft_test(cuda backend_test.cpp nodes_test.cpp training_test.cpp)
target_sources(cuda_test PRIVATE faults_test.cpp memory_test.cpp precision_test.cpp)
target_link_libraries(cuda_test PRIVATE weft_test_nodes weft_test_samples weft_test_workspace
  ${CMAKE_DL_LIBS})
weft_on_gpu(cuda cuda_test)

target_sources(cuda_test PRIVATE chains_test.cpp rounding_test.cpp step_cost_test.cpp)
set_source_files_properties(rounding_test.cpp step_cost_test.cpp PROPERTIES
  COMPILE_DEFINITIONS WEFT_TEST_CUDNN=$<TARGET_EXISTS:weft_cudnn_headers>)
