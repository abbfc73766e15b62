# Installs libweft and its headers as the package that find_package(weft) and pkg-config find. The
# CPU kernels and the programs have install rules of their own.

include(CMakePackageConfigHelpers)

install(TARGETS weft EXPORT weft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
foreach(layer IN LISTS layers)
  get_target_property(folder ${layer} SOURCE_DIR)
  install(DIRECTORY ${folder}/include/weft TYPE INCLUDE)
endforeach()

# No dependency shows in the public interface, so the exported target is the whole config.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
install(EXPORT weft NAMESPACE weft:: FILE weftConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(weftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/weftConfigVersion.cmake DESTINATION ${package_dir})

# The paths are relative to the file, so that the tree may be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library weft weft-onnx weft-job)
  configure_file(cmake/${library}.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
