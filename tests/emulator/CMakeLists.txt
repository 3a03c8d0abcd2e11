# Nothing here links CUDA's libraries, so a call that the emulator does not model fails to link.
# The real cuDNN and NVRTC are loaded at run time, to make plans and to compile.
add_library(emulator SHARED calls.cpp fiber.cpp grid.cpp memory.cpp streams.cpp runtime_devices.cpp runtime_memory.cpp
                            runtime_streams.cpp gemm.cpp cublas.cpp cublas_lt.cpp cudnn.cpp cudnn_backend.cpp
                            cudnn_convolution.cpp cudnn_fusion.cpp convolution.cpp runtime_graphs.cpp
                            runtime_libraries.cpp nvrtc.cpp)
if(GRADWELL_CUSOLVER_LIBRARY)
  target_sources(emulator PRIVATE cublas_solvers.cpp cusolver.cpp)
  target_compile_definitions(emulator INTERFACE EMULATES_CUSOLVER)
endif()
if(GRADWELL_CUFFT_LIBRARY)
  target_sources(emulator PRIVATE cufft.cpp)
  target_compile_definitions(emulator INTERFACE EMULATES_CUFFT)
endif()
target_include_directories(emulator PUBLIC ..)
target_link_libraries(emulator PUBLIC cuda_headers Threads::Threads PRIVATE gradwell::gradwell ${CMAKE_DL_LIBS})
target_compile_definitions(emulator PRIVATE GRADWELL_CUDNN_LIBRARY="${GRADWELL_CUDNN_LIBRARY}"
                                            GRADWELL_NVRTC_LIBRARY="${GRADWELL_NVRTC_LIBRARY}"
                                            GRADWELL_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                            GRADWELL_GENERATED_PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/generated_prelude.inl")
add_library(cudnn_blas SHARED cudnn_blas.cpp)
target_link_libraries(cudnn_blas PRIVATE cuda_headers)
set_target_properties(cudnn_blas PROPERTIES OUTPUT_NAME cublasLt SOVERSION ${CUDAToolkit_VERSION_MAJOR}
                                            LIBRARY_OUTPUT_DIRECTORY for_cudnn)
add_library(cudnn_driver SHARED cudnn_driver.cpp)
set_target_properties(cudnn_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY for_cudnn)
add_dependencies(emulator cudnn_blas cudnn_driver)
target_compile_definitions(emulator PRIVATE GRADWELL_CUDNN_BLAS="$<TARGET_FILE:cudnn_blas>"
                                            GRADWELL_CUDNN_DRIVER="$<TARGET_FILE:cudnn_driver>")
set_source_files_properties(gemm.cpp convolution.cpp cudnn_fusion.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_library(emulator_checks OBJECT back_end_test.cpp graphs_test.cpp tensor_cores_test.cpp self_test.cpp)
target_link_libraries(emulator_checks PUBLIC test_settings emulator)
build_in_batches(emulator_checks 3)
build_unoptimized(emulator_checks)
set_source_files_properties(self_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# nvcc fuses products with sums, so the emulator does too where the processor can.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"fma\"); }" GRADWELL_HOST_HAS_FMA)
set(abilities ${CMAKE_CXX_COMPILER_ID})
if(GRADWELL_HOST_HAS_FMA)
  set(fusing -mfma -ffp-contract=fast $<$<CXX_COMPILER_ID:GNU>:-fexpensive-optimizations>)
  list(APPEND abilities $<$<CONFIG:Release>:FMA>)
endif()

# The back end is a shared library so that its thread-local segment, which stands in for shared memory, is its own.
function(emulated_program name source)
  add_library(${name}_back_end SHARED ${source})
  target_include_directories(${name}_back_end PRIVATE ${ARGN})
  target_link_libraries(${name}_back_end PUBLIC gradwell::gradwell emulator)
  target_compile_options(${name}_back_end PRIVATE -fno-strict-aliasing ${fusing} $<$<CONFIG:Release>:-O1>)
  set_target_properties(${name}_back_end PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE op_checks cuda_checks emulator_checks -Wl,--no-as-needed ${name}_back_end)
endfunction()

function(emulated_test name filter)
  add_test(NAME emulated_${name} COMMAND emulated_tests --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(emulated_${name} PROPERTIES LABELS emulated ENVIRONMENT "GRADWELL_KERNEL_CACHE=;${ARGN}")
endfunction()

emulated_program(emulated_tests back_end.cpp)
set(huge "*TwoToThe31*:*HundredMillion*:ResNets.*")
set(queues "Copies.*:Loader.*:Faults.*:Events.*:TwoGpus.*:Threads.*")
# Each new chain takes two compilers, so the tests with many of them run once.
set(many_chains "*.CompilesToTheSame/*:RandomPrograms.*")
set(needs_pool "Steady*:OutOfMemory.*:Graphs.*:HalfTraining.*")
emulated_test(others_first ${queues} GRADWELL_EMULATOR_SCHEDULE=others_first)
emulated_test(eager ${queues} GRADWELL_EMULATOR_SCHEDULE=eager)
emulated_test(first_draw "FirstDraw.*")
if(GRADWELL_SANITIZE)
  emulated_test(no_cache "*-${huge}:${needs_pool}:${many_chains}:*LongLines*" GRADWELL_NO_CACHE=1 GRADWELL_BRIEF_TABLE=1)
  emulated_test(pool ${needs_pool})
  set_tests_properties(emulated_no_cache PROPERTIES COST 200)
  return()
endif()
# With the pool off, each tensor ends at a guard page.
emulated_test(no_cache "*-${huge}:${needs_pool}:${many_chains}" GRADWELL_NO_CACHE=1)
emulated_test(ops "*.CompilesToTheSame/*")
emulated_test(rest "*-*/Table.*:ResNets.*")
set_tests_properties(emulated_no_cache emulated_rest emulated_ops PROPERTIES COST 200)

add_executable(gpu_budget budget.cpp)
target_include_directories(gpu_budget PRIVATE "${PROJECT_SOURCE_DIR}/bench")
target_link_libraries(gpu_budget PRIVATE gradwell::precompiled -Wl,--no-as-needed emulated_tests_back_end)
build_unoptimized(gpu_budget)

if(GRADWELL_BUILD_EXAMPLES)
  add_executable(emulated_custom_op "${PROJECT_SOURCE_DIR}/examples/custom_op.cpp" custom_op.cpp)
  target_compile_definitions(emulated_custom_op PRIVATE WITH_CUDA)
  target_link_libraries(emulated_custom_op PRIVATE example_support -Wl,--no-as-needed emulated_tests_back_end)
  add_test(NAME emulated_custom_op COMMAND emulated_custom_op --device cuda --compile)
  set_tests_properties(emulated_custom_op PROPERTIES LABELS emulated ENVIRONMENT GRADWELL_KERNEL_CACHE=)
  add_executable(emulated_compare)
  target_link_libraries(emulated_compare PRIVATE compare_main -Wl,--no-as-needed emulated_tests_back_end)
endif()
if(TARGET bench_suites)
  add_executable(emulated_bench EXCLUDE_FROM_ALL)
  target_link_libraries(emulated_bench PRIVATE bench_suites -Wl,--no-as-needed emulated_tests_back_end)
endif()

option(GRADWELL_PLANT_FAULTS "Build a second back end for the emulator, with faults that it must catch" ON)
if(NOT GRADWELL_PLANT_FAULTS)
  return()
endif()
set(script "${CMAKE_CURRENT_SOURCE_DIR}/planted_faults.py")
set(planted "${CMAKE_CURRENT_BINARY_DIR}/planted")
file(GLOB_RECURSE originals "${PROJECT_SOURCE_DIR}/include/gradwell/*.cuh" "${PROJECT_SOURCE_DIR}/kernels/*"
                            "${PROJECT_SOURCE_DIR}/include/gradwell/backends/cuda/*")
execute_process(COMMAND "${Python3_EXECUTABLE}" -B "${script}" plant "${planted}" COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}" ${originals})
configure_file(back_end.cpp planted_back_end.cpp COPYONLY)
emulated_program(planted_tests "${CMAKE_CURRENT_BINARY_DIR}/planted_back_end.cpp" "${planted}")
add_test(NAME emulated_planted_faults
         COMMAND Python3::Interpreter -B "${script}" check $<TARGET_FILE:planted_tests> ${abilities})
set_tests_properties(emulated_planted_faults PROPERTIES LABELS emulated)
