#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/distributed/averaging_pass.hpp"
#include "gradwell/distributed/rank_random.hpp"
#include "gradwell/distributed/sequence_first.hpp"
#include "gradwell/nn/call.hpp"

namespace gradwell::distributed {

/// Options of `DistributedDataParallel`.
struct DistributedDataParallelOptions {
  /// The value of `dim` that means it was not given.
  static constexpr std::int64_t default_dim = std::numeric_limits<std::int64_t>::min();

  /// The batch dimension of the first input. Each rank's gradient is weighted by its size there; `{}` weights all ranks
  /// equally. The default is 0, but if the module has a layer that is not `batch_first`, backward then throws when
  /// dimensions 0 and 1 would give different weights.
  std::optional<std::int64_t> dim = default_dim;
  bool broadcast_buffers = true;  ///< copies rank 0's buffers to all at the start, and changed ones after each average
  double bucket_cap_mb = 25;      ///< MiB of gradients in one all-reduce, above 0; a larger parameter goes alone
};

/// The scope guard that `DistributedDataParallel::no_sync` returns. While it lives, backward passes accumulate
/// gradients on this rank only, and the ranks exchange only their batch sizes.
class [[nodiscard]] NoSync {
 public:
  /// For the library's use: call `DistributedDataParallel::no_sync`.
  explicit NoSync(detail::ranks::Replica& replica) : replica_(replica), previous_(replica.synchronizes()) {
    replica.set_synchronizes(false);
  }
  NoSync(const NoSync&) = delete;
  NoSync& operator=(const NoSync&) = delete;
  ~NoSync() { replica_.set_synchronizes(previous_); }

 private:
  detail::ranks::Replica& replica_;
  bool previous_;
};

/// Wraps a module for data-parallel training. Construction copies rank 0's weights to all ranks. While the wrapper
/// lives, each backward pass into the module leaves the average of the ranks' gradients, by default weighted by batch
/// size. See docs/distributed.md.
template <std::derived_from<nn::Module> M>
class DistributedDataParallel : public nn::Callable<DistributedDataParallel<M>> {
  using Role = detail::ranks::Role;
  using Round = detail::ranks::Round;
  using Weight = detail::ranks::Weight;

 public:
  /// Wraps `module` by reference, so it must outlive the wrapper and not be moved. All ranks construct theirs together.
  /// @throws Error if there is no process group, the ranks' models differ, another wrapper has one of the parameters,
  ///   or `bucket_cap_mb` is out of range.
  explicit DistributedDataParallel(M& module, const DistributedDataParallelOptions& options = {}) : module_(&module) {
    start(options);
  }
  /// Like the constructor above, but takes ownership of `module`.
  explicit DistributedDataParallel(M&& module, const DistributedDataParallelOptions& options = {})
      : owned_(std::make_unique<M>(std::move(module))), module_(owned_.get()) {
    start(options);
  }

  /// The wrapped module. Save this one, since the wrapper's keys start with "module.".
  [[nodiscard]] M& module() const { return *module_; }
  void members(nn::Members& list) override { list.module("module", *module_); }
  [[nodiscard]] std::string name() const override { return "DistributedDataParallel"; }

  /// Calls the module and returns its output. It does not communicate, so one rank may evaluate alone. In grad mode,
  /// each rank draws different random numbers during the call, even if all have the same seed.
  /// @throws Error in grad mode, if parameters were added or replaced after wrapping.
  template <class Input, class... Rest>
  auto forward(const Input& input, Rest&&... rest) const -> nn::CallResult<M, const Input&, Rest...> {
    if (!is_grad_enabled()) return nn::call(*module_, input, std::forward<Rest>(rest)...);
    replica_->check_parameters();
    const std::uint64_t first_node = detail::nodes_created;
    const std::vector<AnyTensor>& parameters = replica_->parameters();
    auto output = detail::ranks::with_rank_seed(rank_, parameters.empty() ? Device::cpu() : parameters[0].device(),
                                                [&] { return nn::call(*module_, input, std::forward<Rest>(rest)...); });
    if (dim_) replica_->weights.note({first_node, detail::nodes_created, batch_size_of(input)});
    return output;
  }

  /// Weights this rank's next backward pass by `weight`, such as its number of tokens, instead of its batch size.
  /// @throws Error if `weight` is negative or not finite.
  void set_weight(double weight) { replica_->weights.set_next(checked(weight)); }

  /// Turns off gradient averaging while the returned guard lives. The next backward pass outside it also averages the
  /// gradients that have accumulated.
  NoSync no_sync() { return NoSync(*replica_); }

  /// Averages the gradients that backward passes under `no_sync` have accumulated. All ranks call it.
  /// @param weight  This rank's weight, such as its batch size, for compiled passes, which cannot exchange batch sizes.
  ///   It is ignored if eager passes were weighted already. Without it, the ranks count equally.
  /// @throws Error if `weight` is negative or not finite, or if another rank is in a backward pass.
  void average_gradients(std::optional<double> weight = {}) {
    if (weight) checked(*weight);
    const bool is_weighted = weight && !replica_->has_weighted_passes;
    Round round(*replica_, Role::holder, is_weighted ? std::optional(Weight{*weight}) : std::nullopt);
    round.advance(true);
    round.finish();
  }

  /// Handles ranks with different numbers of batches. Each calls it after its last batch, and it returns once all have.
  /// Until then, this rank receives each gradient average of the others.
  /// @param after_backward  Called after each average. It should do what the loop does after backward, such as the
  ///   optimizer's step.
  template <std::invocable Function>
  void join(Function&& after_backward) {
    while (true) {
      Round round(*replica_, Role::joined, std::nullopt);
      round.advance(true);
      if (round.is_over()) return;
      round.finish();
      after_backward();
    }
  }

 private:
  void start(const DistributedDataParallelOptions& options) {
    if (!(options.bucket_cap_mb > 0 && options.bucket_cap_mb < 1e9))
      detail::fail({"DistributedDataParallel: bucket_cap_mb must be a number above 0, but is ", options.bucket_cap_mb});
    const bool has_default_dim = options.dim == DistributedDataParallelOptions::default_dim;
    dim_ = has_default_dim ? 0 : options.dim;
    is_dim_unclear_ = has_default_dim && detail::ranks::has_sequence_first_layer(*module_);
    replica_ = std::make_unique<detail::ranks::Replica>(*module_, std::llround(options.bucket_cap_mb * (1 << 20)),
                                                        options.broadcast_buffers);
    rank_ = detail::ranks::group_for("DistributedDataParallel").rank();
    replica_->weighs_batches = dim_.has_value();
    detail::watch_pass = &detail::ranks::AveragingPass::watch;
  }

  template <class Input>
  [[nodiscard]] std::optional<Weight> batch_size_of(const Input& input) const {
    if constexpr (std::derived_from<Input, AnyTensor>) {
      if (input.ndim() == 0) return Weight{1};
      const auto size = static_cast<double>(input.size(*dim_));
      return Weight{size, is_dim_unclear_ && input.ndim() > 1 ? static_cast<double>(input.size(1)) : size};
    } else {
      return std::nullopt;
    }
  }

  static double checked(double weight) {
    if (!(weight >= 0) || std::isinf(weight))
      detail::fail({"DistributedDataParallel: a weight must be finite, and 0 or more, but is ", weight});
    return weight;
  }

  std::unique_ptr<M> owned_;
  M* module_;
  std::optional<std::int64_t> dim_;
  bool is_dim_unclear_ = false;
  int rank_ = 0;
  std::unique_ptr<detail::ranks::Replica> replica_;
};

}  // namespace gradwell::distributed
