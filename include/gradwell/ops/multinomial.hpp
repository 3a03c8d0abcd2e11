#pragma once

#include <cstdint>

#include "gradwell/ops/ordering.hpp"
#include "gradwell/ops/random.hpp"
#include "gradwell/ops/statistics.hpp"

namespace gradwell {

struct MultinomialOptions {
  bool replacement = false;
};

/// Draws indices from each row of weights, which need not sum to 1. It waits for a GPU, to check them.
template <class T>
Tensor<std::int64_t> multinomial(const Tensor<T>& weights, std::int64_t num_samples,
                                 const MultinomialOptions& options = {}) {
  using namespace detail;
  require_floating<T>();
  using Real = Deferred<double, T>;
  const Shape& sizes = sizes_of(weights);
  if (sizes.empty() || sizes.ndim() > 2 || sizes.back() == 0) {
    fail({"multinomial: the weights must be [classes] or [rows, classes], but have shape ", sizes});
  }
  if (num_samples < 1) fail({"multinomial: num_samples must be 1 or more, but is ", num_samples});
  const NoGrad no_grad;
  const Tensor<Real> rows = reshape(cast<Real>(weights), {sizes.ndim() == 1 ? 1 : sizes[0], sizes.back()});
  const std::int64_t needed = options.replacement ? 1 : num_samples;
  const Tensor<bool> is_valid = all((rows >= 0) & isfinite(rows));
  if (!(is_valid & all(sum(rows > 0, 1) >= needed)).item()) {
    if (!is_valid.item()) fail({"multinomial: the weights must be finite, and 0 or more"});
    fail({"multinomial: a row of shape ", sizes, " has fewer than ", needed, " weights above 0"});
  }
  const Tensor<Real> scaled = rows / amax(rows, 1, true);
  Tensor<std::int64_t> drawn;
  if (options.replacement) {
    // A point above 0 and up to the total never stops at a weight of 0.
    const Tensor<Real> bounds = cumsum(scaled, 1);
    const Tensor<Real> points = (1 - rand<Real>({rows.size(0), num_samples}, rows.device())) * slice(bounds, 1, -1);
    drawn = allocate_beside<std::int64_t>("multinomial", rows, points.shape());
    if (drawn.numel() > 0)
      launch("pick_classes", &cpu::pick_classes_kernel<>,
             {writes(drawn), reads(bounds), reads(detail::packed(points)), reads(detail::packed(rows))});
  } else {
    // Each class waits an exponential time at the rate of its weight, and the first to arrive are drawn.
    const Tensor<Real> waits = -log(1 - rand<Real>(rows.shape(), rows.device()));
    drawn = first_in_order("multinomial",
                           where(rows > 0, waits / where(rows > 0, scaled, 1), std::numeric_limits<Real>::quiet_NaN()),
                           1, num_samples, false);
  }
  return sizes.ndim() == 1 ? typed<std::int64_t>(as_new_tensor(squeeze(drawn, 0))) : drawn;
}

}  // namespace gradwell
