# NVIDIA's libraries are found in folders laid out as its Python wheels are, and never those of another CUDA.
cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE "${WORK}")
unset(ENV{CUDNN_ROOT})
unset(ENV{NCCL_ROOT})
# A Python with no packages but those that a test installs.
execute_process(COMMAND "${PYTHON}" -m venv --without-pip "${WORK}/python" COMMAND_ERROR_IS_FATAL ANY)

# As pip does. Each file holds the wheel's name, so its size differs between wheels if their names' lengths do.
function(install_wheel site wheel folder)
  string(LENGTH ${wheel} size)
  foreach(file IN LISTS ARGN)
    file(WRITE "${WORK}/${site}/nvidia/${folder}/${file}" ${wheel})
    file(APPEND "${WORK}/${site}/nvidia_${wheel}.dist-info/RECORD" "nvidia/${folder}/${file},sha256=unused,${size}\r\n")
  endforeach()
endfunction()

function(install_cuda_12 site)
  install_wheel(${site} cublas_cu12-12.8 cublas include/cublasLt.h lib/libcublas.so.12 lib/libcublasLt.so.12)
  install_wheel(${site} cuda_nvrtc_cu12-12.8 cuda_nvrtc include/nvrtc.h lib/libnvrtc.so.12 lib/libnvrtc-builtins.so.12.8)
  install_wheel(${site} curand_cu12-10.3 curand include/curand_philox4x32_x.h lib/libcurand.so.10)
  install_wheel(${site} cusolver_cu12-11.7 cusolver include/cusolverDn.h lib/libcusolver.so.11)
  install_wheel(${site} cufft_cu12-11.3 cufft include/cufft.h lib/libcufft.so.11)
  install_wheel(${site} cudnn_cu12-9.8 cudnn include/cudnn_graph.h lib/libcudnn.so.9)
  install_wheel(${site} nccl_cu12-2.9 nccl include/nccl.h lib/libnccl.so.2)
endfunction()

function(install_cuda_13 site)
  install_wheel(${site} cuda_runtime-13.0 cu13 include/driver_types.h lib/libcudart.so.13)
  install_wheel(${site} cublas-13.1 cu13 include/cublasLt.h include/cublas_api.h lib/libcublas.so.13 lib/libcublasLt.so.13)
  install_wheel(${site} cuda_nvrtc-13.0 cu13 include/nvrtc.h lib/libnvrtc.so.13 lib/libnvrtc-builtins.alt.so.13.0
                lib/libnvrtc-builtins.so.13.0)
  install_wheel(${site} curand-10.4 cu13 include/curand_philox4x32_x.h lib/libcurand.so.10)
  install_wheel(${site} cusolver-12.0 cu13 include/cusolverDn.h include/cusolver_common.h lib/libcusolver.so.12)
  install_wheel(${site} cufft-12.0 cu13 include/cufft.h lib/libcufft.so.12)
  install_wheel(${site} cudnn_cu13-9.19 cudnn include/cudnn_graph.h lib/libcudnn.so.9)
  install_wheel(${site} nccl_cu13-2.28 nccl include/nccl.h lib/libnccl.so.2)
endfunction()

# SITES are on Python's path. The output must have each of HAS and none of LACKS. AGAIN keeps the last build folder.
function(expect major)
  cmake_parse_arguments(PARSE_ARGV 1 arg AGAIN "" "SITES;HAS;LACKS")
  if(NOT arg_AGAIN)
    file(REMOVE_RECURSE "${WORK}/build")
  endif()
  list(TRANSFORM arg_SITES PREPEND "${WORK}/")
  list(JOIN arg_SITES ":" path)
  set(ENV{PYTHONPATH} "${path}")
  execute_process(COMMAND "${CMAKE_COMMAND}" -G "${GENERATOR}" "-DCMAKE_MAKE_PROGRAM=${MAKE}" -S "${CMAKE_CURRENT_LIST_DIR}"
                          -B "${WORK}/build" -DMAJOR=${major} "-DTOOLKIT=${WORK}/toolkit"
                          "-DGRADWELL_PYTHON=${WORK}/python/bin/python"
                  OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "${WORK}/" "" output "${output}")
  foreach(words IN LISTS arg_HAS arg_LACKS)
    string(FIND "${output}" "${words}" at)
    if((words IN_LIST arg_HAS AND at EQUAL -1) OR (words IN_LIST arg_LACKS AND at GREATER -1))
      message(SEND_ERROR "CUDA ${major} with \"${path}\" is wrong about \"${words}\":\n${output}")
    endif()
  endforeach()
