# Tests of the CUDA back end that hold on any GPU. The emulator runs them too.
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${GRADWELL_CUDA_INCLUDE_DIRS})

add_library(cuda_checks OBJECT ../support/on_gpu.cpp assumptions_test.cpp kernels_test.cpp runtime_test.cpp
                               training_test.cpp half_precision_test.cpp)
target_link_libraries(cuda_checks PUBLIC test_settings cuda_headers)
build_in_batches(cuda_checks 6)
build_unoptimized(cuda_checks)

if(NOT GRADWELL_SANITIZE)
  add_executable(gpu_tests)
  target_link_libraries(gpu_tests PRIVATE op_checks cuda_checks gradwell::cuda)
  # The checks are compiled without gradwell::cuda's macro, which would ask for these.
  target_link_options(gpu_tests PRIVATE LINKER:-u,gradwell_cuda_linalg,-u,gradwell_cuda_fft)
  add_test(NAME gpu COMMAND gpu_tests --gtest_brief=1)
  set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
endif()

# Too slow for the emulator, so only ./run gpu-check builds it.
add_executable(gpu_full_size_tests EXCLUDE_FROM_ALL ../support/on_gpu.cpp full_size_ops_test.cpp full_size_models_test.cpp)
target_link_libraries(gpu_full_size_tests PRIVATE test_settings gradwell::cuda)
build_unoptimized(gpu_full_size_tests)

if(GRADWELL_GPU_CHECK)
  add_executable(gpu_devices "${PROJECT_SOURCE_DIR}/examples/devices.cpp")
  target_link_libraries(gpu_devices PRIVATE gradwell::precompiled gradwell::cuda)
endif()
