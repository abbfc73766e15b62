# Its interface is private to one version of libweft, so the name carries all of it.
set(cuda_module weft-cuda-${PROJECT_VERSION})

add_subdirectory(cpu)
add_subdirectory(cuda)

weft_layer(weft_kernels backend.cpp cuda/load.cpp device.cpp host.cpp pool.cpp resources.cpp
  tape.cpp team.cpp)
target_link_libraries(weft_kernels PRIVATE weft_cpu ${CMAKE_DL_LIBS})
set_source_files_properties(cuda/load.cpp PROPERTIES
  COMPILE_DEFINITIONS WEFT_CUDA_MODULE_NAME="lib${cuda_module}.so")
