target_sources(weft_runtime PRIVATE
  average.cpp config.cpp denominator.cpp evaluate.cpp feed.cpp figures.cpp private_model.cpp
  step.cpp trainer.cpp)
