# What the tests, examples and benchmarks need: from the system where it is installed, and fetched otherwise.
include(FetchContent)

macro(gradwell_require name repository tag)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    message(STATUS "gradwell: ${name} is not installed, so it is fetched from ${repository}")
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
    set(INSTALL_GTEST OFF)
    set(BENCHMARK_ENABLE_TESTING OFF)
    set(BENCHMARK_ENABLE_INSTALL OFF)
    FetchContent_MakeAvailable(${name})
  endif()
endmacro()

macro(gradwell_require_zlib)
  find_package(ZLIB QUIET)
  if(NOT ZLIB_FOUND)
    message(FATAL_ERROR "gradwell's tests and examples need zlib: install zlib1g-dev (Debian), zlib-devel (Fedora) or "
                        "zlib (conda-forge), or set GRADWELL_BUILD_TESTS and GRADWELL_BUILD_EXAMPLES to OFF")
  endif()
endmacro()
