# Sets GRADWELL_CUDNN_INCLUDE_DIR and GRADWELL_CUDNN_LIBRARY, from CUDNN_ROOT if that is given. Otherwise from the
# toolkit, the system, the wheel in GRADWELL_PYTHON or the Python on PATH, or else from where they were last found.
function(gradwell_find_cudnn toolkit_include_dirs toolkit_library_dir)
  set(roots ${CUDNN_ROOT} $ENV{CUDNN_ROOT})
  set(cudnn_headers NOTFOUND)
  set(cudnn_library NOTFOUND)
  if(roots)
    find_path(cudnn_headers cudnn_graph.h PATHS ${roots} PATH_SUFFIXES include "include/${CMAKE_LIBRARY_ARCHITECTURE}"
              NO_DEFAULT_PATH NO_CACHE)
  else()
    find_path(cudnn_headers cudnn_graph.h HINTS ${toolkit_include_dirs} NO_CACHE)
  endif()
  if(NOT cudnn_headers AND NOT roots)
    if(NOT GRADWELL_PYTHON)
      set(GRADWELL_PYTHON python3)
    endif()
    execute_process(COMMAND "${GRADWELL_PYTHON}" -c "import nvidia; print(*nvidia.__path__, sep=';')"
                    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(TRANSFORM wheels APPEND /cudnn/include)
    find_path(cudnn_headers cudnn_graph.h PATHS ${wheels} ${GRADWELL_CUDNN_INCLUDE_DIR} NO_DEFAULT_PATH NO_CACHE)
  endif()
  if(cudnn_headers)
    string(REGEX REPLACE "/+$" "" cudnn_headers "${cudnn_headers}")
    cmake_path(GET cudnn_headers PARENT_PATH root)
    # Beside the headers first, so that the two are of one version. The wheel has only the versioned file.
    find_library(cudnn_library NAMES libcudnn.so.9 cudnn NAMES_PER_DIR HINTS "${root}" ${toolkit_library_dir}
                 PATH_SUFFIXES lib lib64 NO_CACHE)
  endif()
  set(GRADWELL_CUDNN_INCLUDE_DIR "${cudnn_headers}" CACHE INTERNAL "")
  set(GRADWELL_CUDNN_LIBRARY "${cudnn_library}" CACHE INTERNAL "")
endfunction()
