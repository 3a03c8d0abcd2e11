# Settings for building gradwell's own programs. None of them reaches a project that uses the library.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
# Speed is measured as a user would build: -O2, with no -march.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra $<$<BOOL:${GRADWELL_WERROR}>:-Werror>)
if(GRADWELL_SANITIZE)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=${GRADWELL_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${GRADWELL_SANITIZE})
endif()
if(GRADWELL_SANITIZE MATCHES address AND GRADWELL_SANITIZE MATCHES undefined)
  # These make the kernels five times as slow to compile, and ASan catches a bad pointer once it is used.
  set(GRADWELL_POINTER_CHECKS null,pointer-overflow,object-size,vptr)
  add_compile_options(-fno-sanitize=${GRADWELL_POINTER_CHECKS})
endif()

# Has targets share one precompiled header, which a small library of that name holds. They must be built with its flags.
function(gradwell_share_header holder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LIBRARIES;TARGETS")
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/${holder}.cpp" CONTENT "")
  add_library(${holder} OBJECT EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/${holder}.cpp")
  set_target_properties(${holder} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(${holder} PRIVATE ${arg_LIBRARIES})
  target_precompile_headers(${holder} PRIVATE ${arg_HEADERS})
  foreach(target IN LISTS arg_TARGETS)
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM ${holder})
    endif()
  endforeach()
endfunction()

find_program(GRADWELL_CCACHE ccache)
if(GRADWELL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${GRADWELL_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${GRADWELL_CCACHE}")
endif()