endfunction()

install_cuda_12(for12)
install_cuda_13(for13)
set(all_of_12 for12/nvidia/cublas/lib/libcublas.so.12 for12/nvidia/cublas/lib/libcublasLt.so.12
              for12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 for12/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8
              for12/nvidia/cudnn/lib/libcudnn.so.9 for12/nvidia/nccl/lib/libnccl.so.2
              for12/nvidia/cusolver/lib/libcusolver.so.11 for12/nvidia/cufft/lib/libcufft.so.11
              cusolver/include/cusolverDn.h cufft/include/cufft.h
              cublas/include/cublasLt.h cuda_nvrtc/include/nvrtc.h curand/include/curand_philox4x32_x.h)
set(all_of_13 for13/nvidia/cu13/lib/libcublas.so.13 for13/nvidia/cu13/lib/libcublasLt.so.13
              for13/nvidia/cu13/lib/libnvrtc.so.13 for13/nvidia/cu13/lib/libnvrtc-builtins.so.13.0
              for13/nvidia/cudnn/lib/libcudnn.so.9 for13/nvidia/nccl/lib/libnccl.so.2
              for13/nvidia/cu13/lib/libcusolver.so.12 for13/nvidia/cu13/lib/libcufft.so.12
              cusolverDn.h cusolver_common.h cufft.h
              cublasLt.h cublas_api.h nvrtc.h curand_philox4x32_x.h cudnn_graph.h)
expect(12 SITES for13 for12 HAS ${all_of_12} LACKS for13)
expect(13 SITES for12 for13 HAS ${all_of_13} LACKS for12 driver_types.h .alt.)
expect(13 AGAIN HAS ${all_of_13})
set(nothing "cuBLAS, NVRTC, cuRAND's headers, cuDNN 9" "NCCL: NOTFOUND" "cuSOLVER: NOTFOUND" "cuFFT: NOTFOUND")
expect(12 AGAIN SITES for13 HAS ${nothing} nvidia-cudnn-cu12)
expect(13 SITES for12 HAS ${nothing} "pip install 'cuda-toolkit[cublas,nvrtc,curand]==13.8.*' nvidia-cudnn-cu13")

# The later wheels overwrite the earlier ones' cuDNN and NCCL.
install_cuda_12(both)
install_cuda_13(both)
expect(13 SITES both HAS libcublas.so.13 libcudnn.so.9 libnccl.so.2 LACKS libcublas.so.12 libnvrtc.so.12 .so.11 nvidia/curand)
expect(12 SITES both HAS "for CUDA 12: cuDNN 9 (" "NCCL: NOTFOUND")

# The toolkit's own copy comes first, if it has both headers and a library of its version.
foreach(file IN ITEMS include/cublasLt.h lib/libcublas.so.13 lib/libcublasLt.so.13 include/nvrtc.h lib/libnvrtc.so.12
                      lib/libnvrtc.so include/cudnn_graph.h)
  file(WRITE "${WORK}/toolkit/${file}" "")
endforeach()
expect(13 SITES for13 HAS toolkit/lib/libcublas.so.13 toolkit/lib/libcublasLt.so.13 for13/nvidia/cu13/lib/libnvrtc.so.13
                          for13/nvidia/cudnn/lib/libcudnn.so.9)
