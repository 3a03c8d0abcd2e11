# What the tests, examples and benchmarks need: from the system where it is installed, and fetched otherwise.
include(FetchContent)

# All that may be fetched: an archive, and its SHA-256.
set(gradwell_pin_benchmark https://github.com/google/benchmark/archive/refs/tags/v1.8.3.tar.gz
    6bc180a57d23d4d9515519f92b0c83d61b05b5bab188961f36ac7b06b0d9e9ce)
set(gradwell_pin_CLI11 https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
set(gradwell_pin_dlpack https://github.com/dmlc/dlpack/archive/bbd2f4d32427e548797929af08cfe2a9cbb3cf12.tar.gz # v1.0
    f5dcb30f8a3d1a41d48b5d5b3fe1631dfce11de76f9e7e5bd22c6dc75a758885)
set(gradwell_pin_GTest https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
set(gradwell_pin_nlohmann_json https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)

# Adds the pinned archive to the build, and sets NAME_sources to its folder. Further arguments go to FetchContent_Declare.
function(gradwell_fetch name)
  if(NOT "${gradwell_pin_${name}}" MATCHES "^([^;]+);([0-9a-f]+)$")
    message(FATAL_ERROR "gradwell: ${name} is not pinned: give its archive and SHA-256 in cmake/Dependencies.cmake")
  endif()
  set(archive "${CMAKE_MATCH_1}")
  set(checksum "${CMAKE_MATCH_2}")
  string(TOLOWER ${name} lower)
  string(TOUPPER ${name} upper)
  if(FETCHCONTENT_SOURCE_DIR_${upper})
    message(STATUS "gradwell: ${name} is taken from ${FETCHCONTENT_SOURCE_DIR_${upper}}")
  elseif("$ENV{GRADWELL_OFFLINE}" MATCHES "^0?$")
    message(STATUS "gradwell: ${name} is not installed, so it is fetched from ${archive}")
  elseif(EXISTS "${FETCHCONTENT_BASE_DIR}/${lower}-src/CMakeLists.txt") # from an earlier fetch
    set(FETCHCONTENT_SOURCE_DIR_${upper} "${FETCHCONTENT_BASE_DIR}/${lower}-src")
  else()
    message(FATAL_ERROR "gradwell: ${name} is not installed, and GRADWELL_OFFLINE forbids fetching it. Install it, or "
                        "set FETCHCONTENT_SOURCE_DIR_${upper} to the sources of ${archive}")
  endif()
  # CMake 3.25.1 also appends SYSTEM to the value before it, which only a switch survives.
  FetchContent_Declare(${name} URL "${archive}" URL_HASH SHA256=${checksum} TLS_VERIFY ON DOWNLOAD_NO_PROGRESS ON SYSTEM ${ARGN})
  set(INSTALL_GTEST OFF)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  FetchContent_MakeAvailable(${name})
  set(${name}_sources "${${lower}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

macro(gradwell_require name)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    gradwell_fetch(${name})
  endif()
endmacro()

# Makes the target NAME_headers, for a library that is only headers. Its archive has them in include/.
function(gradwell_require_headers name header)
  find_path(${name}_INCLUDE_DIR ${header})
  set(found "${${name}_INCLUDE_DIR}")
  if(NOT found)
    gradwell_fetch(${name} SOURCE_SUBDIR not-built)
    set(found "${${name}_sources}/include")
  endif()
  add_library(${name}_headers INTERFACE)
  target_include_directories(${name}_headers SYSTEM INTERFACE "${found}")
endfunction()

macro(gradwell_require_zlib_and_iconv)
  find_package(ZLIB QUIET)
  find_package(Iconv QUIET)
  if(NOT ZLIB_FOUND)
    message(FATAL_ERROR "gradwell's tests and examples need zlib: install zlib1g-dev (Debian), zlib-devel (Fedora) or "
                        "zlib (conda-forge), or set GRADWELL_BUILD_TESTS and GRADWELL_BUILD_EXAMPLES to OFF")
  elseif(NOT Iconv_FOUND)
    message(FATAL_ERROR "gradwell's tests and examples need iconv, which this C library lacks: install libiconv, or "
                        "set GRADWELL_BUILD_TESTS and GRADWELL_BUILD_EXAMPLES to OFF")
  endif()
endmacro()
