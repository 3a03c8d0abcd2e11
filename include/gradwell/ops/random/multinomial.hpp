// Draws classes by their weights.
#pragma once

#include <cstdint>
#include <limits>

#include "gradwell/ops/ordering/ordering.hpp"
#include "gradwell/ops/random/random.hpp"
#include "gradwell/ops/reduction/statistics.hpp"

namespace gradwell {

/// Options of `multinomial`.
struct MultinomialOptions {
  bool replacement = false;  ///< lets a class be drawn again
};

namespace detail {

/// Each class waits an exponential time at the rate of its weight, and the first to arrive are drawn. The weights
/// [rows, classes] are not checked.
GRADWELL_LAZY Tensor<std::int64_t> draw_without_replacement(const Tensor<double>& rows, std::int64_t count) {
  const Tensor<double> scaled = rows / amax(rows, 1, true);
  const Tensor<double> waits = -log(1 - rand<double>(rows.shape(), rows.device()));
  return first_in_order<Kernels<double>>(
      "multinomial", where(rows > 0, waits / where(rows > 0, scaled, 1), std::numeric_limits<double>::quiet_NaN()), 1,
      count, false);
}

GRADWELL_LAZY Tensor<std::int64_t> multinomial_impl(const Tensor<double>& weights, std::int64_t num_samples,
                                                    bool replacement) {
  const Shape& sizes = sizes_of(weights);
  if (sizes.empty() || sizes.ndim() > 2 || sizes.back() == 0) {
    fail({"multinomial: the weights must be [classes] or [rows, classes], but have shape ", sizes});
  }
  if (num_samples < 1) fail({"multinomial: num_samples must be 1 or more, but is ", num_samples});
  const Tensor<double> rows = reshape(weights, {sizes.ndim() == 1 ? 1 : sizes[0], sizes.back()});
  const std::int64_t needed = replacement ? 1 : num_samples;
  const Tensor<bool> is_valid = all((rows >= 0) & isfinite(rows));
  if (!(is_valid & all(sum(rows > 0, 1) >= needed)).item()) {
    if (!is_valid.item()) fail({"multinomial: the weights must be finite, and 0 or more"});
    fail({"multinomial: a row of shape ", sizes, " has fewer than ", needed, " weights above 0"});
  }
  Tensor<std::int64_t> drawn;
  if (replacement) {
    // A point above 0 and up to the total never stops at a weight of 0.
    const Tensor<double> bounds = cumsum(rows / amax(rows, 1, true), 1);
    const Tensor<double> points = (1 - rand<double>({rows.size(0), num_samples}, rows.device())) * slice(bounds, 1, -1);
    drawn = allocate_beside<std::int64_t>("multinomial", rows, points.shape());
    if (drawn.numel() > 0)
      launch<ops::PickClasses, double>(DType::float64, {.classes = writes(drawn),
                                                        .running_sums = reads(bounds),
                                                        .points = reads(packed(points)),
                                                        .weights = reads(packed(rows))});
  } else {
    drawn = draw_without_replacement(rows, num_samples);
  }
  return sizes.ndim() == 1 ? typed<std::int64_t>(as_new_tensor(squeeze(drawn, 0))) : drawn;
}
GRADWELL_COMPILE_ONCE(multinomial_impl<>);

}  // namespace detail

/// Draws indices of classes. It waits for a GPU, to check the weights.
/// @param weights  Floating, [classes] or [rows, classes]. They need not sum to 1.
/// @return [num_samples] or [rows, num_samples].
/// @throws Error if a weight is negative or not finite, or if a row has too few that are above 0.
template <class T>
Tensor<std::int64_t> multinomial(const Tensor<T>& weights, std::int64_t num_samples,
                                 const MultinomialOptions& options = {}) {
  detail::check_floating("multinomial", weights);
  const NoGrad no_grad;
  return detail::multinomial_impl(cast<double>(weights), num_samples, options.replacement);
}

}  // namespace gradwell
