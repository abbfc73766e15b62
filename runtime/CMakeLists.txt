find_package(OpenSSL 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG 1.6 REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
# libcsv and utf8proc have no CMake package, and Debian's for libnifti names files that it lacks.
find_path(WEFT_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(WEFT_CSV csv REQUIRED)
find_library(WEFT_UTF8PROC utf8proc REQUIRED)
find_path(WEFT_NIFTI_INCLUDE_DIR nifti2_io.h PATH_SUFFIXES nifti REQUIRED)
find_library(WEFT_NIFTI nifti2 REQUIRED)

weft_layer(weft_runtime base ir tensor ops transforms autograd autograd/diagram eager nn optim compile
  data plan privacy evaluation train federated parallel)
target_link_libraries(weft_runtime
  PUBLIC weft_kernels
  PRIVATE weft_schema OpenSSL::Crypto ZLIB::ZLIB nlohmann_json::nlohmann_json ${WEFT_CSV}
          ${WEFT_UTF8PROC} ${WEFT_NIFTI} PNG::PNG JPEG::JPEG)
target_include_directories(weft_runtime SYSTEM PRIVATE ${WEFT_CSV_INCLUDE_DIR}
  ${WEFT_NIFTI_INCLUDE_DIR})
target_compile_definitions(weft_runtime PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# A public function that its header does not declare is a mistake that nothing else would report.
target_compile_options(weft_runtime PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Werror=missing-declarations>)
