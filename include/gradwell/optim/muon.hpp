// Muon (Jordan and others, 2024): momentum whose update is orthogonalized by a Newton-Schulz iteration.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/optim/composed.hpp"

namespace gradwell {
namespace optim {

/// Options of `Muon`.
struct MuonOptions {
  double lr = 1e-3;           ///< the learning rate
  double weight_decay = 0.1;  ///< each step first multiplies the weight by 1 - lr * weight_decay
  double momentum = 0.95;     ///< the decay rate of the gradient's mean
  bool nesterov = true;       ///< uses Nesterov momentum
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};  ///< of x, x³ and x⁵ in the iteration
  double eps = 1e-7;                                                  ///< the least norm that an update is divided by
  std::int64_t ns_steps = 5;                                          ///< the number of iterations, below 100
  /// How the rate of an [a, b] matrix is scaled: "original" by sqrt(max(1, a / b)), "match_rms_adamw" by
  /// 0.2 sqrt(max(a, b)), and "spectral_unclamped" by sqrt(a / b).
  std::string adjust_lr_fn = "original";
};

/// A parameter group of `Muon`. An option left unset takes the optimizer's default.
struct MuonGroup {
  TensorList params = {};                                     ///< the matrices to update
  std::optional<double> lr = {};                              ///< the learning rate
  std::optional<double> weight_decay = {};                    ///< as in `MuonOptions`
  std::optional<double> momentum = {};                        ///< the decay rate of the gradient's mean
  std::optional<bool> nesterov = {};                          ///< uses Nesterov momentum
  std::optional<std::array<double, 3>> ns_coefficients = {};  ///< of x, x³ and x⁵ in the iteration
  std::optional<double> eps = {};                             ///< the least norm that an update is divided by
  std::optional<std::int64_t> ns_steps = {};                  ///< the number of iterations, below 100
  std::string adjust_lr_fn = {};                              ///< as in `MuonOptions`
};

}  // namespace optim

namespace detail {

struct MuonRule {
  using Options = optim::MuonOptions;
  using Group = optim::MuonGroup;
  static constexpr const char* name = "Muon";
  static constexpr std::array<const char*, 3> state_names{"momentum_buffer"};
  static constexpr std::array<const char*, 3> adjustments{"original", "match_rms_adamw", "spectral_unclamped"};

  static bool state_shape(std::size_t slot, Shape& /*shape*/) { return slot == 0; }

  static void check_group(const TensorList& parameters, std::size_t /*earlier_groups*/) {
    for (const AnyTensor& parameter : parameters) {
      if (parameter.ndim() != 2)
        fail({"Muon: it takes only matrices, but a parameter has shape ", parameter.shape(), ": give that to AdamW"});
    }
  }

  static Options merge(const Group& group, const Options& defaults) {
    return {group.lr.value_or(defaults.lr),
            group.weight_decay.value_or(defaults.weight_decay),
            group.momentum.value_or(defaults.momentum),
            group.nesterov.value_or(defaults.nesterov),
            group.ns_coefficients.value_or(defaults.ns_coefficients),
            group.eps.value_or(defaults.eps),
            group.ns_steps.value_or(defaults.ns_steps),
            group.adjust_lr_fn.empty() ? defaults.adjust_lr_fn : group.adjust_lr_fn};
  }

  static std::size_t adjustment_of(const Options& options) {
    for (std::size_t i = 0; i < adjustments.size(); ++i) {
      if (options.adjust_lr_fn == adjustments[i]) return i;
    }
    fail({"Muon: adjust_lr_fn must be original, match_rms_adamw or spectral_unclamped, but is \"", options.adjust_lr_fn,
          "\""});
  }

  template <class Visit>
  static void each_option(Options& options, const Visit& visit) {
    visit("lr", options.lr);
    visit("weight_decay", options.weight_decay);
    visit("momentum", options.momentum);
    visit("nesterov", options.nesterov);
    visit("ns_coefficients.0", options.ns_coefficients[0]);
    visit("ns_coefficients.1", options.ns_coefficients[1]);
    visit("ns_coefficients.2", options.ns_coefficients[2]);
    visit("eps", options.eps);
    visit("ns_steps", options.ns_steps);
    auto adjustment = static_cast<std::int64_t>(adjustment_of(options));
    visit("adjust_lr_fn", adjustment);
    options.adjust_lr_fn = adjustment >= 0 && adjustment < 3 ? adjustments[adjustment] : join({adjustment});
  }

