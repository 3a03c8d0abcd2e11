// Averages gradients during a backward pass, with one Round for each data-parallel model that the pass reaches.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "gradwell/autograd/pass_watcher.hpp"
#include "gradwell/distributed/round.hpp"

namespace gradwell::detail::ranks {

class AveragingPass final : public PassWatcher {
 public:
  static std::unique_ptr<PassWatcher> watch(std::span<TensorCore* const> leaves, std::span<const std::uint64_t> nodes) {
    std::unique_ptr<AveragingPass> pass;
    for (Replica* replica : reached_by(leaves)) {
      const bool is_local = !replica->synchronizes();
      if (is_local) {
        replica->has_local_passes = true;
        if (current_trace() != 0 || !(replica->weighs_batches || replica->weights.is_next_set())) continue;
        replica->has_weighted_passes = true;
      }
      refuse_if_tracing("averaging gradients between ranks",
                        "run backward under no_sync() in the function, and call average_gradients() after it");
      stop_deferring();
      if (is_grad_enabled())
        fail({"backward: an average over ranks has no derivative, so create_graph cannot be used: use grad() for the ",
              "first derivative"});
      if (!pass) pass = std::make_unique<AveragingPass>();
      Round& round =
          pass->rounds_.emplace_back(*replica, is_local ? Role::local : Role::backward, replica->weights.take(nodes));
      if (is_local && !round.must_scale()) {
        pass->rounds_.pop_back();
        continue;
      }
      for (const TensorCore* leaf : leaves) {
        if (replica->has(*leaf)) round.await(*leaf);
      }
    }
    return pass;
  }

  [[nodiscard]] bool wants(const TensorCore& leaf) const override {
    return std::any_of(rounds_.begin(), rounds_.end(), [&](const Round& round) { return round.replica().has(leaf); });
  }

  void take(const TensorCore& leaf, AnyTensor gradient) override {
    const auto round =
        std::find_if(rounds_.begin(), rounds_.end(), [&](const Round& each) { return each.replica().has(leaf); });
    round->take(leaf, std::move(gradient));
  }

  /// A round begins only when the one before has started all its transfers, which keeps one order on all ranks.
  void make_progress() override {
    for (Round& round : rounds_) {
      if (!round.advance(false)) return;
    }
  }

  void finish() override {
    for (Round& round : rounds_) round.advance(true);
    for (Round& round : rounds_) round.finish();
  }

 private:
  /// The replicas that own any of `leaves`, the newest first. A later model more often consumes an earlier one's
  /// output, so backward tends to reach it first.
  static std::vector<Replica*> reached_by(std::span<TensorCore* const> leaves) {
    Replica::Registry& registry = Replica::registry();
    const std::lock_guard lock(registry.mutex);
    std::vector<Replica*> reached;
    std::copy_if(
        registry.replicas.rbegin(), registry.replicas.rend(), std::back_inserter(reached), [&](const Replica* replica) {
          return std::any_of(leaves.begin(), leaves.end(), [&](const TensorCore* leaf) { return replica->has(*leaf); });
        });
    return reached;
  }

  std::list<Round> rounds_;
};

}  // namespace gradwell::detail::ranks
