if(NOT TARGET gradwell::language)
  return()
endif()

# Optimized, since ./run test-tokenizers times it too.
add_executable(tokenizer_driver driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE gradwell::precompiled gradwell::language)
add_test(NAME tokenizer COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/tokenizer_test.py")
set_tests_properties(tokenizer PROPERTIES ENVIRONMENT "GRADWELL_BUILD=${PROJECT_BINARY_DIR}")
