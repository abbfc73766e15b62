find_path(WEFT_ONNX_NODE_TESTS test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data/node
          REQUIRED)

weft_test(onnx nodes_test.cpp models_test.cpp training_test.cpp)
target_link_libraries(onnx_test PRIVATE weft_test_nodes weft_test_samples)
target_compile_definitions(onnx_test PRIVATE WEFT_ONNX_NODE_TESTS="${WEFT_ONNX_NODE_TESTS}")
