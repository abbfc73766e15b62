target_sources(weft_runtime PRIVATE
  account.cpp backward.cpp cuts.cpp differentiate.cpp function.cpp gradients.cpp graph.cpp
  live_results.cpp names.cpp reads.cpp report.cpp tracking.cpp usage.cpp walk.cpp)
