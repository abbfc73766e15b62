weft_test(simulation simulation_test.cpp trial.cpp failing_cluster.cpp
  program.cpp program_forward.cpp program_passes.cpp program_updates.cpp
  record.cpp forecast.cpp oracle_optimizers.cpp oracle_reached.cpp oracle_unreached.cpp)
target_link_libraries(simulation_test PRIVATE weft_test_simulator weft_schema)
