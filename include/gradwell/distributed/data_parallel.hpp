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

struct DistributedDataParallelOptions {
  static constexpr std::int64_t default_dim = std::numeric_limits<std::int64_t>::min();

  /// A rank's gradient counts by this size of the first input. With none, all ranks count alike. The default is 0; but
  /// if a layer is not `batch_first`, backward throws where 1 would give the ranks other shares.
  std::optional<std::int64_t> dim = default_dim;
  bool broadcast_buffers = true;
  double bucket_cap_mb = 25;
};

/// In its scope, backward passes add to this rank's gradients alone. The ranks exchange only their batch sizes.
class [[nodiscard]] NoSync {
 public:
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

/// Gives all ranks rank 0's weights. While it lives, each backward pass into the module leaves the average of the
/// ranks' gradients. It refers to a named module, which must then stay where it is, and owns a temporary one.
template <std::derived_from<nn::Module> M>
class DistributedDataParallel : public nn::Callable<DistributedDataParallel<M>> {
  using Role = detail::ranks::Role;
  using Round = detail::ranks::Round;
  using Weight = detail::ranks::Weight;

 public:
  explicit DistributedDataParallel(M& module, const DistributedDataParallelOptions& options = {}) : module_(&module) {
    start(options);
  }
  explicit DistributedDataParallel(M&& module, const DistributedDataParallelOptions& options = {})
      : owned_(std::make_unique<M>(std::move(module))), module_(owned_.get()) {
    start(options);
  }

  [[nodiscard]] M& module() const { return *module_; }
  void members(nn::Members& list) override { list.module("module", *module_); }
  [[nodiscard]] std::string name() const override { return "DistributedDataParallel"; }

  /// It exchanges nothing, so any rank may evaluate alone. In grad mode, each rank draws its own random numbers in it.
  template <class Input, class... Rest>
  auto forward(const Input& input, const Rest&... rest) const {
    if (!is_grad_enabled()) return nn::call(*module_, input, rest...);
    replica_->check_parameters();
    const std::uint64_t first_node = detail::nodes_created;
    const std::vector<AnyTensor>& parameters = replica_->parameters();
    auto output = detail::ranks::with_rank_seed(rank_, parameters.empty() ? Device::cpu() : parameters[0].device(),
                                                [&] { return nn::call(*module_, input, rest...); });
    if (dim_) replica_->weights.note({first_node, detail::nodes_created, batch_size_of(input)});
    return output;
  }

  /// In the next backward pass, this rank counts by `weight`, such as its number of tokens, and not by its batch.
  void set_weight(double weight) { replica_->weights.set_next(checked(weight)); }

  NoSync no_sync() { return NoSync(*replica_); }

  /// Averages what passes under `no_sync` have left. `weight` is for compiled ones, which cannot learn their shares.
  void average_gradients(std::optional<double> weight = {}) {
    if (weight) checked(*weight);
    const bool is_weighted = weight && !replica_->has_weighted_passes;
    Round round(*replica_, Role::holder, is_weighted ? std::optional(Weight{*weight}) : std::nullopt);
    round.advance(true);
    round.finish();
  }

  /// For ranks with different numbers of batches: all call it after their last. A rank that is early still gets each
  /// average, and calls `after_backward`, which should do what its loop did then, such as the optimizer's step.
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
