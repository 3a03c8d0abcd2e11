// Lengths, distances and angles of vectors, for floating tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "gradwell/ops/matmul/products.hpp"
#include "gradwell/ops/reduction/statistics.hpp"

namespace gradwell {

/// Options of `normalize`.
struct NormalizeOptions {
  double p = 2;        ///< the order of the norm
  Dims dim = 1;        ///< holds each vector
  double eps = 1e-12;  ///< the least divisor
};

/// Options of `cosine_similarity`.
struct CosineSimilarityOptions {
  double eps = 1e-8;  ///< the least length of a vector
};

/// Options of `cdist`.
struct CdistOptions {
  double p = 2;  ///< the order of the norm, from 0 to infinity
  /// For p = 2, whether to use a matrix product, which is faster but loses digits of short distances. By default it
  /// does past 25 rows. The others are "use_mm_for_euclid_dist" and "donot_use_mm_for_euclid_dist".
  std::string_view compute_mode = "use_mm_for_euclid_dist_if_necessary";
};

/// Divides each vector by its norm. PyTorch's `normalize(x, 2, -1)` is `normalize(x, {.dim = -1})`.
template <class T>
Tensor<T> normalize(const Tensor<T>& input, const NormalizeOptions& options = {}) {
  using namespace detail;
  check_floating("normalize", input);
  (void)dim_set("normalize", options.dim, sizes_of(input));
  const auto x = widened(input);
  return narrowed(x / clamp_min(norm(x, options.dim, NormOptions{options.p, true}), options.eps), input);
}

/// The cosine of the angle between the vectors along `dim`. The tensors broadcast.
template <class T, class U>
Tensor<T> cosine_similarity(const Tensor<T>& left, const Tensor<U>& right, std::int64_t dim = 1,
                            const CosineSimilarityOptions& options = {}) {
  using namespace detail;
  check_floating("cosine_similarity", left);
  check_same_type("cosine_similarity", left, right);
  const Shape shape = broadcast_shapes("cosine_similarity", left.shape(), right.shape());
  const int axis = wrap_dim("cosine_similarity", dim, shape);
  const auto unit = [&](const Tensor<T>& x) {
    Shape own = x.shape();
    while (own.ndim() < shape.ndim()) own.insert(0, 1);
    if (!own.empty()) own[axis] = shape[axis];
    return normalize(expand(widened(x), own), {2, axis, options.eps});
  };
  return narrowed(sum(unit(left) * unit(typed<T>(right)), axis), left);
}

/// The distance from each row of `left` [..., m, features] to each row of `right` [..., n, features].
/// @return [..., m, n]. Where a distance is 0, so is its gradient.
/// @throws Error if the shapes do not fit, or if `p` is negative.
template <class T, class U>
Tensor<T> cdist(const Tensor<T>& left, const Tensor<U>& right, const CdistOptions& options = {}) {
  using namespace detail;
  check_floating("cdist", left);
  check_same_type("cdist", left, right);
  const auto [p, mode] = options;
  if (left.ndim() < 2 || right.ndim() < 2 || left.size(-1) != right.size(-1))
    fail({"cdist: ", sizes_of(left), " and ", sizes_of(right), " must be matrices with as many columns"});
  if (!(p >= 0)) fail({"cdist: p must be 0 or more, but is ", p});
  const bool by_size = mode == CdistOptions{}.compute_mode;
  if (!by_size && mode != "use_mm_for_euclid_dist" && mode != "donot_use_mm_for_euclid_dist")
    fail({"cdist: there is no compute_mode \"", mode, "\""});
  const auto a = widened(left);
  const auto b = widened(typed<T>(right));
  if (p == 2 && (by_size ? std::max(a.size(-2), b.size(-2)) > 25 : mode.starts_with("use"))) {
    // |a|² + |b|² - 2 a·b as one product, which an Autocast must not round.
    const Scoped<const HalfMath*> exact(current_autocast, nullptr);
    const auto of_a = sum(a * a, -1, true);
    const auto of_b = sum(b * b, -1, true);
    const auto squares = matmul(cat({a * -2, of_a, ones_like(of_a)}, -1), cat({b, ones_like(of_b), of_b}, -1).mT());
    if (!needs_grad(squares)) return narrowed(squares.relu_().sqrt_(), left);
    return narrowed(root_flat_at_zero(relu(squares), [](const auto& x) { return sqrt(x); }), left);
  }
  // A few rows at a time, so that their differences stay in the cache.
  const auto columns = unsqueeze(packed(b.mT()), -3);
  const std::int64_t each = std::max(b.numel(), b.size(-2) * a.numel() / std::max<std::int64_t>(a.size(-2), 1));
  const std::int64_t room = a.device().is_cpu() ? 1 << 18 : 1 << 25;
  std::vector<Tensor<Widened<T>>> parts =
      split(a, std::max<std::int64_t>(room / std::max<std::int64_t>(each, 1), 1), -2);
  for (auto& rows : parts) {
    const auto gaps = unsqueeze(rows, -1) - columns;
    rows = p == 1 && !needs_grad(gaps) ? sum(gaps.abs_(), -2) : norm(gaps, Dims{-2}, NormOptions{p});
  }
  return narrowed(cat(parts, -2), left);
}

}  // namespace gradwell
