find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(weft_cli)
weft_sources(weft_cli .)
target_link_libraries(weft_cli PRIVATE weft::job weft_options fmt::fmt Threads::Threads
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# The command spends its time in the library; optimising it would only slow the build.
target_compile_options(weft_cli PRIVATE -O0)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(weft_cli PROPERTIES OUTPUT_NAME weft INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS weft_cli)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME weft)
install(DIRECTORY ../examples DESTINATION ${CMAKE_INSTALL_DATADIR}/weft
        FILES_MATCHING PATTERN *.toml PATTERN *.yaml)
