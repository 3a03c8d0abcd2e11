gradwell_require(GTest https://github.com/google/googletest.git v1.14.0)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# A few large programs, at -O1: the kernels that they test are in the precompiled target.
function(gradwell_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gradwell::precompiled gradwell::io GTest::gtest_main)
  target_include_directories(${name} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_compile_definitions(${name} PRIVATE GRADWELL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
endfunction()

gradwell_test_program(op_tests ops/table_test.cpp ops/elementwise_rows.cpp ops/structure_rows.cpp ops/loss_rows.cpp
                      ops/numerics_test.cpp ops/random_test.cpp ops/optim_test.cpp)
gradwell_test_program(library_tests tensor_test.cpp autograd_test.cpp nn_test.cpp data_test.cpp device_test.cpp)
gradwell_test_program(runtime_tests threads_test.cpp memory_test.cpp)

foreach(isa IN ITEMS baseline avx2 avx512)
  add_test(NAME ops_${isa} COMMAND op_tests --gtest_brief=1)
  set_tests_properties(ops_${isa} PROPERTIES ENVIRONMENT GRADWELL_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()
add_test(NAME library COMMAND library_tests --gtest_brief=1)
add_test(NAME runtime COMMAND runtime_tests --gtest_brief=1)

if(GRADWELL_SANITIZE)
  # The pool would hide overruns and stale data. The runtime tests keep it, since it is their subject.
  set_property(TEST ops_baseline ops_avx2 ops_avx512 library APPEND PROPERTY ENVIRONMENT GRADWELL_NO_CACHE=1)
  set_property(TEST library runtime APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
  target_compile_definitions(runtime_tests PRIVATE GRADWELL_SANITIZED)
else()
  add_subdirectory(builds)
endif()
