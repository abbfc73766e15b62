# A library of its own, weft::onnx, so that a program that embeds a site need not load protobuf.

find_package(Protobuf REQUIRED)
find_package(ONNX 1.12 REQUIRED)
set(onnx_proto ONNX::onnx_proto)
if(TARGET onnx_proto) # As in Debian 12.
  set(onnx_proto onnx_proto)
endif()

add_library(weft_onnx_objects OBJECT)
weft_sources(weft_onnx_objects .)
target_include_directories(weft_onnx_objects PUBLIC include
  PRIVATE $<TARGET_PROPERTY:weft,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(weft_onnx_objects PRIVATE weft_options fmt::fmt ${onnx_proto})
# It spends its time in libweft and protobuf; optimising it would only slow the build.
target_compile_options(weft_onnx_objects PRIVATE -O0)

add_library(weft_onnx SHARED)
add_library(weft::onnx ALIAS weft_onnx)
target_include_directories(weft_onnx PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(weft_onnx PUBLIC weft PRIVATE $<BUILD_INTERFACE:weft_onnx_objects>)
weft_limit_exports(weft_onnx weft_onnx_objects)
set_target_properties(weft_onnx PROPERTIES
  OUTPUT_NAME weft-onnx EXPORT_NAME onnx
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN")

install(TARGETS weft_onnx EXPORT weft)
install(DIRECTORY include/weft TYPE INCLUDE)
