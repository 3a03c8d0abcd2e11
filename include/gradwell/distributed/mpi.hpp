// MPI's C interface, with its failures as exceptions.
#pragma once

// MPI's C++ bindings are no longer part of the standard, and would need another library.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <array>

#include "gradwell/base/error.hpp"
#include "gradwell/distributed/reduce_op.hpp"

namespace gradwell::detail::ranks {

inline void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail({call, " failed, perhaps since a rank has died: ", static_cast<const char*>(text.data())});
}

/// Kernels run on threads of their own, which make no MPI calls: that needs MPI_THREAD_FUNNELED. Only an exchange from
/// another thread than MPI's main one needs MPI_THREAD_SERIALIZED. Any thread may make these two queries.
inline void check_thread_level() {
  int granted = MPI_THREAD_SINGLE;
  check_mpi(MPI_Query_thread(&granted), "MPI_Query_thread");
  if (granted >= MPI_THREAD_SERIALIZED) return;
  if (granted < MPI_THREAD_FUNNELED) {
    fail(
        {"distributed: MPI grants only MPI_THREAD_SINGLE, but gradwell's kernels run on threads: in place of "
         "MPI_Init, ",
         "call MPI_Init_thread with MPI_THREAD_FUNNELED or higher, in an MPI that supports threads"});
  }
  int is_main = 0;
  check_mpi(MPI_Is_thread_main(&is_main), "MPI_Is_thread_main");
  if (is_main == 0) {
    fail(
        {"distributed: MPI grants only MPI_THREAD_FUNNELED, and another thread started it: call this from that "
         "thread, ",
         "or give MPI_Init_thread MPI_THREAD_SERIALIZED"});
  }
}

inline MPI_Datatype mpi_type(DType reducible) {
  switch (reducible) {
    case DType::float32:
      return MPI_FLOAT;
    case DType::float64:
      return MPI_DOUBLE;
    case DType::int8:
      return MPI_INT8_T;
    case DType::int32:
      return MPI_INT32_T;
    case DType::int64:
      return MPI_INT64_T;
    default:
      return MPI_UINT8_T;
  }
}

inline MPI_Op mpi_op(ReduceOp op) {
  return op == ReduceOp::product ? MPI_PROD : op == ReduceOp::min ? MPI_MIN : op == ReduceOp::max ? MPI_MAX : MPI_SUM;
}

}  // namespace gradwell::detail::ranks
