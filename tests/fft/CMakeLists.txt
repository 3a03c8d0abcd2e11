if(GRADWELL_CUFFT_LIBRARY)
  set(on_gpus gpu_tests emulated_tests)
endif()
add_op_checks(fft_checks SOURCES fft_rows.cpp fft_test.cpp complex_test.cpp PROGRAMS op_tests ${on_gpus})
