# One .deb with all that `cmake --install` installs, systemd units for a site and a coordinator, and
# the manual.

set(here ${CMAKE_CURRENT_LIST_DIR})
install(FILES ${here}/weft-site.service ${here}/weft-serve.service DESTINATION lib/systemd/system)
install(FILES ${here}/gpu.conf DESTINATION share/weft)
install(FILES ${here}/weft.sysusers DESTINATION lib/sysusers.d RENAME weft.conf)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Weft project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
  "Federated, split and model-parallel training of neural networks. This package\n\
has the weft command, the C++ library with its headers, and systemd units for\n\
a site and a coordinator, which are not enabled.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, prometheus")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${here}/postinst ${here}/postrm ${here}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
