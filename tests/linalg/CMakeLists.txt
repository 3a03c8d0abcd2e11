# The solvers need no LAPACK, so a GPU runs their tests on any machine.
if(GRADWELL_CUSOLVER_LIBRARY)
  set(on_gpus gpu_tests emulated_tests)
endif()
add_op_checks(solver_checks LIBRARIES gradwell_linalg SOURCES solver_rows.cpp solvers_test.cpp
              PROGRAMS op_tests ${on_gpus})
if(NOT TARGET gradwell::linalg)
  return()
endif()
# The op table wants each row to become a CUDA graph, which an op that runs on the CPU prevents.
add_op_checks(decomposition_rows LIBRARIES gradwell_linalg SOURCES decomposition_rows.cpp PROGRAMS op_tests)
add_op_checks(decomposition_checks LIBRARIES gradwell_linalg SOURCES decompositions_test.cpp
              PROGRAMS op_tests ${on_gpus})
