# A library of its own, weft::onnx, so that a program that embeds a site need not load protobuf.

find_package(Protobuf REQUIRED)
find_package(ONNX 1.12 REQUIRED)
set(onnx_proto ONNX::onnx_proto)
if(TARGET onnx_proto) # As in Debian 12.
  set(onnx_proto onnx_proto)
endif()

weft_extra_library(onnx FOLDERS . USES weft)
target_link_libraries(weft_onnx_objects PRIVATE ${onnx_proto})
