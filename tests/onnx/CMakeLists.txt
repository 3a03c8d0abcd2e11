if(GRADWELL_GPU_CHECK)
  if(TARGET gradwell::onnx AND TARGET nlohmann_json::nlohmann_json)
    add_op_checks(onnx_device_checks LIBRARIES gradwell::onnx SOURCES device_test.cpp PROGRAMS gpu_tests)
  endif()
  return()
endif()
if(NOT TARGET gradwell::onnx)
  message(FATAL_ERROR "gradwell's tests need protozero: install it (Debian's libprotozero-dev), or set GRADWELL_BUILD_TESTS to OFF")
endif()

add_executable(onnx_tests refusals_test.cpp module_test.cpp plans_test.cpp writer_test.cpp)
target_link_libraries(onnx_tests PRIVATE on_cpu gradwell::onnx)
build_in_batches(onnx_tests 4)
build_unoptimized(onnx_tests)
if(TARGET unoptimized_test_header)
  target_precompile_headers(onnx_tests REUSE_FROM unoptimized_test_header)
endif()
add_op_checks(onnx_device_checks LIBRARIES gradwell::onnx SOURCES device_test.cpp
              PROGRAMS onnx_tests emulated_tests gpu_tests)
add_test(NAME onnx COMMAND onnx_tests --gtest_brief=1)

add_executable(api_onnx ../api/onnx.cpp)
target_link_libraries(api_onnx PRIVATE gradwell::onnx)
target_compile_options(api_onnx PRIVATE -O0)
add_test(NAME api_onnx COMMAND api_onnx "${PROJECT_SOURCE_DIR}/tests/fixtures/onnx" "${CMAKE_CURRENT_BINARY_DIR}")
if(NOT GRADWELL_SANITIZE)
  # Only checked, since generating the code of every operator and kernel would take minutes.
  add_test(NAME onnx_header_only
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -Wall -Wextra -Werror
                   "-I$<JOIN:$<TARGET_PROPERTY:api_onnx,INCLUDE_DIRECTORIES>,;-I>" "${PROJECT_SOURCE_DIR}/tests/api/onnx.cpp"
           COMMAND_EXPAND_LISTS)
endif()

# For ./run test-onnx and ./run test-onnx-models.
add_executable(onnx_driver EXCLUDE_FROM_ALL driver.cpp)
target_link_libraries(onnx_driver PRIVATE gradwell::onnx)
target_compile_options(onnx_driver PRIVATE -O0)
