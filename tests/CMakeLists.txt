gradwell_require(GTest)

# A few large programs, at -O1: the kernels that they test are in the precompiled target.
add_library(test_settings INTERFACE)
target_link_libraries(test_settings INTERFACE gradwell::precompiled GTest::gtest_main)
target_include_directories(test_settings INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(test_settings INTERFACE $<IF:$<BOOL:$<TARGET_PROPERTY:GRADWELL_UNOPTIMIZED>>,-O0,$<$<CONFIG:Release>:-O1>>)
target_compile_definitions(test_settings INTERFACE GRADWELL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# Compiles a target's files in batches, since each would otherwise parse and instantiate the same templates again.
function(build_in_batches target size)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${size})
endfunction()

# For tests that spend far longer being compiled than running.
function(build_unoptimized target)
  set_target_properties(${target} PROPERTIES GRADWELL_UNOPTIMIZED ON)
endfunction()

# Adds the tests of a header with its own GPU extension to those of the op tests' programs that exist.
function(add_op_checks name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;SOURCES;PROGRAMS")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC test_settings ${arg_LIBRARIES})
  build_in_batches(${name} 4)
  build_unoptimized(${name})
  if(TARGET unoptimized_test_header)
    target_precompile_headers(${name} REUSE_FROM unoptimized_test_header)
  endif()
  foreach(program IN LISTS arg_PROGRAMS)
    if(TARGET ${program})
      # After the optimized objects, whose copy of a shared inline function the linker then keeps.
      target_link_libraries(${program} PRIVATE $<TARGET_OBJECTS:${name}> ${arg_LIBRARIES})
      add_dependencies(${program} ${name})
    endif()
  endforeach()
endfunction()

add_library(fixtures STATIC support/fixtures.cpp)
target_link_libraries(fixtures PUBLIC test_settings)

# Compiled once, and linked for the CPU, the emulator and a GPU.
add_library(op_checks OBJECT ops/table_test.cpp ops/elementwise_rows.cpp ops/math_rows.cpp
                             ops/structure_rows.cpp ops/indexing_rows.cpp ops/image_rows.cpp ops/chain_rows.cpp
                             ops/loss_rows.cpp ops/attention_rows.cpp ops/numerics_test.cpp ops/edge_cases_test.cpp ops/random_test.cpp
                             ops/shapes_test.cpp ops/optim_test.cpp ops/layers_test.cpp ops/observers_test.cpp
                             ops/compile_test.cpp ops/compile_state_test.cpp ops/compile_static_test.cpp
                             ops/compile_programs_test.cpp)
target_link_libraries(op_checks PUBLIC fixtures)
build_in_batches(op_checks 10)

add_library(model_checks OBJECT models/sequence_layers_test.cpp models/recompute_test.cpp models/halves_test.cpp
                                models/compress_test.cpp models/gpt2_test.cpp models/indexed_writes_test.cpp
                                models/extreme_values_test.cpp ops/function_rows.cpp ops/arranging_rows.cpp
                                ops/python_indexing_test.cpp ops/special_values_test.cpp models/weight_norms_test.cpp
                                ops/volume_rows.cpp models/distributions_test.cpp models/compiled_cache_test.cpp
                                models/weight_folding_test.cpp)
target_link_libraries(model_checks PUBLIC fixtures)
build_in_batches(model_checks 14)
build_unoptimized(model_checks)
# Linked last, or the linker would keep their unoptimized copy of each inline function that both use.
target_link_libraries(op_checks INTERFACE $<TARGET_OBJECTS:model_checks>)
add_dependencies(op_checks model_checks)

if(TARGET gradwell::cuda)
  find_package(CUDAToolkit REQUIRED QUIET)
  add_subdirectory(cuda)
endif()
if(GRADWELL_GPU_CHECK)
  add_subdirectory(distributed)
  add_subdirectory(onnx)
  return()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
if(TARGET gradwell::cuda)
  add_subdirectory(emulator)
else()
  foreach(label IN ITEMS emulated gpu)
    add_test(NAME ${label} COMMAND ${CMAKE_COMMAND} -E echo "skipped: the CUDA back end is off")
    set_tests_properties(${label} PROPERTIES LABELS ${label} SKIP_REGULAR_EXPRESSION skipped)
  endforeach()
endif()

add_library(on_cpu OBJECT support/on_cpu.cpp)
target_link_libraries(on_cpu PUBLIC test_settings gradwell::io)
add_executable(op_tests)
add_executable(library_tests tensor_test.cpp autograd_test.cpp nn_test.cpp data_test.cpp batches_test.cpp
                             dataset_files_test.cpp device_test.cpp extension_test.cpp schedules_test.cpp metrics_test.cpp
                             members_test.cpp overrides_test.cpp memory_order_test.cpp any_tensor_test.cpp
                             clone_test.cpp submodules_test.cpp jacobians_test.cpp)
add_executable(runtime_tests threads_test.cpp memory_test.cpp workers_test.cpp real_time_test.cpp
                             batcher_test.cpp support/call_counts.cpp)
target_link_libraries(op_tests PRIVATE on_cpu op_checks)
target_link_libraries(library_tests PRIVATE on_cpu fixtures)
target_link_libraries(runtime_tests PRIVATE on_cpu ${CMAKE_DL_LIBS})
build_in_batches(library_tests 17)
build_unoptimized(library_tests)
build_in_batches(runtime_tests 6)

foreach(isa IN ITEMS baseline avx2 avx512)
  add_test(NAME ops_${isa} COMMAND op_tests --gtest_brief=1)
  set_tests_properties(ops_${isa} PROPERTIES ENVIRONMENT GRADWELL_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()
# With no instruction set named, AVX-512's extensions are used too.
add_test(NAME ops_extensions COMMAND op_tests --gtest_brief=1 --gtest_filter=Halves.*:Autocast.*:Quantize.*:*.RoundsToHalfTypes/*)
set_tests_properties(ops_extensions PROPERTIES ENVIRONMENT GRADWELL_TEST_EXTENSIONS=1 SKIP_RETURN_CODE 77)
add_test(NAME library COMMAND library_tests --gtest_brief=1)
add_test(NAME runtime COMMAND runtime_tests --gtest_brief=1)
add_subdirectory(io)
add_subdirectory(language)
# ./run test-distributed and ./run test-serving build and run these.
add_subdirectory(distributed EXCLUDE_FROM_ALL)
if(TARGET gradwell::serving)
  add_executable(serving_tests EXCLUDE_FROM_ALL serving/server_test.cpp)
  target_link_libraries(serving_tests PRIVATE on_cpu gradwell::serving)
  build_unoptimized(serving_tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
  gradwell_share_header(test_header HEADERS <gtest/gtest.h> <gradwell/gradwell.hpp> LIBRARIES test_settings
                        TARGETS fixtures op_checks runtime_tests)
  gradwell_share_header(unoptimized_test_header HEADERS <gtest/gtest.h> <gradwell/gradwell.hpp> LIBRARIES test_settings
                        TARGETS model_checks library_tests cuda_checks emulator_checks)
  build_unoptimized(unoptimized_test_header)
endif()
add_subdirectory(onnx)

if(GRADWELL_SANITIZE)
  # One instruction set runs the whole table, and the others a part.
  # The pool would hide overruns and stale data. The runtime tests keep it, since it is their subject.
  set_property(TEST ops_baseline ops_avx2 ops_avx512 ops_extensions library APPEND PROPERTY ENVIRONMENT GRADWELL_NO_CACHE=1)
  set_property(TEST ops_baseline ops_avx512 ops_extensions APPEND PROPERTY ENVIRONMENT GRADWELL_BRIEF_TABLE=1)
  set_property(TEST ops_avx2 PROPERTY COST 200)
  set_property(TEST library runtime APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
  target_compile_definitions(runtime_tests PRIVATE GRADWELL_SANITIZED)
else()
  add_subdirectory(builds)
endif()