  static Options options(const UpdatePlan& plan) {
    const UpdateSettings& set = plan.settings;
    const auto [a, b, c, eps, steps, adjustment, nesterov] = plan.constants;
    return {set.lr,
            set.weight_decay,
            set.momentum,
            nesterov != 0,
            {a, b, c},
            eps,
            static_cast<std::int64_t>(steps),
            adjustments[static_cast<std::size_t>(adjustment)]};
  }

  static UpdatePlan plan(const Options& options) {
    check_not_negative(name, "lr", options.lr);
    check_not_negative(name, "weight_decay", options.weight_decay);
    check_not_negative(name, "momentum", options.momentum);
    check_not_negative(name, "eps", options.eps);
    if (options.ns_steps < 0 || options.ns_steps >= 100)
      fail({"Muon: ns_steps must be from 0 to 99, but is ", options.ns_steps});
    const auto [a, b, c] = options.ns_coefficients;
    return {{.lr = options.lr, .weight_decay = options.weight_decay, .momentum = options.momentum},
            {},
            {a, b, c, options.eps, static_cast<double>(options.ns_steps), static_cast<double>(adjustment_of(options)),
             options.nesterov ? 1.0 : 0.0}};
  }

  /// Brings the singular values of `matrix` near 1. Like PyTorch, it works in bfloat16, and rounds at the same points.
  template <class T>
  static Tensor<T> orthogonalized(const Tensor<T>& matrix, const Options& options) {
    using Wide = Lazy<float, T>;
    using Narrow = Lazy<bfloat16, T>;
    static constexpr HalfMath products{half_product<Narrow>, nullptr};
    const Scoped<const HalfMath*> autocast(current_autocast, &products);
    const auto rounded = [](const Tensor<Wide>& x) { return cast<Wide>(cast<Narrow>(x)); };
    const auto [a, b, c] = options.ns_coefficients;
    const bool is_tall = matrix.size(0) > matrix.size(1);  // then the transpose has the smaller Gram matrix

    Tensor<Wide> x = rounded(cast<Wide>(matrix));
    x = rounded(x / rounded(clamp_min(sqrt(sum(square(x))), options.eps)));
    for (std::int64_t i = 0; i < options.ns_steps; ++i) {
      const Tensor<Wide> gram = rounded(is_tall ? matmul(x.t(), x) : matmul(x, x.t()));
      const Tensor<Wide> factor = matmul(gram, gram).mul_(c).add_(b * gram);  // the next product rounds it
      x = rounded((is_tall ? matmul(x, factor) : matmul(factor, x)).add_(a * x));
    }
    return cast<T>(x);
  }

  template <class T>
  static void update(const ComposedStep<T>& step, const Options& options) {
    const auto rows = static_cast<double>(step.parameter.size(0));
    const auto columns = static_cast<double>(step.parameter.size(1));
    const std::array<double, 3> squared_scales{std::max(1.0, rows / columns), 0.04 * std::max(rows, columns),
                                               rows / columns};
    const Tensor<T> decay = cast<T>(step.momentum);
    const Tensor<T> share = step.gradient * cast<T>(1 - step.momentum);
    const Tensor<T> mean = step.states[0].mul_(decay).add_(share);
    const Tensor<T> direction = orthogonalized(options.nesterov ? (mean * decay).add_(share) : mean, options);
    step.parameter.mul_(cast<T>(1 - step.lr * step.weight_decay));
    step.parameter.sub_(direction.mul_(cast<T>(step.lr * std::sqrt(squared_scales[adjustment_of(options)]))));
  }
};

}  // namespace detail

namespace optim {

/// The Muon optimizer, for the weight matrices of hidden layers. It takes only parameters with two dimensions: give
/// the others to `AdamW`. `lr`, `weight_decay`, `momentum` and `eps` must not be negative.
class Muon : public detail::ComposedOptimizer<detail::MuonRule> {
 public:
  using ComposedOptimizer::ComposedOptimizer;
};

}  // namespace optim
}  // namespace gradwell
