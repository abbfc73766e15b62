target_sources(weft_runtime PRIVATE
  array.cpp commit.cpp context.cpp digest.cpp dispatch.cpp file.cpp frame.cpp in_place.cpp interpreter.cpp
  move.cpp program.cpp recorder.cpp shape.cpp tensor.cpp text.cpp update.cpp version.cpp)
set_source_files_properties(version.cpp TARGET_DIRECTORY weft_runtime
  PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
