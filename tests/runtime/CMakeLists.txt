weft_test(runtime autograd_test.cpp free_length_test.cpp named_batches_test.cpp plan_test.cpp
  storage_types_test.cpp training_test.cpp)
target_link_libraries(runtime_test PRIVATE weft_schema)

weft_test(ops ops_test.cpp pytorch_test.cpp values_test.cpp volumes_test.cpp)
target_link_libraries(ops_test PRIVATE weft_test_samples)
set_source_files_properties(pytorch_test.cpp PROPERTIES COMPILE_DEFINITIONS
  WEFT_PYTORCH_RESULTS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.safetensors")

weft_test(lora lora_test.cpp plan_module_test.cpp tied_weights_test.cpp)

weft_test(compile batches_test.cpp compile_test.cpp training_step_test.cpp)

find_package(ZLIB REQUIRED)
weft_test(files dataset_test.cpp files_test.cpp holdout_test.cpp raw_data_test.cpp survey_test.cpp)
target_link_libraries(files_test PRIVATE ZLIB::ZLIB)

weft_test(privacy privacy_test.cpp secure_sum_test.cpp)
target_link_libraries(privacy_test PRIVATE weft_test_samples)

find_package(nlohmann_json REQUIRED)
weft_test(tokenizer tokenizer_test.cpp)
target_link_libraries(tokenizer_test PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(tokenizer_test PRIVATE
  WEFT_TOKENIZER_RESULTS="${CMAKE_CURRENT_SOURCE_DIR}/tokenizers.json")

weft_test(labels labels_test.cpp losses_test.cpp)
