find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

add_test(NAME python COMMAND Python::Interpreter -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 900
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
