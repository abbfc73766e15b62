# CAF 0.17 has no CMake package.
find_path(WEFT_CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)
find_library(WEFT_CAF_CORE caf_core REQUIRED)
find_library(WEFT_CAF_IO caf_io REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(nlohmann_json REQUIRED)

weft_layer(weft_actors messages core net caf enrollment node/policy node/jobs node/serving node/remote_ops
  node/stages node driver coordinator parallel cluster)
target_include_directories(weft_actors SYSTEM PRIVATE ${WEFT_CAF_INCLUDE_DIR})
target_link_libraries(weft_actors
  PUBLIC weft_monitoring
  PRIVATE weft_schema nlohmann_json::nlohmann_json OpenSSL::SSL ${WEFT_CAF_CORE} ${WEFT_CAF_IO})
