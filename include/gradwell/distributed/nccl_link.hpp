// Collectives between GPUs, through NCCL.
//
// NCCL's kernels wait for their peers forever, and the host may be blocked on them inside CUDA. So a monitor thread
// aborts them after an error or the timeout. Any later read from that GPU then throws, so no wrong result is saved.
// NCCL's host calls can also block forever while they connect. Nothing interrupts those, so a Watchdog ends the
// process.
#pragma once

#include <nccl.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "gradwell/distributed/gpu_link.hpp"
#include "gradwell/distributed/watchdog.hpp"

namespace gradwell::detail::ranks {

class NcclLink final : public GpuLink {
 public:
  explicit NcclLink(const GpuLinkRequest& request)
      : queue_(request.backend.make_side_queue()), timeout_(request.timeout) {
    const Watchdog::Watched watched(watchdog_, "starting NCCL");
    struct {
      ncclUniqueId id{};
      ncclResult_t status = ncclSuccess;
    } start;
    if (request.rank == 0) start.status = ncclGetUniqueId(&start.id);
    request.broadcast(std::as_writable_bytes(std::span(&start, 1)));
    check(start.status, "ncclGetUniqueId");
    request.backend.pool().empty_cache();  // NCCL takes its buffers from the driver
    (void)queue_->follow_launches();       // makes this GPU current, which is the one NCCL uses
    ncclComm_t made = nullptr;
    check(ncclCommInitRank(&made, request.size, start.id, request.rank), "ncclCommInitRank");
    communicator_ = made;
    monitor_ = std::thread([this] { watch(); });
  }

  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;
  ~NcclLink() override {
    stop_watching();
    cut_short("the link between the GPUs was destroyed");
  }

  void all_reduce(const View& to, const View& from, ReduceOp op) override {
    start("ncclAllReduce", [&](cudaStream_t stream) {
      return ncclAllReduce(from.address(), to.address(), static_cast<std::size_t>(to.numel), type_of(to.type().dtype),
                           op_of(op), communicator_, stream);
    });
  }

  void broadcast(const View& data, int source) override {
    start("ncclBroadcast", [&](cudaStream_t stream) {
      return ncclBroadcast(data.address(), data.address(), bytes_of(data), ncclUint8, source, communicator_, stream);
    });
  }

  void all_gather(const View& to, const View& from) override {
    start("ncclAllGather", [&](cudaStream_t stream) {
      return ncclAllGather(from.address(), to.address(), bytes_of(from), ncclUint8, communicator_, stream);
    });
  }

  void join() override { queue_->lead_launches(); }

  void check() override {
    const std::lock_guard lock(mutex_);
    inspect();
    if (!failure_.empty()) fail({failure_});
  }

  void close() override {
    queue_->mark()->wait();
    stop_watching();
    check();
    const Watchdog::Watched watched(watchdog_, "ncclCommDestroy");
    check(ncclCommDestroy(std::exchange(communicator_, nullptr)), "ncclCommDestroy");
  }

  void abort(const std::string& cause) noexcept override {
    const std::lock_guard lock(mutex_);
    cut_short(cause.c_str());
  }

  void abandon() noexcept override { stop_watching(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    std::unique_ptr<DeviceEvent> end;
    Clock::time_point queued;
  };

  static std::size_t bytes_of(const View& view) { return static_cast<std::size_t>(view.numel * view.type().bytes); }

  static ncclDataType_t type_of(DType reducible) {
    switch (reducible) {
      case DType::float32:
        return ncclFloat32;
      case DType::float64:
        return ncclFloat64;
      case DType::int8:
        return ncclInt8;
      case DType::int32:
        return ncclInt32;
      case DType::int64:
        return ncclInt64;
      default:
        return ncclUint8;
    }
  }

  static ncclRedOp_t op_of(ReduceOp op) {
    return op == ReduceOp::product ? ncclProd : op == ReduceOp::min ? ncclMin : op == ReduceOp::max ? ncclMax : ncclSum;
  }

  static void check(ncclResult_t status, const char* call) {
    if (status == ncclSuccess) return;
    fail({call, " failed: ", ncclGetErrorString(status), ". ", ncclGetLastError(nullptr),
          status == ncclInvalidUsage ? " Each rank needs a GPU of its own: see distributed::local_device()." : ""});
  }

  template <class Call>
  void start(const char* name, const Call& call) {
    auto* const stream = static_cast<cudaStream_t>(queue_->follow_launches());
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) fail({failure_});
    const Watchdog::Watched watched(watchdog_, name);
    check(call(stream), name);
    pending_.push_back({queue_->mark(), Clock::now()});
  }

  /// Aborts the communicator. The caller holds the lock.
  void cut_short(const char* cause) noexcept {
    if (communicator_ == nullptr) return;
    failure_ = cause;
    if (!pending_.empty()) queue_->spoil(cause);  // first: the abort unblocks the launches that wait
    const Watchdog::Watched watched(watchdog_, "ncclCommAbort");
    (void)ncclCommAbort(std::exchange(communicator_, nullptr));
  }

  /// Aborts the communicator if a transfer has failed or timed out. The caller holds the lock.
  void inspect() noexcept {
    if (communicator_ == nullptr) return;
    try {
      const Watchdog::Watched watched(watchdog_, "a query of the transfers between GPUs");
      ncclResult_t status = ncclSuccess;
      check(ncclCommGetAsyncError(communicator_, &status), "ncclCommGetAsyncError");
      check(status, "a transfer between GPUs");
      while (!pending_.empty() && pending_.front().end->is_reached()) pending_.pop_front();
      if (!pending_.empty() && Clock::now() - pending_.front().queued > timeout_)
        fail({"a transfer between GPUs did not end in ", timeout_.count(), " s: a rank or the network may be down"});
    } catch (const std::exception& error) {
      cut_short(error.what());
    }
  }

  void watch() {
    std::unique_lock lock(mutex_);
    try {
      queue_->prepare_to_poll();
    } catch (const std::exception& error) {
      cut_short(error.what());
    }
    while (!wake_.wait_for(lock, std::chrono::milliseconds(200), [this] { return is_ending_; })) inspect();
  }

  void stop_watching() {
    if (!monitor_.joinable()) return;
    {
      const std::lock_guard lock(mutex_);
      is_ending_ = true;
    }
    wake_.notify_one();
    monitor_.join();
  }

  std::unique_ptr<SideQueue> queue_;
  Seconds timeout_;
  Watchdog watchdog_{timeout_};
  std::mutex mutex_;  // for all below: NCCL lets one thread at a time use a communicator
  ncclComm_t communicator_ = nullptr;
  std::deque<Pending> pending_;
  std::string failure_;
  bool is_ending_ = false;
  std::condition_variable wake_;
  std::thread monitor_;
};

}  // namespace gradwell::detail::ranks
