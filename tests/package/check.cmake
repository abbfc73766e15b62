# Installs the build, moves the result, and uses it as an outside project would.

cmake_minimum_required(VERSION 3.25)

# run(COMMAND...): fails unless the command succeeds, and sets `output`.
function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT status EQUAL 0)
    list(JOIN ARGN " " command)
    message(FATAL_ERROR "${command} gave ${status}:\n${text}")
  endif()
  set(output "${text}" PARENT_SCOPE)
endfunction()

function(expect text part)
  string(FIND "${text}" "${part}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "\"${text}\" lacks \"${part}\"")
  endif()
endfunction()

set(prefix ${SCRATCH}/moved)
file(REMOVE_RECURSE ${SCRATCH})
unset(ENV{DESTDIR})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/installed)
file(RENAME ${SCRATCH}/installed ${prefix})

run(${prefix}/${BINDIR}/weft --version)
expect("${output}" ${VERSION})
# It takes the installed library, by its SONAME, and not the one in the build.
run(ldd ${prefix}/${BINDIR}/weft)
expect("${output}" "libweft.so.${MAJOR} => ${prefix}/")
expect("${output}" "libweft-cpu-${VERSION}.so => ${prefix}/")
# It has the CUDA back end if the build has, and looks for it nowhere else.
run(${prefix}/${BINDIR}/weft devices)
file(GLOB_RECURSE modules ${prefix}/*cuda*.so)
if(NOT HAS_CUDA)
  expect("${output}" "no CUDA back end at ${prefix}/")
elseif(output MATCHES "CUDA back end|stand-in" OR NOT modules MATCHES "^[^;]*/libweft-cuda-[^;]*$")
  message(FATAL_ERROR "the CUDA back end is not installed alone, or does not load: ${modules}\n${output}")
endif()

# Each header compiles alone, and from only the standard library and Weft's other public headers.
file(GLOB headers ${prefix}/${INCLUDEDIR}/weft/*)
expect("${headers}" /weft/weft.hpp)
foreach(header IN LISTS headers)
  file(STRINGS ${header} includes REGEX "^ *# *include")
  list(FILTER includes EXCLUDE REGEX "<(weft/[a-z_]+\\.hpp|[a-z_]+)>")
  if(header MATCHES "/prometheus.hpp$")
    list(FILTER includes EXCLUDE REGEX "<prometheus/")
  endif()
  if(includes)
    message(FATAL_ERROR "${header} needs a dependency or a private header: ${includes}")
  endif()
  run(${CXX} -std=c++20 -fsyntax-only -Wall -Wextra -Wpedantic -Werror -I${prefix}/${INCLUDEDIR}
      -include ${header} -x c++ /dev/null)
  file(READ ${header} text)
  string(APPEND api "${text}")
endforeach()

# The libraries export what those headers name, and nothing else that is not marked as private.
file(GLOB_RECURSE libraries ${prefix}/libweft.so ${prefix}/libweft-onnx.so
     ${prefix}/libweft-job.so)
run(nm --dynamic --defined-only --demangle --format=just-symbols ${libraries})
expect("${output}" "weft::Cluster::Cluster(")
string(REGEX REPLACE "[^\n]*WEFT_PRIVATE[^\n]*|WEFT_0\n|[][;]" "" output "${output}")
string(REGEX MATCHALL "[^\n]+" symbols "${output}")
foreach(symbol IN LISTS symbols)
  if(NOT symbol MATCHES "^([^(]* )?weft::((nn|optim|metrics)::)?([A-Za-z0-9_]+)")
    message(FATAL_ERROR "${symbol} is exported, and is not Weft's")
  endif()
  string(REGEX REPLACE "abi$" "" name ${CMAKE_MATCH_4})
  if(symbol MATCHES "^([a-z ]* )?weft::[a-z]+::" AND NOT symbol MATCHES "weft::(nn|optim|metrics)::"
     OR NOT api MATCHES "[^A-Za-z0-9_]${name}[^A-Za-z0-9_]")
    message(FATAL_ERROR "${symbol} is exported, and is in no public header")
  endif()
endforeach()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${SCRATCH}/consumer -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CXX} -DCMAKE_CXX_FLAGS=${CXX_FLAGS}
    -DWANTED_VERSION=${VERSION})
run(${CMAKE_COMMAND} --build ${SCRATCH}/consumer)
run(${SCRATCH}/consumer/consumer)
expect("${output}" "weft ${VERSION}: gradient 2 4 6\n")
run(${SCRATCH}/consumer/converter ${SCRATCH}/model.onnx)
expect("${output}" "[batch, 3]\n")

# A program that links weft::job trains a job to the same bits as the command.
set(job ${SCRATCH}/job)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/consumer/job.toml DESTINATION ${job})
run(${SCRATCH}/consumer/trainer ${job})
expect("${output}" "3 rounds\n")
run(${prefix}/${BINDIR}/weft train ${job}/job.toml --out ${job}/command)
run(${CMAKE_COMMAND} -E compare_files ${job}/library/model.safetensors
    ${job}/command/model.safetensors)

# Only those who ask for ONNX load protobuf.
run(ldd ${SCRATCH}/consumer/consumer)
if(output MATCHES "libonnx|libprotobuf")
  message(FATAL_ERROR "weft::weft needs ONNX:\n${output}")
endif()

# The same project takes Weft from a git URL. To build it all again would double the tests' time,
# so that is left to `trial`, and this compiles the project's own file.
set(source ${CMAKE_CURRENT_LIST_DIR}/../..)
foreach(part CMakeLists.txt cmake schema kernels runtime monitoring actors)
  file(COPY ${source}/${part} DESTINATION ${SCRATCH}/weft)
endforeach()
set(git git -C ${SCRATCH}/weft -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false)
run(${git} init --initial-branch=main)
run(${git} add .)
run(${git} commit --no-verify -m Weft)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${SCRATCH}/fetched -G Ninja
    -DCMAKE_CXX_COMPILER=${CXX} -DWEFT_URL=file://${SCRATCH}/weft -DWEFT_CUDA=OFF)
# Asked for the object, Ninja would first build the libraries.
run(ninja -C ${SCRATCH}/fetched -t commands -s CMakeFiles/consumer.dir/main.cpp.o)
run(${CMAKE_COMMAND} -E chdir ${SCRATCH}/fetched sh -c "${output}")

file(REMOVE_RECURSE ${SCRATCH})
