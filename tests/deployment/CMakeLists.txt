find_package(OpenSSL 3 REQUIRED)
find_program(WEFT_OPENSSL openssl REQUIRED)

# Loaded into a node, or linked to a test, to put its time of day off.
add_library(weft_wrong_clock SHARED wrong_clock.cpp)
target_link_libraries(weft_wrong_clock PRIVATE weft_options)
target_compile_options(weft_wrong_clock PRIVATE -fno-sanitize=all)
target_link_options(weft_wrong_clock PRIVATE -fno-sanitize=all)

weft_test(deployment mocks.cpp joining_test.cpp machine_test.cpp trust_test.cpp)
add_dependencies(deployment_test weft_wrong_clock)
target_link_libraries(deployment_test PRIVATE weft_test_nodes OpenSSL::SSL)
target_compile_definitions(deployment_test PRIVATE
  WEFT_OPENSSL="${WEFT_OPENSSL}" WEFT_WRONG_CLOCK="$<TARGET_FILE:weft_wrong_clock>")

weft_test(enrollment mocks.cpp enrollment_test.cpp renewal_test.cpp requests_test.cpp)
target_link_libraries(enrollment_test PRIVATE weft_wrong_clock weft_test_nodes OpenSSL::SSL)
