# Each folder holds files that a release wrote, and a README of what every later Weft must do with them.
find_package(nlohmann_json REQUIRED)

weft_test(released released_test.cpp)
target_link_libraries(released_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json)
target_compile_definitions(released_test PRIVATE
  WEFT_RELEASED="${CMAKE_CURRENT_SOURCE_DIR}/3ace08c"
  WEFT_RELEASED_PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}")

# The programs stay as they were documented, so clang-tidy is not told of them.
foreach(name federated readme split)
  add_executable(released-${name} 3ace08c/programs/${name}.cpp)
  target_link_libraries(released-${name} PRIVATE weft::weft)
  target_compile_options(released-${name} PRIVATE -O0)
  set_target_properties(released-${name} PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(released_test released-${name})
endforeach()
