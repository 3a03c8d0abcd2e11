# Tests of how programs are built with the library. These use it header-only.
add_executable(api_core ../api/core.cpp)
add_executable(api_mnist ../api/mnist.cpp)
target_link_libraries(api_core PRIVATE gradwell::gradwell)
target_link_libraries(api_mnist PRIVATE gradwell::io)
add_test(NAME api_core COMMAND api_core)
add_executable(api_files ../api/files.cpp)
target_link_libraries(api_files PRIVATE gradwell::io)
target_compile_options(api_files PRIVATE -O0)
add_test(NAME api_files COMMAND api_files "${CMAKE_CURRENT_BINARY_DIR}")
add_executable(api_compile ../api/compile.cpp)
target_link_libraries(api_compile PRIVATE gradwell::gradwell)
target_compile_options(api_compile PRIVATE -O0)
add_test(NAME api_compile COMMAND api_compile)
add_executable(api_vision ../api/vision.cpp)
target_link_libraries(api_vision PRIVATE gradwell::gradwell)
target_compile_options(api_vision PRIVATE -O0)
add_test(NAME api_vision COMMAND api_vision)

add_library(typed_ops OBJECT typed_ops.cpp)
add_executable(both_modes both_modes.cpp)
target_link_libraries(typed_ops PRIVATE gradwell::gradwell)
target_link_libraries(both_modes PRIVATE typed_ops gradwell::precompiled)
target_compile_options(typed_ops PRIVATE -O0)
target_compile_options(both_modes PRIVATE -O0)
add_test(NAME both_modes COMMAND both_modes)

add_library(hidden_library SHARED hidden_library.cpp)
add_executable(mixed_builds mixed_builds.cpp other_flags.cpp)
target_link_libraries(hidden_library PRIVATE gradwell::gradwell)
target_link_libraries(mixed_builds PRIVATE gradwell::gradwell hidden_library)
set_target_properties(hidden_library mixed_builds PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(hidden_library PRIVATE -O0)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" GRADWELL_HOST_HAS_AVX2)
set_source_files_properties(other_flags.cpp PROPERTIES COMPILE_OPTIONS "-UNDEBUG;$<$<BOOL:${GRADWELL_HOST_HAS_AVX2}>:-mavx2>")
add_test(NAME mixed_builds COMMAND mixed_builds)

function(must_not_compile name flag message)
  add_test(NAME refuses_${name}
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -DGRADWELL_PRECOMPILED ${flag}
                   "-I${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/must_not_compile.cpp")
  set_tests_properties(refuses_${name} PROPERTIES PASS_REGULAR_EXPRESSION "error[^\n]*${message}")
endfunction()
must_not_compile(fast_math -ffast-math "gradwell needs IEEE arithmetic")
must_not_compile(mixed_types -DMIXED_TYPES "different element types")
must_not_compile(norm_order_first -DNORM_ORDER_FIRST "first number given to norm is p")
must_not_compile(norm_order_and_dims -DNORM_ORDER_AND_DIMS "first number given to norm is p")
must_not_compile(var_unbiased -DVAR_UNBIASED "means unbiased, not keepdim")
must_not_compile(fractional_dim -DFRACTIONAL_DIM "no matching function for call to [^\n]*max")
must_not_compile(mixed_layers -DMIXED_LAYERS "map one tensor type to itself")
must_not_compile(module_copy -DMODULE_COPY "deleted")
must_not_compile(named_layer -DNAMED_LAYER "pass std::move.layer., or nn::clone.layer.")
must_not_compile(named_layer_pushed -DNAMED_LAYER_PUSHED "pass std::move.layer., or nn::clone.layer.")
must_not_compile(float_ids -DFLOAT_IDS "Embedding takes int64 ids")
# No further errors may follow these.
set_tests_properties(refuses_named_layer refuses_named_layer_pushed refuses_float_ids
                     PROPERTIES FAIL_REGULAR_EXPRESSION "error:.*error:")

if(TARGET gradwell::cuda)
  add_subdirectory(cuda)
endif()

foreach(way IN ITEMS find_package add_subdirectory fetch_content archive)
  add_test(NAME consumer_${way}
           COMMAND ${CMAKE_COMMAND} -DWAY=${way} "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${way}"
                   "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DGENERATOR=${CMAKE_GENERATOR}"
                   -DCUDA=$<IF:$<TARGET_EXISTS:gradwell::cuda>,ON,OFF> "-DTOOLKIT=${CUDAToolkit_BIN_DIR}/.."
                   "-DCUDNN=${CUDNN_ROOT}" "-DPYTHON=${GRADWELL_PYTHON}"
                   -DMPI=$<TARGET_EXISTS:gradwell::distributed> -DGRPC=$<TARGET_EXISTS:gradwell::serving>
                   -P "${PROJECT_SOURCE_DIR}/tests/consumer/check.cmake")
  set_tests_properties(consumer_${way} PROPERTIES LABELS packaging)
endforeach()
set_tests_properties(consumer_find_package PROPERTIES COST 100)

add_test(NAME layers COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tests/scripts/layers_test.py")
add_test(NAME installs COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tests/scripts/installs_test.py")
set_tests_properties(installs PROPERTIES LABELS packaging)

if(GRADWELL_BUILD_EXAMPLES)
  add_library(nvidia_counters MODULE nvidia_counters.cpp)
  set(scripts programs outputs compare)
  if(TARGET gpt2)
    list(APPEND scripts gpt2)
  endif()
  foreach(name IN LISTS scripts)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tests/scripts/${name}_test.py")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "GRADWELL_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_test(NAME gpu_check_script COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tests/scripts/gpu_check_test.py")
endif()
