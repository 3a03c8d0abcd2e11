// Starting and ending a job, and a process's place in it.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "gradwell/devices.hpp"
#include "gradwell/distributed/handshake.hpp"

namespace gradwell {
namespace detail::ranks {

struct Job {
  bool owns_mpi = false;
  bool has_failed = false;
  pid_t process = 0;  ///< the process that joined the job: a forked child must not call MPI
};

GRADWELL_SHARED inline constinit Job job;

inline void leave_group() {
  if (present_group == nullptr) return;
  check_thread_level();
  const std::unique_ptr<Group> group(std::exchange(present_group, nullptr));
  const bool had_failed = std::exchange(job.has_failed, true);
  if (group->has_failed()) return;
  group->lift_timeout();
  meet(*group, Handshake::to_end);
  group->close();
  job.has_failed = had_failed;
}

/// Runs at exit. After a failure it skips MPI_Finalize, which would wait for ranks that never arrive. The launcher then
/// ends the other ranks.
inline void end_job() noexcept {
  int has_ended = 0;
  if (getpid() != job.process || MPI_Finalized(&has_ended) != MPI_SUCCESS || has_ended != 0) return;
  std::fflush(nullptr);  // the launcher may kill this process at any time now
  if (present_group != nullptr) present_group->abandon_gpu_link();
  try {
    leave_group();
  } catch (const std::exception& error) {
    job.has_failed = true;
    std::fprintf(stderr, "%s\n", error.what());  // there is no caller left to throw to
  }
  if (job.owns_mpi && !job.has_failed) MPI_Finalize();
}

inline void start_mpi() {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  if (has_ended != 0) fail({"init_process_group: MPI_Finalize has been called, and MPI cannot start again"});
  if (has_begun == 0) {
    int granted = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted), "MPI_Init_thread");
    job.owns_mpi = true;
  }
  if (std::exchange(job.process, getpid()) == 0) (void)std::atexit(end_job);
  check_thread_level();
}

/// Detects a mismatched launcher: that of another MPI, or srun without PMI, starts each process as a job of one.
inline void check_launcher(int size) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* const text = std::getenv(name);
    if (text == nullptr) continue;
    if (size > 1 || std::strtol(text, nullptr, 10) <= 1) return;
    fail({"init_process_group: ", name, " is ", text, ", but MPI sees only this process: start it with the mpirun of ",
          "the MPI that it was built with, or with srun --mpi=pmix"});
  }
}

}  // namespace detail::ranks

namespace distributed {

/// Options of `init_process_group`.
struct InitOptions {
  std::chrono::duration<double> timeout = std::chrono::minutes(10);  ///< the longest that a rank waits for the others
};

/// Whether there is a process group: true from `init_process_group` until `destroy_process_group`.
inline bool is_initialized() { return detail::ranks::present_group != nullptr; }

/// Connects the processes that mpirun or srun started, and starts MPI unless the program has. All ranks call it before
/// anything else in this namespace. A process that was started alone is a job of one.
/// @throws Error if there is already a group, the timeout is not above 0, MPI has been finalized or runs at a thread
///   level below MPI_THREAD_FUNNELED, or the launcher belongs to another MPI.
inline void init_process_group(const InitOptions& options = {}) {
  using namespace detail::ranks;
  if (is_initialized()) detail::fail({"init_process_group: it has been called already"});
  if (job.has_failed) detail::fail({"init_process_group: the job cannot start again after a failure"});
  if (!(options.timeout.count() > 0))
    detail::fail({"init_process_group: the timeout must be above 0, but is ", options.timeout.count(), " s"});
  start_mpi();
  auto group = std::make_unique<Group>(options.timeout, end_job);
  check_launcher(group->size());
  present_group = group.release();
}

/// Waits for all ranks to finish, and ends the process group. Call it before your own `MPI_Finalize`; otherwise the end
/// of the program does it. Does nothing if there is no group.
inline void destroy_process_group() { detail::ranks::leave_group(); }

/// This process's rank, from 0 to `get_world_size() - 1`.
/// @throws Error if there is no process group.
inline int get_rank() { return detail::ranks::group_for("get_rank").rank(); }
/// The number of ranks in the job.
/// @throws Error if there is no process group.
inline int get_world_size() { return detail::ranks::group_for("get_world_size").size(); }
/// This process's index among the ranks on its machine.
/// @throws Error if there is no process group.
inline int get_local_rank() { return detail::ranks::group_for("get_local_rank").local_rank(); }
/// The number of ranks on this machine.
/// @throws Error if there is no process group.
inline int get_local_world_size() { return detail::ranks::group_for("get_local_world_size").local_size(); }

/// This rank's GPU, chosen by its local rank, or the CPU if there is none. A rank that sees only one GPU takes it,
/// since srun can make a different one visible to each rank.
/// @throws Error if the machine has several GPUs, but fewer than ranks.
inline Device local_device() {
  const int gpus = cuda::device_count();
  if (gpus <= 1) return Device::best();
  if (get_local_world_size() > gpus)
    detail::fail({"local_device: this machine has ", get_local_world_size(), " ranks, but only ", gpus, " GPUs"});
  return Device::cuda(get_local_rank());
}

}  // namespace distributed
}  // namespace gradwell
