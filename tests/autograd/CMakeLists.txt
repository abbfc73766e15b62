weft_test(autograd failures_test.cpp mistakes_test.cpp report_test.cpp)
target_link_libraries(autograd_test PRIVATE weft_test_nodes)

weft_test(autograd_extend checkpoint_test.cpp custom_function_test.cpp grad_test.cpp plans_test.cpp)
target_link_libraries(autograd_extend_test PRIVATE weft_test_nodes weft_test_samples)

add_subdirectory(oracle)
