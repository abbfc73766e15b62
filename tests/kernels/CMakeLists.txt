weft_test(kernels attention_test.cpp backend_test.cpp conv_methods_test.cpp elementwise_test.cpp
  linear_test.cpp normalize_test.cpp reduce_test.cpp resources_test.cpp)

# The test above runs on the best build of the kernels. These hide processor features from the
# loader, so that it has to take each lesser one.
if(TARGET weft_cpu_v4)
  function(weft_test_level level hidden)
    add_test(NAME kernels_${level} COMMAND kernels_test)
    set_tests_properties(kernels_${level} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
      ENVIRONMENT "WEFT_TEST_LEVEL=${level};GLIBC_TUNABLES=glibc.cpu.hwcaps=${hidden}")
  endfunction()
  weft_test_level(AVX2 -AVX512F)
  weft_test_level(SSE2 -AVX512F,-AVX2)
  target_compile_definitions(kernels_test PRIVATE WEFT_HAS_LEVELS)
endif()

weft_test(gpu_check gpu_check_test.cpp)
target_sources(kernels_test PRIVATE secret_normal_test.cpp)
