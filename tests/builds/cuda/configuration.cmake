# What GRADWELL_CUDA does when something is missing.
function(expect outcome words source)
  file(REMOVE_RECURSE "${WORK}/build")
  execute_process(COMMAND "${CMAKE_COMMAND}" -G "${GENERATOR}" -S "${source}" -B "${WORK}/build"
                          "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_MAKE_PROGRAM=${MAKE}" -DGRADWELL_BUILD_TESTS=OFF
                          -DGRADWELL_BUILD_EXAMPLES=OFF ${ARGN}
                  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  string(REGEX REPLACE "[ \n]+" " " output "${output}")
  if(NOT status EQUAL outcome OR NOT output MATCHES "${words}")
    message(FATAL_ERROR "with ${ARGN}, expected status ${outcome} and \"${words}\", but got ${status}: ${output}")
  endif()
endfunction()

set(no_toolkit -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
expect(0 "back end is off: the CUDA toolkit was not found" "${SOURCE}" ${no_toolkit})
expect(1 "GRADWELL_CUDA is ON, but the CUDA toolkit was not found" "${SOURCE}" ${no_toolkit} -DGRADWELL_CUDA=ON)
expect(0 "back end is off: GRADWELL_CUDA is OFF" "${SOURCE}" -DGRADWELL_CUDA=OFF)
set(toolkit "-DCUDAToolkit_ROOT=${TOOLKIT}" "-DGRADWELL_PYTHON=${PYTHON}")
unset(ENV{CUDNN_ROOT})
expect(1 "cuDNN 9 was not found in CUDNN_ROOT, which is /absent" "${SOURCE}" ${toolkit} -DCUDNN_ROOT=/absent -DGRADWELL_CUDA=ON)
expect(0 "back end is off: nvcc cannot compile .*compute_11" "${SOURCE}" ${toolkit} "-DCUDNN_ROOT=${CUDNN}"
       -DCMAKE_CUDA_ARCHITECTURES=11)
expect(1 "must be AUTO, ON or OFF" "${SOURCE}" -DGRADWELL_CUDA=perhaps)
