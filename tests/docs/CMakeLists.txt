add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR}
  ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/tutorial.md
  ${PROJECT_SOURCE_DIR}/docs/extending-autograd.md)
set_tests_properties(docs PROPERTIES TIMEOUT 600
  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
# Both install the build, which writes a list of the files into it.
set_tests_properties(docs PROPERTIES RESOURCE_LOCK install)

add_test(NAME deployment_page COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/deployment
  $<TARGET_FILE:weft_cli> ${PROJECT_SOURCE_DIR}/docs/deployment.md)
set_tests_properties(deployment_page PROPERTIES TIMEOUT 600)

add_test(NAME layout COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layout ${PROJECT_SOURCE_DIR})
