# A driver for `weft launch`, which tests/cluster/launchers runs too. It sees only the public API.
add_executable(launched_program program.cpp)
target_link_libraries(launched_program PRIVATE weft::weft weft_options)
target_compile_options(launched_program PRIVATE -O0)
set_target_properties(launched_program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weft_test(launch launch_test.cpp launchers_test.cpp routes_test.cpp)
add_dependencies(launch_test launched_program)
target_link_libraries(launch_test PRIVATE weft_test_workspace)
target_compile_definitions(launch_test PRIVATE
  WEFT_LAUNCHED_PROGRAM="$<TARGET_FILE:launched_program>")
