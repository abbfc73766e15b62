# For tests that run on both kinds of node: target_link_libraries(NAME_test PRIVATE weft_test_nodes).
add_library(weft_test_nodes STATIC ../support/nodes.cpp)
target_link_libraries(weft_test_nodes PUBLIC weft_test_main weft_test_process)
add_dependencies(weft_test_nodes weft_cli)

add_library(weft_test_simulator STATIC simulator.cpp)
target_compile_options(weft_test_simulator PRIVATE -O0)
target_link_libraries(weft_test_simulator PRIVATE weft_whole weft_options fmt::fmt)

weft_test(actors examples.cpp wire.cpp
  backward_test.cpp cluster_test.cpp faults_test.cpp federation_test.cpp frames_test.cpp
  methods_test.cpp peers_test.cpp protocols_test.cpp remote_test.cpp sites_test.cpp)
target_sources(actors_test PRIVATE audit_test.cpp evaluation_test.cpp fingerprints_test.cpp
  limits_test.cpp min_rows_test.cpp owner_test.cpp privacy_test.cpp)
target_link_libraries(actors_test PRIVATE
  weft_test_nodes weft_test_samples weft_test_simulator weft_schema)

weft_test(adapters wire.cpp frozen_weights_test.cpp lora_averaging_test.cpp)
target_link_libraries(adapters_test PRIVATE weft_test_nodes weft_schema)

weft_test(consent consent_test.cpp)
target_link_libraries(consent_test PRIVATE weft_test_process)

weft_test(diloco examples.cpp wire.cpp diloco_test.cpp)
target_link_libraries(diloco_test PRIVATE weft_test_nodes weft_schema)
