// The processes of a job, and how one waits for the others.
//
// Only setup blocks inside MPI, so every wait for a transfer can time out. There is no progress thread, since it would
// take a core from the kernels: the code that starts a transfer polls it.
#pragma once

#include <chrono>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/distributed/cores.hpp"
#include "gradwell/distributed/gpu_link.hpp"
#include "gradwell/distributed/mpi.hpp"

namespace gradwell::detail::ranks {

class Group {
 public:
  /// `at_exit` ends the job.
  Group(Seconds timeout, void (*at_exit)()) : timeout_(timeout), at_exit_(at_exit) {
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world_), "MPI_Comm_dup");  // isolates the user's own MPI messages
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
    share_machine();
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] int local_size() const { return local_size_; }
  [[nodiscard]] MPI_Comm world() const { return world_; }

  /// Marks the group as failed for good, and aborts its GPU transfers. Only the first cause is kept.
  void give_up(const std::string& cause) {
    if (failure_.empty()) failure_ = cause;
    if (gpu_link_) gpu_link_->abort(failure_);
  }
  [[nodiscard]] bool has_failed() const { return !failure_.empty(); }

  /// Throws if the group has failed, or this thread may not call MPI. Call it before each exchange.
  void check() {
    if (has_failed()) fail({"distributed: the job cannot go on after an earlier failure: ", failure_});
    check_thread_level();
    if (gpu_link_) guarded([&] { gpu_link_->check(); });
  }

  static bool are_done(std::span<MPI_Request> requests) {
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
              "MPI_Testall");
    return done != 0;
  }

  /// Polls until the requests are done, and throws at the timeout. Data moves only while MPI is polled, so set
  /// `may_nap`, which starts sleeping between polls sooner, only when waiting for other ranks to arrive.
  void wait(std::span<MPI_Request> requests, const std::string& what, bool may_nap) {
    using namespace std::chrono_literals;
    guarded([&] {
      for (const auto start = Clock::now(); !are_done(requests);) {
        const Seconds waited = Clock::now() - start;
        if (waited > timeout_ || (waited > 10ms && has_called(MPI_ANY_SOURCE))) call_roll(what, waited);
        waited > (may_nap ? 20ms : 5000ms) ? std::this_thread::sleep_for(200us) : std::this_thread::yield();
      }
    });
  }

  /// The GPU communicator. All ranks create it together, at their first transfer between GPUs.
  GpuLink& gpu_link(Backend& backend) {
    if (!gpu_link_) {
      const auto broadcast = [this](std::span<std::byte> bytes) {
        check_mpi(MPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, world_), "MPI_Bcast");
      };
      guarded([&] { gpu_link_ = make_gpu_link({backend, rank_, size_, timeout_, broadcast}); });
      gpu_ = backend.device();
      (void)std::atexit(at_exit_);  // again, so that it runs before the handlers that CUDA and NCCL have added since
    }
    return *gpu_link_;
  }

  void check_device(const char* op, Device device) const {
    if (device.is_cpu()) return;
    if (make_gpu_link == nullptr) {
      fail({op, ": tensors on a GPU need NCCL, which is not built in: let CMake find it, or include ",
            "<gradwell/nccl.hpp> in one file and link -lnccl"});
    }
    if (gpu_link_ && device != gpu_) fail({op, ": a rank has one GPU, and this one has ", gpu_, ", not ", device});
  }

  void abandon_gpu_link() {
    if (gpu_link_) gpu_link_.release()->abandon();
  }

  /// Removes the timeout, for a rank that has finished: the others may take any time to finish too.
  void lift_timeout() { timeout_ = Seconds::max(); }

  /// Frees the communicators. All ranks must call it.
  void close() {
    if (gpu_link_) guarded([&] { gpu_link_->close(); });
    MPI_Comm_free(&world_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int roll_call = 1;

  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (const std::exception& error) {
      give_up(error.what());
      throw;
    }
  }

  void share_machine() {
    MPI_Comm machine = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(world_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine), "MPI_Comm_split_type");
    MPI_Comm_rank(machine, &local_rank_);
    MPI_Comm_size(machine, &local_size_);
    const ProcessorSet own = allowed_processors();
    std::vector<ProcessorSet> sets(static_cast<std::size_t>(local_size_));
    check_mpi(MPI_Allgather(&own, sizeof(own), MPI_BYTE, sets.data(), sizeof(own), MPI_BYTE, machine), "MPI_Allgather");
    MPI_Comm_free(&machine);
    cpu::thread_pool.lower_default(
        share_of_cores(sets, static_cast<std::size_t>(local_rank_), cpu::usable_cores(), cpu::cpu_quota()));
  }

  [[nodiscard]] bool has_called(int rank) const {
    int has_arrived = 0;
    MPI_Iprobe(rank, roll_call, world_, &has_arrived, MPI_STATUS_IGNORE);
    return has_arrived != 0;
  }

  /// Finds out which ranks caused a timeout, and throws. It sends every rank a message. A rank that is also waiting
  /// replies with its own, so the silent ones are the cause.
  [[noreturn]] void call_roll(const std::string& what, Seconds waited) const {
    using namespace std::chrono_literals;
    for (int other = 0; other < size_; ++other) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (other != rank_ && MPI_Isend(nullptr, 0, MPI_BYTE, other, roll_call, world_, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
    }
    for (const auto end = Clock::now() + 1s; Clock::now() < end; std::this_thread::sleep_for(1ms))
      (void)has_called(MPI_ANY_SOURCE);
    std::string silent;
    for (int other = 0; other < size_; ++other) {
      if (other != rank_ && !has_called(other)) silent += join({silent.empty() ? "" : ", ", other});
    }
    fail({"distributed: rank ", rank_, " gave up after ", static_cast<std::int64_t>(waited.count()), " s in ", what,
          silent.empty() ? ": another rank timed out" : ": there is no answer from rank ", silent,
          ". If the job is only slow, give init_process_group a longer timeout"});
  }

  Seconds timeout_;
  void (*at_exit_)();
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::string failure_;
  std::unique_ptr<GpuLink> gpu_link_;
  Device gpu_;
};

GRADWELL_SHARED inline constinit Group* present_group = nullptr;

inline Group& group_for(const char* op) {
  if (present_group == nullptr) fail({op, ": there is no process group: call distributed::init_process_group() first"});
  return *present_group;
}

}  // namespace gradwell::detail::ranks
