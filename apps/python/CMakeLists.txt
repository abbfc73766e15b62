# The Python package. The target weft_python makes python/weft in the build folder, so that
# PYTHONPATH=build/python imports it.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/weft)

nanobind_add_module(weft_python_module NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN weft)
weft_sources(weft_python_module bindings bindings/ops bindings/driver)
target_link_libraries(weft_python_module PRIVATE weft::job weft_options fmt::fmt)
# It spends its time in the library; optimising it would only slow the build.
target_compile_options(weft_python_module PRIVATE -O0)
# With RPATH in place of RUNPATH, the Python's own search path applies too. So under conda the module
# loads conda's C++ library, and not the system's older one, which would break a later `import torch`.
target_link_options(weft_python_module PRIVATE LINKER:--disable-new-dtags)
set_target_properties(weft_python_module PROPERTIES
  OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Links, and not copies, so that a change to a Python file needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS weft/*)
list(FILTER entries EXCLUDE REGEX __pycache__)
foreach(entry IN LISTS entries)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

nanobind_add_stub(weft_python MODULE _C OUTPUT ${package}/_C.pyi INCLUDE_PRIVATE
  PYTHON_PATH ${package} DEPENDS weft_python_module)
add_dependencies(weft_python weft_cli)

if(SKBUILD)
  include(Wheel.cmake)
endif()
