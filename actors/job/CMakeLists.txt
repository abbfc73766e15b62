# A library of its own, weft::job, so that a program that embeds only a site need not load the
# readers of TOML and ONNX.
find_package(tomlplusplus 3.3 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(SQLite3 REQUIRED)

weft_extra_library(job FOLDERS common folder config report simulate launch run evaluate study serve
  USES weft_onnx)
target_link_libraries(weft_job_objects PRIVATE Threads::Threads tomlplusplus::tomlplusplus
  nlohmann_json::nlohmann_json SQLite::SQLite3 weft_schema)
