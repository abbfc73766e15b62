find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)

add_library(weft_test_workspace STATIC workspace.cpp)
target_link_libraries(weft_test_workspace
  PUBLIC weft_test_main weft_test_process PRIVATE nlohmann_json::nlohmann_json)

weft_test(cli train_test.cpp node_test.cpp bad_input_test.cpp layers_test.cpp
  data_test.cpp images_test.cpp privacy_test.cpp report_test.cpp resume_test.cpp
  run_folder_test.cpp job_library_test.cpp named_inputs_test.cpp)
target_link_libraries(cli_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json PNG::PNG
  JPEG::JPEG)
target_compile_definitions(cli_test PRIVATE WEFT_EXAMPLES="${PROJECT_SOURCE_DIR}/apps/examples")

weft_test(experiments experiments_test.cpp)
target_link_libraries(experiments_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json)

weft_test(lora_jobs lora_test.cpp)
target_link_libraries(lora_jobs_test PRIVATE weft_test_workspace)

weft_test(examples examples_test.cpp)
target_link_libraries(examples_test PRIVATE weft_test_nodes)
add_dependencies(examples_test example-names example-split example-vertical)
target_compile_definitions(examples_test PRIVATE WEFT_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  WEFT_EXAMPLES="${PROJECT_SOURCE_DIR}/apps/examples")

weft_test(text_and_masks text_test.cpp segmentation_test.cpp)
target_link_libraries(text_and_masks_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json
  PNG::PNG JPEG::JPEG)

weft_test(study_report study_report_test.cpp)

weft_test(loss_jobs losses_test.cpp)
target_link_libraries(loss_jobs_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json PNG::PNG
  JPEG::JPEG)
