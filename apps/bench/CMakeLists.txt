# build/bin/weft-bench. It sees only what an installed Weft has.
add_executable(weft-bench)
weft_sources(weft-bench .)
add_dependencies(weft-bench weft_cli)  # Its nodes are `weft node` processes.
target_link_libraries(weft-bench PRIVATE weft::weft Threads::Threads)
# It spends its time in the library; optimising it would only slow the build.
target_compile_options(weft-bench PRIVATE
  -O0 $<TARGET_PROPERTY:weft_options,INTERFACE_COMPILE_OPTIONS>)
set_source_files_properties(remote.cpp PROPERTIES COMPILE_OPTIONS -O2)  # Its ops take microseconds.

# build/bin/weft-time-step, which times a step on a GPU for peers/compare_steps.py.
add_executable(weft-time-step gpu/time_step.cpp)
target_link_libraries(weft-time-step PRIVATE weft::weft)
target_compile_options(weft-time-step PRIVATE
  -O0 $<TARGET_PROPERTY:weft_options,INTERFACE_COMPILE_OPTIONS>)
target_sources(weft-time-step PRIVATE models.cpp timing.cpp)
