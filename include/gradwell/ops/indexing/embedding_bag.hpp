// Sums, means and maxima of embeddings, over bags of indices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/ops/indexing/scatter_forms.hpp"
#include "gradwell/ops/ordering/searching.hpp"

namespace gradwell {

/// Options of `embedding_bag`.
struct EmbeddingBagOptions {
  AnyTensor offsets = {};                        ///< for a 1-d input: where each bag starts
  std::string mode = "mean";                     ///< or "sum" or "max"
  AnyTensor per_sample_weights = {};             ///< in the input's shape; only for "sum"
  bool include_last_offset = false;              ///< the last offset is the end of the last bag
  std::optional<std::int64_t> padding_idx = {};  ///< the row that is left out of every bag
};

namespace detail {

/// The bag of each of `count` indices. Those past the last bag get its number plus 1.
template <class Int>
Tensor<Int> bags_of(const Tensor<Int>& bounds, std::int64_t count) {
  return searchsorted(slice(bounds, 0, 1), arange<Int>(count, bounds.device()), {.right = true});
}

template <class Int>
void check_bounds(const Tensor<Int>& bounds, std::int64_t count) {
  refuse_any(IndexingOp::bad_offsets,
             cat({slice(bounds, 0, 0, 1) != 0, diff(bounds) < 0, slice(bounds, 0, -1) > count}));
}

/// Bag i is `rows[bounds[i]:bounds[i + 1]]`. `scales` may be undefined.
template <class K>
Tensor<K> sum_bags(const Tensor<K>& weight, const Tensor<std::int64_t>& rows, const Tensor<std::int64_t>& bounds,
                   const Tensor<K>& scales) {
  const char* op = "embedding_bag";
  const std::int64_t bags = bounds.numel() - 1;
  if (!view_of(weight).backend().supports(ops::SumRows::def, weight.dtype())) {
    check_bounds(bounds, rows.numel());
    const auto taken = typed<K>(select_slices<Kernels<K>>(weight, 0, rows, rows.shape(), IndexingOp::embedding_bag));
    const Tensor<K> terms = scales.defined() ? taken * unsqueeze(scales, 1) : taken;
    return clone(slice(index_add(weight.new_zeros({bags + 1, weight.size(1)}), 0, bags_of(bounds, rows.numel()), terms),
                       0, 0, bags));
  }
  Tensor<K> result = weight.new_empty({bags, weight.size(1)});
  {
    const NoGrad no_grad;
    launch<ops::SumRows, K>(weight.dtype(), {.output = writes(result),
                                             .weight = reads(packed(weight)),
                                             .rows = reads(packed(rows)),
                                             .offsets = reads(packed(bounds)),
                                             .scales = reads_if_defined(scales.defined() ? packed(scales) : scales)});
  }
  if (!needs_grad(weight, scales)) return result;
  record(op, result, {weight, scales}, {for_gradient_of(scales, weight), scales, rows, bounds}, [](Backward& pass) {
    const auto places = pass.saved<std::int64_t>(2);
    const Tensor<K> factors = pass.saved<K>(1);
    const Tensor<K> spread =
        index_select(pad(pass.grad<K>(), {0, 0, 0, 1}), 0, bags_of(pass.saved<std::int64_t>(3), places.numel()));
    if (pass.needs(0))
      pass.set(0, spread.new_zeros(pass.input_shape(0))
                      .index_add_(0, places, factors.defined() ? spread * unsqueeze(factors, 1) : spread));
    if (pass.needs(1)) pass.set(1, sum(spread * index_select(pass.saved<K>(0), 0, places), 1));
  });
  return result;
}

}  // namespace detail

/// Reduces the rows of `weight` [rows, features] that each bag names. An empty bag gives zeros.
/// @param input  [bags, length], or one list that `offsets` cuts into bags.
/// @return [bags, features]
/// @throws Error if an index is out of range, or if the offsets do not start at 0 and rise.
template <class Index, class T>
Tensor<T> embedding_bag(const Tensor<Index>& input, const Tensor<T>& weight, const EmbeddingBagOptions& options = {}) {
  using namespace detail;
  using Int = Lazy<std::int64_t, T>;
  const char* op = "embedding_bag";
  check_floating(op, weight);
  const auto& [offsets, mode, sample_weights, has_last, padding] = options;
  if (mode != "sum" && mode != "mean" && mode != "max")
    fail({op, ": mode must be sum, mean or max, but is \"", mode, "\""});
  if (weight.ndim() != 2) fail({op, ": the weight must be [rows, features], but has shape ", sizes_of(weight)});
  if (input.ndim() != (offsets.defined() ? 1 : 2) ||
      (offsets.defined() && (offsets.ndim() != 1 || offsets.numel() < (has_last ? 1 : 0))))
    fail({op, ": the input must be [bags, length], or a list with a list of offsets, but has shape ", sizes_of(input)});
  if (sample_weights.defined() && (mode != "sum" || sizes_of(sample_weights) != sizes_of(input)))
    fail({op, ": per_sample_weights needs the mode sum, and the input's shape ", sizes_of(input)});
  check_same_dtype(op, weight, sample_weights);
  check_padding_idx(padding, weight.size(0));

  const Tensor<Int> rows = flatten(as_indices(op, input));
  Tensor<Int> bounds =
      offsets.defined() ? as_indices(op, offsets) : arange<Int>(input.size(0) + 1, input.device()) * input.size(1);
  if (offsets.defined() && !has_last) bounds = cat({bounds, bounds.new_full({1}, rows.numel())});
  const auto table = widened(weight);
  const Tensor<bool> is_padding = padding ? rows == (*padding + weight.size(0)) % weight.size(0) : Tensor<bool>{};
  if (mode == "max") {
    check_bounds(bounds, rows.numel());
    const std::int64_t bags = bounds.numel() - 1;
    const Tensor<Int> owners =
        padding ? where(is_padding, bags, bags_of(bounds, rows.numel())) : bags_of(bounds, rows.numel());
    const auto taken = embedding(rows, table);
    const auto largest =
        scatter_reduce(table.new_zeros({bags + 1, table.size(1)}), 0, expand(unsqueeze(owners, 1), taken.shape()),
                       taken, "amax", {.include_self = false});
    return narrowed(clone(slice(largest, 0, 0, bags)), weight);
  }
  auto scales = sample_weights.defined() ? widened(flatten(typed<T>(sample_weights))) : Tensor<Widened<T>>{};
  if (padding) scales = where(is_padding, 0, scales.defined() ? scales : table.new_ones({}));
  const auto sums = sum_bags(table, rows, bounds, scales);
  if (mode == "sum") return narrowed(AnyTensor(sums), weight);
  const Tensor<Int> counted = padding ? index_select(pad(cumsum(!is_padding, 0), {1, 0}), 0, bounds) : bounds;
  return narrowed(sums / unsqueeze(cast_like(clamp_min(diff(counted), 1), sums), 1), weight);
}

}  // namespace gradwell
