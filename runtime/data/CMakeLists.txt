target_sources(weft_runtime PRIVATE
  agreement.cpp album.cpp binary_formats.cpp characters.cpp csv.cpp dataset.cpp decode.cpp
  elements.cpp encoding.cpp files.cpp formats.cpp holdout.cpp identifiers.cpp ids.cpp idx.cpp
  images.cpp input.cpp lists.cpp loader.cpp npy.cpp pool.cpp predictions.cpp preparation.cpp
  quantities.cpp resample.cpp row_source.cpp safetensors.cpp spelling.cpp summary.cpp table.cpp
  table_encoding.cpp table_misfit.cpp table_summary.cpp table_view.cpp withholding.cpp)

# utf8proc has no CMake package.
find_library(WEFT_UTF8PROC utf8proc REQUIRED)
target_link_libraries(weft_runtime PRIVATE ${WEFT_UTF8PROC})
