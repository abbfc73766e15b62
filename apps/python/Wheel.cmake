# What a wheel holds beside the Python files: the install component `python`.

set(libraries weft weft_onnx weft_job)
# A wheel cannot hold links, so each library is one file, under the name that the loader asks for.
set_property(TARGET ${libraries} PROPERTY VERSION)
set_target_properties(weft_python_module PROPERTIES INSTALL_RPATH "$ORIGIN/lib")

install(TARGETS weft_python_module LIBRARY DESTINATION weft COMPONENT python)
install(FILES ${package}/_C.pyi DESTINATION weft COMPONENT python)
install(TARGETS ${libraries} weft_cpu weft_cli
  RUNTIME DESTINATION weft/bin COMPONENT python
  LIBRARY DESTINATION weft/lib COMPONENT python NAMELINK_SKIP)
install(DIRECTORY ../examples DESTINATION weft COMPONENT python FILES_MATCHING PATTERN *.toml)

add_custom_target(weft_wheel)
add_dependencies(weft_wheel weft_python)

# The kernels for every processor, and not only for the one that builds.
foreach(level v3 v4)
  if(TARGET weft_cpu_${level})
    add_dependencies(weft_wheel weft_cpu_${level})
    install(TARGETS weft_cpu_${level}
      LIBRARY DESTINATION weft/lib/glibc-hwcaps/x86-64-${level} COMPONENT python)
  endif()
endforeach()

if(TARGET weft_cuda)
  add_dependencies(weft_wheel weft_cuda)
  install(TARGETS weft_cuda LIBRARY DESTINATION weft/lib COMPONENT python)
endif()
