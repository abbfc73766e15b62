target_sources(weft_runtime PRIVATE
  account.cpp alarms.cpp backward.cpp cuts.cpp differentiate.cpp function.cpp gradients.cpp graph.cpp
  live_results.cpp names.cpp reads.cpp report.cpp tracking.cpp usage.cpp verdicts.cpp walk.cpp)
