# The CUDA back end is a module that libweft loads on first use, so that one build of Weft runs with
# and without a driver. Nothing depends on it, and it is built only where there is a toolkit.

option(WEFT_CUDA "Build the CUDA back end, if the CUDA Toolkit is found" ON)
option(WEFT_CUDNN "Use cuDNN for convolutions, if it is found" ON)
set(WEFT_CUDA_ARCHITECTURES "" CACHE STRING "The GPUs to compile for; empty for sm_75 and later")

if(NOT WEFT_CUDA)
  return()
endif()
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA Toolkit 13 or later: the CUDA back end is left out")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_ARCHITECTURES})
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Machine code for each family, and PTX from which a driver compiles for any other.
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real 100-real 120-real)
endif()
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)

# CMake knows this only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_library(weft_cuda MODULE
  attention.cu
  backend.cpp
  blas.cpp
  chains.cu
  dnn.cpp
  elementwise.cu
  indexing.cu
  linear.cu
  memory.cpp
  normalize.cu
  reduce.cu
  secret_normal.cu)
target_include_directories(weft_cuda PRIVATE ../include)
target_link_libraries(weft_cuda PRIVATE weft_options CUDA::cudart_static CUDA::cublas)
target_compile_definitions(weft_cuda PRIVATE CCCL_DISABLE_NVTX)
set(nvcc_options
  --extended-lambda
  --expt-relaxed-constexpr  # Device code calls the constexpr functions that the CPU shares.
  -Xcompiler=-O1            # The host's half only queues work.
  --diag-suppress=186       # Templates compare uint8 with 0.
  $<$<BOOL:${WEFT_WERROR}>:--Werror=all-warnings>)
target_compile_options(weft_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(weft_cuda PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(weft_cuda PROPERTIES
  OUTPUT_NAME ${cuda_module}
  LINK_DEPENDS ${exports}
  INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR}
  EXPORT_COMPILE_COMMANDS OFF)  # clang-tidy reads these sources through the tests' host build.

find_path(WEFT_CUDNN_INCLUDE_DIR cudnn_v9.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(WEFT_CUDNN_LIBRARY libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(WEFT_CUDNN AND WEFT_CUDNN_INCLUDE_DIR AND WEFT_CUDNN_LIBRARY)
  # The tests' host build takes the headers without the library.
  add_library(weft_cudnn_headers INTERFACE)
  target_include_directories(weft_cudnn_headers SYSTEM INTERFACE ${WEFT_CUDNN_INCLUDE_DIR})
  target_compile_definitions(weft_cudnn_headers INTERFACE WEFT_HAS_CUDNN)
  target_link_libraries(weft_cuda PRIVATE weft_cudnn_headers ${WEFT_CUDNN_LIBRARY})
  set_target_properties(weft_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
else()
  message(STATUS "No cuDNN 9: convolutions on a GPU use im2col")
endif()

install(TARGETS weft_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
