gradwell_require(benchmark https://github.com/google/benchmark.git v1.8.3)

add_executable(bench bench.cpp)
target_link_libraries(bench PRIVATE gradwell::precompiled benchmark::benchmark)
target_compile_definitions(bench PRIVATE GRADWELL_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.txt")
