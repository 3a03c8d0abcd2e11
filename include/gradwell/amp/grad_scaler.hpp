// Loss scaling. The scale and its counters are tensors, and the optimizer's kernel decides whether to skip a step. So
// the host never waits for a GPU, and a compiled training step can replay the scaler.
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

/// Options of `GradScaler`.
struct GradScalerOptions {
  Device device = {};                   ///< where the scale and its counters are kept
  double init_scale = 65536;            ///< the first scale; finite and above 0
  double growth_factor = 2;             ///< multiplies the scale after `growth_interval` good steps; above 1
  double backoff_factor = 0.5;          ///< multiplies the scale after an overflow; between 0 and 1
  std::int64_t growth_interval = 2000;  ///< the consecutive steps without overflow before the scale grows
  bool enabled = true;                  ///< if false, nothing is scaled and `step` just steps the optimizer
};

/// Scales the loss up so that small gradients do not underflow in float16. Each training step is:
/// `scaler.scale(loss).backward(); scaler.step(optimizer);` `scaler.update();`
template <class T = float>
class GradScaler {
  using Count = std::int64_t;
  using Bool = bool;

 public:
  /// Starts at `init_scale`.
  /// @throws Error if an option is out of range.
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

  /// Multiplies `loss` by the current scale. A half type comes back as float, which can hold the product.
  template <class U>
  [[nodiscard]] Tensor<detail::Widened<U>> scale(const Tensor<U>& loss) const {
    auto wide = detail::widened(loss);
    if (!options_.enabled) return wide;
    auto scaled = wide * detail::cast_like(scale_, wide).to(loss.device());
    const auto note_use = [use = use_](const AnyTensor& /*context*/, const AnyTensor& gradient) {
      *use = detail::current_trace() != 0 ? Use::compiled : Use::eager;
      return gradient;
    };
    // A tensor with no history is a gradient that is about to be given to backward.
    if (!scaled.requires_grad()) return detail::typed<detail::Widened<U>>(note_use({}, scaled));
    detail::add_hook(detail::edge_of(detail::core_of(scaled)).node()->hooks, 0, note_use);
    return scaled;
  }

  /// Divides the optimizer's gradients by the scale in place, so that they can be clipped or read. If you do not call
  /// it, `step` does.
  /// @throws Error if it was already done for this optimizer since `update`, if no scaled loss has gone backward, or if
  /// a gradient is float16.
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

  /// Unscales the gradients if `unscale_` has not, and steps the optimizer unless one of them is not finite.
  /// @throws Error if this optimizer has already stepped since `update`, or as `unscale_` does.
  void step(optim::Optimizer& optimizer) {
    if (!options_.enabled) return optimizer.step();
    if (find(optimizer) == unscaled_.end() || !find(optimizer)->second.defined()) unscale_(optimizer);
    optimizer.step_unless(std::exchange(find(optimizer)->second, {}));
  }

  /// Ends the iteration: lowers the scale after an overflow, and raises it after `growth_interval` steps without one.
  /// @throws Error if a scaled loss went backward but the gradients were never unscaled.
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

  /// The current scale, or 1 if disabled. Reading it waits for the device.
  [[nodiscard]] double get_scale() const { return options_.enabled ? scale_.item() : 1; }
  /// The `enabled` option.
  [[nodiscard]] bool is_enabled() const { return options_.enabled; }

  /// The scale and the count of steps towards its next growth. The tensors are shared with the scaler.
  [[nodiscard]] StateDict state_dict() const { return {{"scale", scale_}, {"_growth_tracker", clean_steps_}}; }

  /// Restores what `state_dict` returned.
  /// @throws Error if an entry is missing, unexpected or does not fit.
  void load_state_dict(const StateDict& state) {
    detail::StateFaults faults;
    faults.compare(state_dict(), state);
    faults.throw_if_any("GradScaler");
    scale_.copy_(detail::typed<T>(detail::in_type<T>(state.at("scale"), dtype_of<T>)));
    if (*use_ == Use::none) *use_ = Use::eager;  // a checkpoint may bring scaled gradients too
    clean_steps_.copy_(state.get<Count>("_growth_tracker"));
  }

 private:
  /// Whether a scaled loss last went backward eagerly or in a compiled function. Replays do not run the hook that sets
  /// this, so an eager `update` must not reset `compiled`: the caller may be stepping after each replay.
  enum class Use : std::uint8_t { none, eager, compiled };

  auto find(const optim::Optimizer& optimizer) {
    return std::find_if(unscaled_.begin(), unscaled_.end(), [&](const auto& each) { return each.first == &optimizer; });
  }

  GradScalerOptions options_;
  std::shared_ptr<std::atomic<Use>> use_ = std::make_shared<std::atomic<Use>>(Use::none);
  bool was_compiled_ = false;  // if so, a replay may have unscaled without adding to `unscaled_`
  Tensor<T> scale_;
  Tensor<Count> clean_steps_;
  Tensor<Bool> overflowed_;                                              // since the last update
  std::vector<std::pair<const optim::Optimizer*, AnyTensor>> unscaled_;  // each one's overflow flag, until it steps
};

}  // namespace gradwell::amp
