# Its interface is private to one version of libweft, so the name carries all of it.
set(cuda_module weft-cuda-${PROJECT_VERSION})

add_subdirectory(cpu)
add_subdirectory(cuda)

weft_layer(weft_kernels .)
target_link_libraries(weft_kernels PRIVATE weft_cpu ${CMAKE_DL_LIBS})
target_compile_definitions(weft_kernels PRIVATE WEFT_CUDA_MODULE_NAME="lib${cuda_module}.so")
