if(NOT TARGET gradwell::onnx)
  message(FATAL_ERROR "gradwell's tests need protozero: install it (Debian's libprotozero-dev), or set GRADWELL_BUILD_TESTS to OFF")
endif()

add_executable(api_onnx ../api/onnx.cpp)
target_link_libraries(api_onnx PRIVATE gradwell::onnx)
target_compile_options(api_onnx PRIVATE -O0)
add_test(NAME api_onnx COMMAND api_onnx "${PROJECT_SOURCE_DIR}/tests/fixtures/onnx" "${CMAKE_CURRENT_BINARY_DIR}")

# For ./run test-onnx and ./run test-onnx-models.
add_executable(onnx_driver EXCLUDE_FROM_ALL driver.cpp)
target_link_libraries(onnx_driver PRIVATE gradwell::onnx)
target_compile_options(onnx_driver PRIVATE -O0)
