# Hand-written training loops over nodes.
weft_test(loops backward_async_test.cpp recovery_test.cpp simulated_pipeline_test.cpp)
target_link_libraries(loops_test PRIVATE weft_test_nodes weft_test_simulator)
