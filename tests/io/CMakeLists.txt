gradwell_require_headers(dlpack dlpack/dlpack.h)
if(NOT TARGET gradwell::image)
  message(FATAL_ERROR "gradwell's tests need libjpeg-turbo, libpng, libwebp and libexif: install them (Debian's "
                      "libjpeg-dev, libpng-dev, libwebp-dev and libexif-dev), or set GRADWELL_BUILD_TESTS to OFF")
endif()

# The parsers take offsets from files, so they keep every check.
if(GRADWELL_POINTER_CHECKS)
  add_compile_options(-fsanitize=${GRADWELL_POINTER_CHECKS})
endif()

add_executable(io_tests formats_test.cpp checkpoint_test.cpp csv_test.cpp dlpack_test.cpp images_test.cpp
                        complex_test.cpp pytorch_test.cpp)
target_link_libraries(io_tests PRIVATE on_cpu gradwell::image dlpack_headers)
build_in_batches(io_tests 7)
build_unoptimized(io_tests)
add_test(NAME io COMMAND io_tests --gtest_brief=1)

if(GRADWELL_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_executable(fuzz fuzz.cpp)
  target_link_libraries(fuzz PRIVATE gradwell::onnx gradwell::image -fsanitize=fuzzer)
  target_compile_options(fuzz PRIVATE -fsanitize=fuzzer-no-link)
  # The ONNX reader is compiled once for all tests. These counters guide the fuzzer through it, and cost the others little.
  target_compile_options(gradwell_onnx PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  add_test(NAME fuzz COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/fuzz.py" $<TARGET_FILE:fuzz>)
elseif(NOT GRADWELL_SANITIZE)
  # For ./run interop.
  add_library(bridge MODULE EXCLUDE_FROM_ALL ../interop/bridge.cpp)
  target_link_libraries(bridge PRIVATE gradwell::precompiled gradwell::io gradwell::image dlpack_headers)
  target_compile_options(bridge PRIVATE -O0)
  if(GRADWELL_BUILD_EXAMPLES)
    add_custom_target(interop_programs DEPENDS bridge mnist classify)
    if(TARGET gpt2)
      add_dependencies(interop_programs gpt2)
    endif()
  endif()
endif()
