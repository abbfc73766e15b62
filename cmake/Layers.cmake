# How Weft's own targets are compiled, and how its layers become one library.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "")
  endif()
endif()

# Arithmetic lives in the kernels, which ask for -O3 themselves. Elsewhere it only slows the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Warnings, and includes from the top of the tree, for everything that Weft compiles.
add_library(weft_options INTERFACE)
target_include_directories(weft_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(weft_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wno-missing-field-initializers>"
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${WEFT_WERROR}>>:-Werror>
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-semantic-interposition>
  # GCC takes the files of a batch for headers, in which local types would be a mistake.
  $<$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<BOOL:${WEFT_UNITY}>>:-Wno-subobject-linkage>)

# Most of a small file's compile time goes to its headers, so the files of one folder are compiled
# in batches. The batches are small enough that changing one file stays quick.
function(weft_batch_sources target name)
  set(most 10)
  list(LENGTH ARGN count)
  math(EXPR batches "(${count} + ${most} - 1) / ${most}")
  string(MAKE_C_IDENTIFIER ${name} name)
  set(position 0)
  foreach(file IN LISTS ARGN)
    math(EXPR batch "${position} * ${batches} / ${count}")
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${name}_${batch})
    math(EXPR position "${position} + 1")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEFT_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# weft_sources(TARGET FOLDERS...): adds every .cpp file of the folders, without their subfolders.
function(weft_sources target)
  foreach(folder IN LISTS ARGN)
    file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cpp)
    target_sources(${target} PRIVATE ${files})
    weft_batch_sources(${target} ${folder} ${files})
  endforeach()
endfunction()

# weft_layer(NAME FOLDERS...): a part of libweft, whose public headers are in ./include.
function(weft_layer name)
  add_library(${name} OBJECT)
  weft_sources(${name} ${ARGN})
  target_include_directories(${name} PUBLIC include)
  target_link_libraries(${name} PRIVATE weft_options fmt::fmt Threads::Threads)
  # A small op is mostly calls, and this saves a jump in each call to another library.
  target_compile_options(${name} PRIVATE -fno-plt)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    # By default GCC clears a Shape with `rep stos`, which is slow to start. This adds no instruction
    # that an older processor lacks.
    target_compile_options(${name} PRIVATE -mtune=skylake)
  endif()
  set_property(GLOBAL APPEND PROPERTY WEFT_LAYERS ${name})
endfunction()

# Links every layer into weft::weft.
function(weft_link_layers)
  get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
  add_library(weft SHARED)
  add_library(weft::weft ALIAS weft)
  target_compile_features(weft PUBLIC cxx_std_20)
  # The library calls its own functions directly, and not through the loader's table.
  target_link_options(weft PRIVATE LINKER:-Bsymbolic-functions)
  set_target_properties(weft PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN")
  foreach(layer IN LISTS layers)
    get_target_property(folder ${layer} SOURCE_DIR)
    target_link_libraries(weft PRIVATE $<BUILD_INTERFACE:${layer}>)
    target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${folder}/include>)
  endforeach()
endfunction()

# weft_limit_exports(LIBRARY OBJECTS... [FRIEND OBJECTS...]): the library exports only the public
# API, and what its friends need of the rest. OBJECTS are targets of object files.
function(weft_limit_exports library)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" FRIEND)
  list(TRANSFORM arg_UNPARSED_ARGUMENTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE own)
  list(TRANSFORM arg_FRIEND REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE friend)
  set(map ${CMAKE_CURRENT_BINARY_DIR}/${library}.map)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Exports.cmake)
  add_custom_command(OUTPUT ${map}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOWN=${own}" "-DFRIEND=${friend}" -DMAP=${map}
            -DVERSION=${PROJECT_VERSION} -P ${script}
    DEPENDS ${script} ${own} ${friend} ${arg_UNPARSED_ARGUMENTS} ${arg_FRIEND}
    COMMENT "Listing the exports of ${library}" VERBATIM)
  target_sources(${library} PRIVATE ${map})
  target_link_options(${library} PRIVATE LINKER:--version-script=${map})
  set_target_properties(${library} PROPERTIES LINK_DEPENDS ${map})
endfunction()

# weft_extra_library(NAME FOLDERS ... USES LIBRARY): the shared library weft::NAME, on top of
# another of Weft's. Its public headers are in ./include.
function(weft_extra_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" USES FOLDERS)
  set(library weft_${name})
  add_library(${library}_objects OBJECT)
  weft_sources(${library}_objects ${arg_FOLDERS})
  target_include_directories(${library}_objects PUBLIC include
    PRIVATE $<TARGET_PROPERTY:${arg_USES},INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${library}_objects PRIVATE weft_options fmt::fmt)
  # It spends its time in other libraries; optimising it would only slow the build.
  target_compile_options(${library}_objects PRIVATE -O0)

  add_library(${library} SHARED)
  add_library(weft::${name} ALIAS ${library})
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PUBLIC ${arg_USES} PRIVATE $<BUILD_INTERFACE:${library}_objects>)
  weft_limit_exports(${library} ${library}_objects)
  set_target_properties(${library} PROPERTIES
    OUTPUT_NAME weft-${name} EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${library} EXPORT weft)
  install(DIRECTORY include/weft TYPE INCLUDE)
endfunction()
