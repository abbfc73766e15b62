option(WEFT_FUZZ "Build weft-fuzz, which needs the flags of the preset `fuzz`" OFF)

find_package(OpenSSL 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(Protobuf REQUIRED)

add_library(weft_fuzz_targets OBJECT approvals.cpp enrollment.cpp evaluations.cpp files.cpp
  launch.cpp messages.cpp models.cpp queue_requests.cpp studies.cpp target.cpp tokens_and_scans.cpp)
target_compile_options(weft_fuzz_targets PUBLIC -O0)
target_compile_definitions(weft_fuzz_targets PRIVATE WEFT_ONNX_NODE_TESTS="${WEFT_ONNX_NODE_TESTS}")
target_link_libraries(weft_fuzz_targets PUBLIC
  weft_whole weft_options weft_schema weft_test_samples weft_test_simulator fmt::fmt JPEG::JPEG PNG::PNG protobuf::libprotobuf
  OpenSSL::Crypto ZLIB::ZLIB ${CMAKE_DL_LIBS})

# Every build compiles it, though only Clang can link it.
add_library(weft_fuzz_main OBJECT main.cpp)
target_link_libraries(weft_fuzz_main PRIVATE weft_fuzz_targets)

weft_test(fuzz seeds_test.cpp)
target_link_libraries(fuzz_test PRIVATE weft_fuzz_targets)

if(WEFT_FUZZ)
  add_executable(weft_fuzz)
  set_target_properties(weft_fuzz PROPERTIES OUTPUT_NAME weft-fuzz)
  target_link_libraries(weft_fuzz PRIVATE weft_fuzz_main weft_fuzz_targets)
  target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)

  target_compile_options(weft_cpu PRIVATE -O1)
  target_compile_options(weft_onnx_objects PRIVATE -O1)
  # The sanitizers watch these, but to follow their branches would only slow the search.
  foreach(unguided weft_cpu weft_fuzz_main weft_fuzz_targets weft_test_samples
                   weft_test_simulator)
    target_compile_options(${unguided} PRIVATE -fno-sanitize=fuzzer-no-link)
  endforeach()
endif()
