cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(WEFT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY ${WEFT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(weft)
else()
  find_package(weft ${WANTED_VERSION} REQUIRED)
endif()

get_target_property(needs weft::weft INTERFACE_LINK_LIBRARIES)
if(needs)
  message(FATAL_ERROR "weft::weft makes its users link ${needs}")
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE weft::weft)

add_executable(converter converter.cpp)
target_link_libraries(converter PRIVATE weft::onnx)

add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE weft::job)
