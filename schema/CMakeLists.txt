find_package(FlatBuffers REQUIRED)
find_program(WEFT_FLATC flatc REQUIRED)

set(schemas plan checkpoint messages status requests enrollment queue)

list(TRANSFORM schemas APPEND .fbs OUTPUT_VARIABLE files)
list(TRANSFORM schemas APPEND _generated.h OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${headers}
  COMMAND ${WEFT_FLATC} --cpp --cpp-std c++17 --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR} ${files}
  DEPENDS ${files}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating C++ from the schemas")
add_custom_target(weft_schema_headers DEPENDS ${headers})

add_library(weft_schema INTERFACE)
add_dependencies(weft_schema weft_schema_headers)
target_include_directories(weft_schema SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(weft_schema INTERFACE flatbuffers::flatbuffers)
