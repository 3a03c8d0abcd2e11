# A user's project. check.cmake builds it in each way that gradwell can be had.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(WAY STREQUAL "add_subdirectory")
  add_subdirectory("${LOCATION}" gradwell)
elseif(WAY STREQUAL "fetch_content")
  include(FetchContent)
  FetchContent_Declare(gradwell GIT_REPOSITORY "file://${LOCATION}" GIT_TAG main)
  FetchContent_MakeAvailable(gradwell)
else()
  find_package(gradwell 0.1 REQUIRED PATHS "${LOCATION}" NO_DEFAULT_PATH)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE gradwell::gradwell)
if(WAY STREQUAL "add_subdirectory" OR WAY STREQUAL "find_package")
  target_link_libraries(consumer PRIVATE gradwell::image)
  target_compile_definitions(consumer PRIVATE PHOTO="${CMAKE_CURRENT_SOURCE_DIR}/../fixtures/faults/two_exif_blocks.jpg")
endif()
if(WAY STREQUAL "find_package")
  target_link_libraries(consumer PRIVATE gradwell::precompiled gradwell::io)
  # These two only keep this test short.
  target_compile_options(gradwell_precompiled PRIVATE -O0)
  set_target_properties(gradwell_precompiled PROPERTIES UNITY_BUILD ON)
  # Compiling all of gradwell::onnx would take too long, so this only checks that its source and headers are installed.
  get_target_property(onnx_source gradwell::onnx SOURCES)
  add_custom_command(TARGET consumer POST_BUILD VERBATIM COMMAND_EXPAND_LISTS
                     COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -E "${onnx_source}" -o onnx.ii
                             "-I$<JOIN:$<TARGET_PROPERTY:gradwell_onnx,INCLUDE_DIRECTORIES>,;-I>")
  if(WITH_MPI)
    target_link_libraries(consumer PRIVATE gradwell::distributed)
  endif()
  if(WITH_GRPC)
    add_dependencies(consumer gradwell_protocol) # all of gradwell::serving would take too long
  endif()
  if(GRADWELL_CUDA)
    target_link_libraries(consumer PRIVATE gradwell::cuda)
    target_compile_definitions(consumer PRIVATE WITH_CUDA)
  endif()
endif()
