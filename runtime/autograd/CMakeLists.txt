# The graph and its derivatives.
target_sources(weft_runtime PRIVATE
  backward.cpp checkpointed_block.cpp custom_function.cpp differentiate.cpp function.cpp grad.cpp
  graph.cpp recompute.cpp walk.cpp)

# Which parameters do not learn, and why.
target_sources(weft_runtime PRIVATE
  account.cpp alarms.cpp cuts.cpp gradients.cpp live_results.cpp names.cpp outline.cpp reads.cpp
  tracking.cpp usage.cpp verdicts.cpp)

# How a report is shown.
target_sources(weft_runtime PRIVATE
  findings.cpp module_path.cpp picture.cpp picture_boxes.cpp picture_graph.cpp report.cpp)
