find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp REQUIRED)

weft_test(metrics metrics_test.cpp)
target_link_libraries(metrics_test PRIVATE weft_test_process prometheus-cpp::pull)

weft_test(prometheus prometheus_test.cpp)
target_link_libraries(prometheus_test PRIVATE weft_test_workspace nlohmann_json::nlohmann_json)
target_compile_definitions(prometheus_test PRIVATE WEFT_MONITORING="${PROJECT_SOURCE_DIR}/monitoring")

add_test(NAME alerts COMMAND env promtool test rules ${CMAKE_CURRENT_SOURCE_DIR}/alerts_test.yml)
# `./dev test` unpacks Debian's Prometheus there, unless the machine has one.
set_tests_properties(prometheus alerts PROPERTIES
  ENVIRONMENT_MODIFICATION PATH=path_list_append:${PROJECT_SOURCE_DIR}/.cache/prometheus/usr/bin)
