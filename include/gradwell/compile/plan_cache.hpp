// The plans of a function that is compiled with `assume_static`: finds the one that fits a call, or records another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/compile/plan.hpp"
#include "gradwell/compile/recorder.hpp"
#include "gradwell/ops/element_type.hpp"
#include "gradwell/ops/matmul/half_math.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class PlanCache final : public StaticLane {
 public:
  explicit PlanCache(std::size_t max_plans) : max_plans_(max_plans) {}

  Outcome replay() override {
    results.clear();
    complete_key();
    for (auto plan = plans_.begin(); plan != plans_.end(); ++plan) {
      if (!(*plan)->has_key(call) || (*plan)->is_stale() || !(*plan)->holds_for(call)) continue;
      std::rotate(plans_.begin(), plan, plan + 1);
      rest_of_result = plans_[0]->rest_of_result();
      return plans_[0]->replay(call, results) ? Outcome::replayed : Outcome::needs_eager_run;
    }
    return Outcome::needs_recording;
  }

  void record(const Body& body) override {
    std::erase_if(plans_, [](const std::unique_ptr<Plan<>>& plan) { return plan->is_stale(); });
    ++recordings_;
    Trace trace;
    bool has_left_state = false;
    {
      Recorder<> recorder(trace, call);
      last_rest_ = recorder.run(body, results);
      has_left_state = recorder.has_left_state();
    }
    rest_of_result = last_rest_.get();
    std::vector<std::uint64_t> key_and_modes = call.key;
    for (const TrainingFlag& each : trace.dependencies.flags) key_and_modes.push_back(each.before == true ? 1 : 0);
    if (has_left_state) return note_left_state(std::move(key_and_modes));
    std::erase(keys_that_kept_, key_and_modes);
    plans_.insert(plans_.begin(), std::make_unique<Plan<>>(call, std::move(trace), last_rest_));
    if (plans_.size() > max_plans_) plans_.pop_back();
  }

  [[nodiscard]] std::string explain() const override {
    std::string text;
    for (const std::unique_ptr<Plan<>>& plan : plans_) text += plan->explain();
    if (!keys_that_kept_.empty()) text += "a call made tensors and kept them, so the next one like it records again\n";
    return text +
           join({"recordings: ", recordings_, "; plans kept: ", plans_.size(), " of at most ", max_plans_, "\n"});
  }

 private:
  void complete_key() {
    std::vector<std::uint64_t>& key = call.key;
    const auto add_address = [&](const void* address) { key.push_back(reinterpret_cast<std::uintptr_t>(address)); };
    key.push_back((is_grad_enabled() ? 1U : 0U) | gpu_settings() << 16 | (this_thread.is_serving ? 4U : 0U) |
                  (current_autocast != nullptr ? static_cast<unsigned>(current_autocast->product.dtype) << 3 : 0U));
    for (std::size_t i = 0; i < call.tensors.size(); ++i) {
      const TensorCore* const core = core_if_defined(*call.tensors[i]);
      add_address(core != nullptr ? &core->view.backend() : nullptr);
      if (core == nullptr) continue;
      const View& view = core->view;
      view.storage->check_copies(view.numel);
      std::uint64_t twin = 0;
      while (core_if_defined(*call.tensors[twin]) != core) ++twin;
      key.push_back(twin << 24 | static_cast<std::uint64_t>(view.ndim()) << 16 |
                    static_cast<std::uint64_t>(view.type().dtype) << 8 | (core->requires_grad() ? 1U : 0U) |
                    (core->is_trainable_leaf ? 2U : 0U) | (view.storage->is_tied() ? 4U : 0U) |
                    (view.contiguous ? 8U : 0U) | (view.storage->reordering ? 16U : 0U));
      add_address(core->hooks.get());
      for (int dim = 0; dim < view.ndim(); ++dim) {
        key.push_back(static_cast<std::uint64_t>(view.sizes.data()[dim]));
        if (!view.contiguous) key.push_back(static_cast<std::uint64_t>(view.strides.data()[dim]));
      }
    }
  }

  /// Handles a recording that kept a tensor outside the function. The first time for a key, this is taken for lazy
  /// initialization: the next call finds the state in place and is recorded again. The second time is an error.
  void note_left_state(std::vector<std::uint64_t> key) {
    if (std::find(keys_that_kept_.begin(), keys_that_kept_.end(), key) != keys_that_kept_.end()) {
      results.clear();
      fail(
          {"compile: at each call, the function keeps a tensor outside itself or rebuilds something that it captured, ",
           "which cannot be replayed: return the tensor, or write it into an existing tensor with copy_. ",
           "This call has taken effect"});
    }
    if (keys_that_kept_.size() == most_keys) keys_that_kept_.erase(keys_that_kept_.begin());
    keys_that_kept_.push_back(std::move(key));
  }

  static constexpr std::size_t most_keys = 64;

  std::size_t max_plans_;
  std::vector<std::unique_ptr<Plan<>>> plans_;  // the most recently used first
  std::vector<std::vector<std::uint64_t>> keys_that_kept_;
  std::shared_ptr<void> last_rest_;
  std::int64_t recordings_ = 0;
};

template <class>
StaticLane* make_static_lane(std::size_t max_plans) {
  return new PlanCache<>(max_plans);
}

}  // namespace gradwell::detail::compiler
