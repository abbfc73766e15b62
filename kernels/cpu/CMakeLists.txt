# The CPU's arithmetic is built once per instruction set, as shared objects of one name. glibc's
# loader takes the best that the processor can run. Linked together, or with anything but their C
# functions exported, the builds would silently share each other's templates.

option(WEFT_BASELINE_ONLY "Build the CPU kernels without their AVX2 and AVX-512 variants" OFF)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)

function(weft_cpu_library name folder)
  add_library(${name} SHARED)
  weft_sources(${name} .)
  target_include_directories(${name} PRIVATE ../include)
  target_link_libraries(${name} PRIVATE weft_options Eigen3::Eigen)
  target_compile_options(${name} PRIVATE
    -O3 -fopenmp-simd -fno-math-errno -fno-trapping-math  # Vectorise, and keep every value.
    -ffp-contract=off                                     # A loop and its tail round alike.
    -Wno-ignored-attributes                               # Packets as template arguments.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  # The interface is private to one version of libweft, so the name carries all of it.
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME weft-cpu-${PROJECT_VERSION}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder}
    LINK_DEPENDS ${exports})
  install(TARGETS ${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()

weft_cpu_library(weft_cpu "")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT WEFT_BASELINE_ONLY)
  foreach(level v3 v4)
    weft_cpu_library(weft_cpu_${level} glibc-hwcaps/x86-64-${level})
    target_compile_options(weft_cpu_${level} PRIVATE -march=x86-64-${level})
    # Tools that read the compile commands need each file only once.
    set_target_properties(weft_cpu_${level} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
  # The target `all` has every level. Any other needs only the one that this machine will load.
  include(CheckCXXSourceRuns)
  set(needed v3 v4)
  if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING)
    foreach(level v3 v4)
      check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-${level}\"); }"
                            WEFT_RUNS_${level})
      if(WEFT_RUNS_${level})
        set(needed ${level})
      endif()
    endforeach()
  endif()
  list(TRANSFORM needed PREPEND weft_cpu_)
  add_dependencies(weft_cpu ${needed})
  # GCC 12 warns of its own AVX-512 header (GCC bug 105593).
  target_compile_options(weft_cpu_v4 PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
