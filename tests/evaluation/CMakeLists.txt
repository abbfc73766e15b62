find_package(nlohmann_json REQUIRED)

weft_test(evaluation ../actors/wire.cpp metrics_test.cpp withholding_test.cpp consent_test.cpp
  command_test.cpp)
target_link_libraries(evaluation_test PRIVATE
  weft_test_process weft_schema nlohmann_json::nlohmann_json)
