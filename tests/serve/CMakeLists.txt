weft_test(serve queue_test.cpp refusals_test.cpp restart_test.cpp)
target_link_libraries(serve_test PRIVATE weft_test_workspace weft_schema)

add_test(NAME serve_trial COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/trial $<TARGET_FILE:weft_cli>)
set_tests_properties(serve_trial PROPERTIES TIMEOUT 600)
