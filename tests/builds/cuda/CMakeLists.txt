# However it is wrapped, the linker keeps the back end. `main.cpp` never names it.
add_library(finds_back_end OBJECT main.cpp)
target_link_libraries(finds_back_end PUBLIC gradwell::precompiled)

add_library(static_wrapper STATIC wrapper.cpp)
add_library(shared_wrapper SHARED wrapper.cpp)
target_link_libraries(static_wrapper PRIVATE gradwell::cuda)
target_link_libraries(shared_wrapper PRIVATE gradwell::cuda)

# A library of the user's own making, with none of gradwell::cuda's flags.
add_library(bare_wrapper INTERFACE)
add_dependencies(bare_wrapper gradwell_cuda)
target_sources(bare_wrapper INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/wrapper.cpp")
target_link_libraries(bare_wrapper INTERFACE $<TARGET_FILE:gradwell_cuda> CUDA::cudart_static ${GRADWELL_CUDA_LIBRARIES}
                                             -fuse-ld=bfd)

foreach(kind IN ITEMS static shared bare)
  add_executable(through_${kind}_library)
  target_link_libraries(through_${kind}_library PRIVATE finds_back_end ${kind}_wrapper)
  add_test(NAME cuda_through_${kind}_library COMMAND through_${kind}_library)
endforeach()
# gold does not look for common symbols in libraries, so there the target's own flag must do the work.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold GRADWELL_HAS_GOLD)
target_link_options(through_static_library PRIVATE $<$<BOOL:${GRADWELL_HAS_GOLD}>:-fuse-ld=gold>)

if(GRADWELL_CUSOLVER_LIBRARY)
  foreach(kind IN ITEMS with without)
    add_executable(${kind}_solvers extensions.cpp)
    target_link_libraries(${kind}_solvers PRIVATE gradwell::precompiled gradwell::cuda)
    target_compile_options(${kind}_solvers PRIVATE -O0)
    target_link_options(${kind}_solvers PRIVATE $<$<BOOL:${GRADWELL_HAS_GOLD}>:-fuse-ld=gold>)
    add_test(NAME cuda_${kind}_solvers COMMAND ${kind}_solvers)
  endforeach()
  target_compile_definitions(with_solvers PRIVATE WITH_LINALG GRADWELL_LINALG_PRECOMPILED)
endif()
if(GRADWELL_CUFFT_LIBRARY)
  add_executable(with_transforms extensions.cpp)
  target_link_libraries(with_transforms PRIVATE gradwell::precompiled gradwell::cuda)
  target_compile_options(with_transforms PRIVATE -O0 -DWITH_FFT)
  add_test(NAME cuda_with_transforms COMMAND with_transforms)
endif()

add_test(NAME cuda_configuration
         COMMAND ${CMAKE_COMMAND} "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/configuration"
                 "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DGENERATOR=${CMAKE_GENERATOR}" "-DMAKE=${CMAKE_MAKE_PROGRAM}"
                 "-DPYTHON=${GRADWELL_PYTHON}" "-DTOOLKIT=${CUDAToolkit_BIN_DIR}/.."
                 "-DCUDNN=${GRADWELL_CUDNN_INCLUDE_DIR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/configuration.cmake")
add_test(NAME cuda_wheels
         COMMAND ${CMAKE_COMMAND} "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/wheels" "-DGENERATOR=${CMAKE_GENERATOR}"
                 "-DMAKE=${CMAKE_MAKE_PROGRAM}" "-DPYTHON=${Python3_EXECUTABLE}"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/wheels/check.cmake")
set_tests_properties(cuda_configuration cuda_wheels PROPERTIES LABELS packaging)
