// Loss scaling. All of its state is in tensors, and the optimizer's kernel decides whether to skip a step, so it never
// waits for a GPU, and a compiled step replays it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "gradwell/optim/clip.hpp"
#include "gradwell/optim/optimizer.hpp"

namespace gradwell::amp {

struct GradScalerOptions {
  Device device = {};
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
  bool enabled = true;
};

/// Keeps small gradients from vanishing in float16: `scaler.scale(loss).backward(); scaler.step(optimizer);
/// scaler.update();`
template <class T = float>
class GradScaler {
  using Count = std::int64_t;
  using Bool = bool;

 public:
  explicit GradScaler(const GradScalerOptions& options = {})
      : options_(options),
        scale_(full<T>({}, options.init_scale, options.device)),
        clean_steps_(zeros<Count>({}, options.device)),
        overflowed_(zeros<Bool>({}, options.device)) {
    const auto check = [](bool holds, const char* rule, double value) {
      if (!holds) detail::fail({"GradScaler: ", rule, ", but is ", value});
    };
    check(options.init_scale > 0 && std::isfinite(static_cast<T>(options.init_scale)),
          "init_scale must be finite and above 0", options.init_scale);
    check(options.growth_factor > 1, "growth_factor must be above 1", options.growth_factor);
    check(options.backoff_factor > 0 && options.backoff_factor < 1, "backoff_factor must lie between 0 and 1",
          options.backoff_factor);
    check(options.growth_interval > 0, "growth_interval must be 1 or more",
          static_cast<double>(options.growth_interval));
  }

  GradScaler(const GradScaler&) = delete;
  GradScaler& operator=(const GradScaler&) = delete;
  GradScaler(GradScaler&&) noexcept = default;
  GradScaler& operator=(GradScaler&&) noexcept = default;
  ~GradScaler() = default;

  /// A loss of a half type comes back as float, which can hold the product.
  template <class U>
  [[nodiscard]] Tensor<detail::Widened<U>> scale(const Tensor<U>& loss) const {
    auto wide = detail::widened(loss);
    if (!options_.enabled) return wide;
    auto scaled = wide * cast<detail::Widened<U>>(scale_).to(loss.device());
    const auto note_use = [use = use_](const AnyTensor& /*context*/, const AnyTensor& gradient) {
      *use = detail::current_trace() != 0 ? Use::compiled : Use::eager;
      return gradient;
    };
    // A tensor with no history is a gradient that is about to be given to backward.
    if (!scaled.requires_grad()) return detail::typed<detail::Widened<U>>(note_use({}, scaled));
    detail::add_hook(detail::edge_of(detail::core_of(scaled)).node()->hooks, 0, note_use);
    return scaled;
  }

  /// Divides the gradients by the scale, so that they can be clipped or read. `step` does it otherwise.
  void unscale_(const optim::Optimizer& optimizer) {
    if (!options_.enabled) return;
    if (const auto earlier = find(optimizer); earlier != unscaled_.end()) {
      detail::fail({earlier->second.defined() ? "GradScaler: unscale_ was already called for this step"
                                              : "GradScaler: this optimizer has taken its step: call update() first"});
    }
    if (*use_ == Use::none) {
      detail::fail({"GradScaler: no scaled loss has gone backward since the last update, so the gradients must not be ",
                    "unscaled: call scaler.scale(loss).backward()"});
    }
    const NoGrad no_grad;
    std::vector<AnyTensor> parameters;
    for (std::size_t group = 0; group < optimizer.num_param_groups(); ++group)
      parameters.insert(parameters.end(), optimizer.parameters(group).begin(), optimizer.parameters(group).end());
    for (const AnyTensor& parameter : parameters) {
      if (parameter.dtype() == DType::float16 && parameter.grad().defined())
        detail::fail(
            {"GradScaler: a float16 gradient cannot hold its unscaled values: keep the weights in float, under an "
             "Autocast"});
    }
    const Tensor<T> inverse = 1 / scale_;
    Tensor<Bool> overflowed = zeros_like(overflowed_);
    detail::for_each_gradient(parameters, [&]<class G>(const Tensor<G>& gradient) {
      gradient *= cast<G>(inverse).to(gradient.device());
      overflowed = overflowed | ~isfinite(sum(gradient)).to(options_.device);
    });
    overflowed_ |= overflowed;
    was_compiled_ = was_compiled_ || detail::current_trace() != 0;
    unscaled_.emplace_back(&optimizer, std::move(overflowed));
  }

  /// Steps the optimizer, unless one of its gradients is not finite.
  void step(optim::Optimizer& optimizer) {
    if (!options_.enabled) return optimizer.step();
    if (find(optimizer) == unscaled_.end() || !find(optimizer)->second.defined()) unscale_(optimizer);
    optimizer.step_unless(std::exchange(find(optimizer)->second, {}));
  }

  /// Lowers the scale after an overflow, and raises it after `growth_interval` steps without one.
  void update() {
    if (!options_.enabled) return;
    if (unscaled_.empty() && *use_ == Use::eager && !was_compiled_)
      detail::fail(
          {"GradScaler: the gradients were never unscaled: call scaler.step(optimizer), not optimizer.step()"});
    unscaled_.clear();
    if (*use_ == Use::eager || detail::current_trace() != 0) *use_ = Use::none;
    const Tensor<Count> clean = where(overflowed_, 0, clean_steps_ + 1);
    const Tensor<Bool> is_due = clean >= options_.growth_interval;
    const Tensor<T> grown = scale_ * options_.growth_factor;
    scale_.copy_(where(overflowed_, scale_ * options_.backoff_factor, where(is_due & isfinite(grown), grown, scale_)));
    clean_steps_.copy_(where(is_due, 0, clean));
    overflowed_.zero_();
  }

  /// It waits for a GPU.
  [[nodiscard]] double get_scale() const { return options_.enabled ? scale_.item() : 1; }
  [[nodiscard]] bool is_enabled() const { return options_.enabled; }

  [[nodiscard]] StateDict state_dict() const { return {{"scale", scale_}, {"_growth_tracker", clean_steps_}}; }

  void load_state_dict(const StateDict& state) {
    detail::StateFaults faults;
    faults.compare(state_dict(), state);
    faults.throw_if_any("GradScaler");
    scale_.copy_(detail::typed<T>(detail::in_type<T>(state.at("scale"), dtype_of<T>)));
    if (*use_ == Use::none) *use_ = Use::eager;  // a checkpoint may bring scaled gradients too
    clean_steps_.copy_(state.get<Count>("_growth_tracker"));
  }

 private:
  /// How a scaled loss last went backward. A compiled function that leaves the step to its caller does so unseen at
  /// each replay, so that use is not forgotten.
  enum class Use : std::uint8_t { none, eager, compiled };

  auto find(const optim::Optimizer& optimizer) {
    return std::find_if(unscaled_.begin(), unscaled_.end(), [&](const auto& each) { return each.first == &optimizer; });
  }

  GradScalerOptions options_;
  std::shared_ptr<std::atomic<Use>> use_ = std::make_shared<std::atomic<Use>>(Use::none);
  bool was_compiled_ = false;  // a replay may then have unscaled, unseen
  Tensor<T> scale_;
  Tensor<Count> clean_steps_;
  Tensor<Bool> overflowed_;                                              // since the last update
  std::vector<std::pair<const optim::Optimizer*, AnyTensor>> unscaled_;  // whether each overflowed, until its step
};

}  // namespace gradwell::amp
