gradwell_require(CLI11)

# One example builds sooner from the headers, which compile only what it uses. All of them build sooner on the library.
option(GRADWELL_HEADER_ONLY_EXAMPLES "Build the examples without gradwell::precompiled" OFF)
set(library $<IF:$<BOOL:${GRADWELL_HEADER_ONLY_EXAMPLES}>,gradwell::gradwell,gradwell::precompiled>)

# Compiled once. None of it does arithmetic of its own, so it takes the faster build.
add_library(example_support STATIC shared/options.cpp shared/trainer.cpp shared/report.cpp shared/html.cpp)
target_link_libraries(example_support PRIVATE CLI11::CLI11 PUBLIC ${library} gradwell::io)
target_compile_options(example_support PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(example_support PROPERTIES UNITY_BUILD ON)
# Only a report's pictures need it, so the examples build without it.
find_package(PNG QUIET)
if(PNG_FOUND)
  target_link_libraries(example_support PRIVATE PNG::PNG)
  target_compile_definitions(example_support PRIVATE WITH_PNG)
endif()

file(GLOB examples CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
list(TRANSFORM examples REPLACE "\\.cpp$" "")
list(REMOVE_ITEM examples cifar10 classify compare distributed download gpt2 onnx serve)
foreach(example IN LISTS examples)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE example_support $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endforeach()

if(TARGET gradwell::image)
  add_executable(cifar10 cifar10.cpp)
  target_link_libraries(cifar10 PRIVATE example_support gradwell::image $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endif()

# These take ONNX files. None has a loop that its own code could slow, so they take the faster build.
if(TARGET gradwell::onnx)
  add_library(onnx_support INTERFACE)
  target_link_libraries(onnx_support INTERFACE example_support gradwell::onnx)
  target_compile_options(onnx_support INTERFACE $<$<CONFIG:Release>:-O1>)
  add_executable(onnx onnx.cpp)
  target_link_libraries(onnx PRIVATE onnx_support $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
  if(TARGET gradwell::image AND TARGET gradwell::hub)
    add_executable(classify classify.cpp)
    target_link_libraries(classify PRIVATE onnx_support gradwell::image gradwell::hub $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
  endif()

  # An object library, so that the tests can link it with the emulator too.
  add_library(compare_main OBJECT compare.cpp)
  target_link_libraries(compare_main PUBLIC onnx_support ${CMAKE_DL_LIBS})
  add_executable(compare)
  target_link_libraries(compare PRIVATE compare_main $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endif()

if(TARGET gradwell::cuda)
  gradwell_add_cuda_sources(custom_op custom_op.cu)
  target_compile_definitions(custom_op PRIVATE WITH_CUDA)
endif()

if(TARGET gradwell::hub)
  add_executable(download download.cpp)
  target_link_libraries(download PRIVATE example_support gradwell::hub)
  target_compile_options(download PRIVATE -O0)
endif()

# Two programs, since NVIDIA's libraries take 200 MB of resident memory even when no GPU is used.
if(TARGET gradwell::gpt2 AND TARGET gradwell::hub)
  add_library(gpt2_main OBJECT gpt2.cpp)
  target_link_libraries(gpt2_main PUBLIC example_support gradwell::gpt2 gradwell::hub)
  add_executable(gpt2)
  add_executable(gpt2_cuda)
  target_link_libraries(gpt2 PRIVATE gpt2_main)
  target_link_libraries(gpt2_cuda PRIVATE gpt2_main $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endif()

# Built only on request, since most machines have neither MPI nor gRPC.
if(TARGET gradwell::distributed)
  add_executable(distributed EXCLUDE_FROM_ALL distributed.cpp)
  target_link_libraries(distributed PRIVATE example_support gradwell::distributed $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endif()
if(TARGET gradwell::serving AND TARGET gradwell::onnx)
  add_executable(serve EXCLUDE_FROM_ALL serve.cpp)
  target_link_libraries(serve PRIVATE onnx_support gradwell::serving $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT GRADWELL_HEADER_ONLY_EXAMPLES)
  gradwell_share_header(example_header HEADERS <gradwell/io.hpp> LIBRARIES gradwell::precompiled gradwell::io
                        TARGETS ${examples} cifar10 gpt2_main)
endif()
