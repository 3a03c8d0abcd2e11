# These need no other library, so that ./run gpu-check can build them offline.
set(programs time_allocators time_device)
if(TARGET gradwell::cuda)
  list(APPEND programs time_copies)
endif()
foreach(program IN LISTS programs)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE gradwell::precompiled $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)
endforeach()
add_custom_target(memory_benchmarks DEPENDS time_allocators $<TARGET_NAME_IF_EXISTS:time_copies>)
if(GRADWELL_GPU_CHECK)
  return()
endif()

if(TARGET gradwell::serving AND TARGET gradwell::io)
  add_executable(serving_load EXCLUDE_FROM_ALL serving_load.cpp)
  target_include_directories(serving_load PRIVATE ../examples)
  target_link_libraries(serving_load PRIVATE gradwell::serving gradwell::io)
endif()

if(TARGET gradwell::onnx)
  add_executable(time_model EXCLUDE_FROM_ALL peers/time_model.cpp)
  target_link_libraries(time_model PRIVATE gradwell::onnx)
  target_link_options(time_model PRIVATE $<$<PLATFORM_ID:Linux>:-Wl,--gc-sections,-s>)
endif()

gradwell_require(benchmark)

# An object library, so that the tests can run the GPU's suites on the emulator.
add_library(bench_suites OBJECT bench.cpp layers.cpp)
target_link_libraries(bench_suites PUBLIC gradwell::precompiled benchmark::benchmark)
target_compile_definitions(bench_suites PRIVATE GRADWELL_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.txt")
set_target_properties(bench_suites PROPERTIES UNITY_BUILD ON)
add_executable(bench)
target_link_libraries(bench PRIVATE bench_suites $<TARGET_NAME_IF_EXISTS:gradwell::cuda>)

# ./run peers builds these itself. They are listed so that the linter and the compilers' warnings reach them.
add_library(peer_sides OBJECT peers/time_blas.cpp peers/time_gradwell.cpp peers/time_peak.cpp peers/time_gpt2.cpp
                              peers/time_reading.cpp peers/time_csv.cpp)
target_link_libraries(peer_sides PRIVATE gradwell::precompiled $<TARGET_NAME_IF_EXISTS:gradwell::io>)
set_target_properties(peer_sides PROPERTIES UNITY_BUILD OFF)
