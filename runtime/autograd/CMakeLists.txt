target_sources(weft_runtime PRIVATE
  account.cpp alarms.cpp backward.cpp checkpointed_block.cpp custom_function.cpp cuts.cpp
  differentiate.cpp function.cpp grad.cpp gradients.cpp graph.cpp live_results.cpp names.cpp
  reads.cpp recompute.cpp report.cpp tracking.cpp usage.cpp verdicts.cpp walk.cpp)

# How a report is shown.
target_sources(weft_runtime PRIVATE findings.cpp module_path.cpp picture.cpp)
