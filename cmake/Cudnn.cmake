# Sets GRADWELL_CUDNN_INCLUDE_DIR and GRADWELL_CUDNN_LIBRARY: from CUDNN_ROOT, the toolkit, the system, or else NVIDIA's
# Python wheel. The wheel has only the versioned file, so that name is asked for too.
function(gradwell_find_cudnn toolkit_include_dirs toolkit_library_dir)
  set(roots ${CUDNN_ROOT} $ENV{CUDNN_ROOT})
  find_path(GRADWELL_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${roots} ${toolkit_include_dirs} PATH_SUFFIXES include)
  if(NOT GRADWELL_CUDNN_INCLUDE_DIR)
    find_program(GRADWELL_PYTHON NAMES python3 python)
    execute_process(COMMAND "${GRADWELL_PYTHON}" -c "import nvidia; print(*nvidia.__path__, sep=';')"
                    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    find_path(GRADWELL_CUDNN_INCLUDE_DIR cudnn_graph.h PATHS ${wheels} PATH_SUFFIXES cudnn/include NO_DEFAULT_PATH)
  endif()
  if(GRADWELL_CUDNN_INCLUDE_DIR)
    # Beside the headers first, so that the two are of one version.
    cmake_path(GET GRADWELL_CUDNN_INCLUDE_DIR PARENT_PATH root)
    find_library(GRADWELL_CUDNN_LIBRARY NAMES libcudnn.so.9 cudnn NAMES_PER_DIR HINTS "${root}" ${toolkit_library_dir}
                 PATH_SUFFIXES lib lib64)
  endif()
endfunction()
