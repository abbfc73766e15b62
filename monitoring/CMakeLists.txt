find_package(prometheus-cpp REQUIRED)
find_package(civetweb REQUIRED)
find_package(nlohmann_json REQUIRED)

weft_layer(weft_monitoring .)
target_link_libraries(weft_monitoring
  PUBLIC weft_runtime
  PRIVATE prometheus-cpp::core civetweb::civetweb nlohmann_json::nlohmann_json)

install(FILES alerts.yml dashboard.json prometheus.yml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/weft/monitoring)
