target_sources(weft_runtime PRIVATE
  codec.cpp container.cpp expansion.cpp file.cpp fingerprint.cpp freeze.cpp kept_preparation.cpp
  model_info.cpp plan.cpp print.cpp trace.cpp)
