// Asynchronous collectives, through MPI for CPU tensors and through the GpuLink for GPU tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gradwell/distributed/group.hpp"
#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail::ranks {

/// Every rank must start the same transfers in the same order. The tensors must be dense, and must not be touched until
/// `wait` returns.
class Transfers {
 public:
  /// `all_gather` sends whole blocks of this size. MPI's counts are `int`, so counting blocks allows larger tensors.
  static constexpr int block_bytes = 256;

  Transfers(Group& group, std::string what) : group_(group), what_(std::move(what)) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  /// A collective cannot be cancelled, so if any is unfinished, this leaks its tensors and marks the group as failed.
  ~Transfers() {
    if (held_->empty()) return;
    group_.give_up(join({"an error interrupted ", what_}));
    [[maybe_unused]] const auto* const left = held_.release();
  }

  /// `to` and `from` are separate tensors, since Open MPI has only its slowest algorithm for a reduction in place.
  void all_reduce(const AnyTensor& to, const AnyTensor& from, ReduceOp op) {
    if (!begin(to, from)) return;
    if (to.device().is_cuda()) return link_->all_reduce(view_of(to), view_of(from), op);
    in_pieces(to.numel(), [&](std::int64_t first, int count) {
      const std::int64_t offset = first * to.element_size();
      check_mpi(MPI_Iallreduce(view_of(from).address() + offset, view_of(to).address() + offset, count,
                               mpi_type(to.dtype()), mpi_op(op), group_.world(), next_request()),
                "MPI_Iallreduce");
    });
  }

  void broadcast(const AnyTensor& data, int source) {
    if (!begin(data, data)) return;
    if (data.device().is_cuda()) return link_->broadcast(view_of(data), source);
    in_pieces(data.numel() * data.element_size(), [&](std::int64_t first, int count) {
      check_mpi(MPI_Ibcast(view_of(data).address() + first, count, MPI_BYTE, source, group_.world(), next_request()),
                "MPI_Ibcast");
    });
  }

  void all_gather(const AnyTensor& to, const AnyTensor& from) {
    if (!begin(to, from)) return;
    if (to.device().is_cuda()) return link_->all_gather(view_of(to), view_of(from));
    const auto blocks = static_cast<int>(from.numel() * from.element_size() / block_bytes);
    MPI_Datatype block = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(block_bytes, MPI_BYTE, &block);
    MPI_Type_commit(&block);
    const int status = MPI_Iallgather(view_of(from).address(), blocks, block, view_of(to).address(), blocks, block,
                                      group_.world(), next_request());
    MPI_Type_free(&block);
    check_mpi(status, "MPI_Iallgather");
  }

  /// Lets MPI make progress, and returns whether the CPU transfers are done.
  bool poll() { return Group::are_done(requests_); }

  /// Waits for the CPU transfers. For GPU transfers the host does not block: later launches wait for them instead.
  void wait(bool may_nap = false) {
    group_.wait(requests_, what_, may_nap);
    if (link_ != nullptr) std::exchange(link_, nullptr)->join();
    requests_.clear();
    held_->clear();
  }

 private:
  bool begin(const AnyTensor& to, const AnyTensor& from) {
    if (to.numel() == 0) return false;
    held_->insert(held_->end(), {to, from});
    if (to.device().is_cuda()) link_ = &group_.gpu_link(view_of(to).backend());
    return true;
  }

  template <class Start>
  static void in_pieces(std::int64_t count, const Start& start) {
    constexpr std::int64_t piece = std::int64_t{1} << 27;
    for (std::int64_t first = 0; first < count; first += piece)
      start(first, static_cast<int>(std::min(piece, count - first)));
  }

  MPI_Request* next_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  Group& group_;
  std::string what_;
  std::vector<MPI_Request> requests_;
  std::unique_ptr<std::vector<AnyTensor>> held_ = std::make_unique<std::vector<AnyTensor>>();
  GpuLink* link_ = nullptr;
};

}  // namespace gradwell::detail::ranks
