// Finds or builds the plan for each list of launches that a call defers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/compile/listed_plan.hpp"
#include "gradwell/compile/overhead.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class ListedPlanCache {
 public:
  explicit ListedPlanCache(std::size_t max_plans) : max_plans_(max_plans) {}

  /// The plan for a sealed list, which is part number `part` of its call: reading a tensor's values ends a part.
  /// `describe()` gives the heading for a new plan.
  /// @throws OutOfMemoryError if there is no room for a new plan's arena.
  template <class Describe>
  ListedPlan<>& plan_for(const LaunchList<>& list, std::size_t part, OverheadAccount<>& account,
                         const Describe& describe) {
    part = std::min(part, most_parts - 1);
    if (parts_.size() <= part) parts_.resize(part + 1);
    Plans& plans = parts_[part];
    Volatility volatility;
    const auto found = std::find_if(plans.begin(), plans.end(), [&](const auto& plan) { return plan->has_key(list); });
    if (found != plans.end()) {
      std::rotate(plans.begin(), found, found + 1);
      if (plans[0]->accept(list)) return *plans[0];
      volatility = plans[0]->volatility();
      plans.erase(plans.begin());
    }
    const bool replaces = plans.size() == max_plans_;
    if (replaces) plans.pop_back();
    auto plan = std::make_unique<ListedPlan<>>(list, std::move(volatility), Pooling::on_cpu);
    (void)plan->accept(list);
    plan->heading = describe() + (part > 0 ? join({", part ", part + 1}) : "");
    // The first plans are taken to be used again. Those that push others out have to pay.
    if (replaces) account.charge(cost_to_build(*plan));
    ++recordings_;
    return **plans.insert(plans.begin(), std::move(plan));
  }

  [[nodiscard]] std::string explain() const {
    std::string text;
    std::size_t most = 0;
    for (const Plans& plans : parts_) {
      for (const auto& plan : plans) text += plan->explain();
      most = std::max(most, plans.size());
    }
    return text + join({"recordings: ", recordings_, "; plans kept: ", most, " of at most ", max_plans_, "\n"});
  }

 private:
  using Plans = std::vector<std::unique_ptr<ListedPlan<>>>;  // the most recently used first

  static constexpr std::size_t most_parts = 256;

  static double cost_to_build(ListedPlan<>& plan) {
    // Packing or folding a weight writes new memory, on one thread.
    return static_cast<double>(plan.optimized().recorded_steps) * nanoseconds_to_plan +
           static_cast<double>(plan.weight_bytes()) * 50 * nanoseconds_per_byte;
  }

  std::size_t max_plans_;
  std::vector<Plans> parts_;
  std::int64_t recordings_ = 0;
};

}  // namespace gradwell::detail::compiler
