weft_test(embedding host_test.cpp)
target_link_libraries(embedding_test PRIVATE weft_test_process)

# The same under LeakSanitizer, unless the whole build has a sanitizer already.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=liblsan.so
                  OUTPUT_VARIABLE lsan OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_test(NAME embedding_leaks COMMAND embedding_test)
  set_tests_properties(embedding_leaks PROPERTIES TIMEOUT 600 ENVIRONMENT LD_PRELOAD=${lsan})
endif()
