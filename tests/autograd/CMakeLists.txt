add_subdirectory(checks)
add_subdirectory(extend)
add_subdirectory(report)
add_subdirectory(oracle)
