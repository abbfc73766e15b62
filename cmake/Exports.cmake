# Writes MAP, a version script for the object files OWN. Weft's public API is all that the namespace
# weft holds outside its private namespaces, which no pattern of a linker can say.

cmake_minimum_required(VERSION 3.25)

function(symbols_of objects flag result)
  execute_process(COMMAND ${NM} ${flag} --extern-only --format=just-symbols ${objects}
                  OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "_Z(T[VIS])?NK?[RO]?4weft[A-Za-z0-9_]*" symbols "${text}")
  list(REMOVE_DUPLICATES symbols)
  set(${result} ${symbols} PARENT_SCOPE)
endfunction()

set(private "^_Z(T[VIS])?NK?[RO]?4weft(6actors|4data|6detail|7kernels|10monitoring|4onnx|3job|6schema|6crypto)")

symbols_of("${OWN}" --defined-only public)
list(FILTER public EXCLUDE REGEX ${private})
list(JOIN public ";\n    " public)
file(WRITE ${MAP} "WEFT_0 {\n  global:\n    ${public};\n  local: *;\n};\n")

if(FRIEND)
  symbols_of("${FRIEND}" --undefined-only needed)
  symbols_of("${FRIEND}" --defined-only its_own)
  list(REMOVE_ITEM needed ${its_own})
  list(FILTER needed INCLUDE REGEX ${private})
  list(JOIN needed ";\n    " needed)
  # Its name ties the two libraries to one version, and tells all others to keep off.
  file(APPEND ${MAP} "WEFT_PRIVATE_${VERSION} {\n  global:\n    ${needed};\n};\n")
endif()
