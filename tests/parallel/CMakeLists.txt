find_package(nlohmann_json REQUIRED)

weft_test(parallel models.cpp equivalence_test.cpp trainer_test.cpp simulation_test.cpp)
target_link_libraries(parallel_test PRIVATE weft_test_nodes weft_test_simulator
  nlohmann_json::nlohmann_json)

weft_test(parallel_jobs jobs_test.cpp)
target_link_libraries(parallel_jobs_test PRIVATE weft_test_workspace)
