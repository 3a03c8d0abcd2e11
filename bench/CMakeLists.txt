gradwell_require(benchmark https://github.com/google/benchmark.git v1.8.3)

add_executable(bench bench.cpp)
target_link_libraries(bench PRIVATE gradwell::precompiled benchmark::benchmark)
target_compile_definitions(bench PRIVATE GRADWELL_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.txt")

# ./run peers builds these itself. They are listed so that the linter and the compilers' warnings reach them.
add_library(peer_sides OBJECT peers/time_blas.cpp peers/time_gradwell.cpp peers/time_peak.cpp)
target_link_libraries(peer_sides PRIVATE gradwell::precompiled)
