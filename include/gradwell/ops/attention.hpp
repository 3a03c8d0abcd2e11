// Scaled dot-product attention. Its kernels never hold all the scores. The plain form does, and serves where the
// weights themselves, the mask's gradient or a second derivative are wanted.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>

#include "gradwell/ops/dropout.hpp"
#include "gradwell/ops/matmul.hpp"
#include "gradwell/ops/random.hpp"
#include "gradwell/ops/rearranging.hpp"
#include "gradwell/ops/softmax.hpp"

namespace gradwell {

struct AttentionOptions {
  /// Broadcast to [..., queries, keys]. Either bool, and true where a query may look, or added to the scores.
  AnyTensor attn_mask = {};
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale = {};  ///< by default 1 / sqrt(the query's last size)
  bool enable_gqa = false;           ///< each head of the key and the value serves several of the query's
  std::int64_t past_length = 0;      ///< for `is_causal`: how many keys come before the first query
};

namespace detail {

/// The mask as numbers to add. In a bool one, `hiding` marks what a query must not see.
template <class T>
Tensor<T> additive_mask(const char* op, const AnyTensor& mask, bool hiding) {
  if (!mask.defined()) return {};
  if (mask.dtype() == dtype_of<T>) return typed<T>(mask);
  if (std::same_as<T, float> && is_half(mask.dtype()) && mask.requires_grad())
    return typed<T>(view_of(mask).type().convert(mask));
  // What an expanded mask repeats is converted once.
  for (std::int64_t dim = 0; dim < mask.ndim(); ++dim) {
    if (mask.size(dim) < 2 || mask.stride(dim) != 0) continue;
    Layout layout = view_of(mask);
    layout.sizes[dim] = 1;
    return expand(additive_mask<T>(op, alias(make_view(op, view_of(mask).storage, layout)), hiding), sizes_of(mask));
  }
  if (std::same_as<T, float> && is_half(mask.dtype())) return typed<T>(view_of(mask).type().convert(mask));
  if (mask.dtype() != DType::boolean) fail({op, ": a mask must hold bool or ", dtype_of<T>, ", not ", mask.dtype()});
  constexpr T hidden = -std::numeric_limits<T>::infinity();
  return choose<T>(typed<Deferred<bool, T>>(mask), hiding ? hidden : 0, hiding ? 0 : hidden);
}

/// Operands that share their leading sizes. `generator` is where the dropout mask starts.
template <class T>
struct Attention {
  Tensor<T> query, key, value, mask;
  AnyTensor generator;
  AttentionParameters how;

  /// Before dropout. A row that sees no key has zeros.
  [[nodiscard]] Tensor<T> weights() const {
    constexpr T hidden = -std::numeric_limits<T>::infinity();
    Tensor<T> scores = product<T>(query, key, {.transpose_right = true}, {}, {}) * how.scale;
    if (mask.defined()) scores = scores + mask;
    if (scores.numel() == 0) return scores;
    if (how.reach < key.size(-2)) {
      const auto seen = ones<Deferred<bool, T>>({query.size(-2), key.size(-2)}, query.device());
      scores = where(tril(seen, how.reach), scores, hidden);
    }
    if (!mask.defined()) return softmax(scores, -1);
    const auto is_blind = amax(detach(scores), -1, true) == hidden;
    return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
  }

  /// The same mask at each call.
  [[nodiscard]] Tensor<T> dropped(const Tensor<T>& values) const {
    if (!generator.defined()) return values;
    Shape padded = values.shape();
    padded[-1] = round_up(padded[-1], 4);
    const auto factors = allocate_beside<T>("attention", values, padded);
    launch(op_of(Distribution::bernoulli), &cpu::random_kernel<Distribution::bernoulli, T>,
           {writes(factors), updates(clone_of(generator))}, kept_by_dropout(how.dropout));
    return values * slice(factors, -1, 0, values.size(-1));
  }

  [[nodiscard]] Tensor<T> mixed(const Tensor<T>& shares) const { return product<T>(shares, value, {}, {}, {}); }

  [[nodiscard]] Tensor<T> output() const {
    if (is_recording(mask) || query.numel() == 0 || key.numel() == 0 || value.numel() == 0)
      return mixed(dropped(weights()));
    Tensor<T> result = laid_out_as(query, value.size(-1));
    // Only PyTorch's fused kernel, for four dimensions, follows the query's order.
    if (query.ndim() != 4 || is_reordered(view_of(query))) set_nominal_row_major(view_of(result));
    Shape sizes = query.shape();
    sizes[-1] = 2;
    const auto rows = allocate_beside<T>("attention", query, sizes);
    launch("attention", &cpu::attention_kernel<T, false>,
           {writes(result), writes(rows), reads(query), reads(key), reads(value), reads_if_defined(mask),
            reads_if_defined(generator)},
           how);
    if (!is_recording(query, key, value)) return result;
    record("attention", result, {query, key, value}, {query, key, value, mask, generator, rows, result},
           [how = how](Backward& pass) {
             const Attention saved{pass.saved<T>(0), pass.saved<T>(1), pass.saved<T>(2),
                                   pass.saved<T>(3), pass.saved(4),    how};
             is_grad_enabled() ? saved.differentiate_in_ops(pass) : saved.differentiate(pass);
           });
    return result;
  }

 private:
  /// Heads that were split from the features can then be joined again with no copy.
  static Tensor<T> laid_out_as(const AnyTensor& model, std::int64_t features) {
    Layout layout = view_of(model);
    layout.sizes[-1] = 1;
    layout = packed_like(layout);
    for (std::int64_t& stride : layout.strides) stride *= features;
    layout.sizes[-1] = features;
    layout.strides[-1] = 1;
    (void)count_elements("attention", layout.sizes);
    return typed<T>(allocate_strided("attention", element_type<T>(), layout, view_of(model).backend()));
  }

  void differentiate(Backward& pass) const {
    const Tensor<T> of_query = laid_out_as(query, query.size(-1));
    const Tensor<T> of_key = laid_out_as(key, key.size(-1));
    const Tensor<T> of_value = laid_out_as(value, value.size(-1));
    launch("attention_backward", &cpu::attention_kernel<T, true>,
           {writes(of_query), reads(pass.saved(5)), reads(query), reads(key), reads(value), reads_if_defined(mask),
            reads_if_defined(generator), reads(pass.saved(6)), reads(pass.grad()), writes(of_key), writes(of_value)},
           how);
    pass.set(0, of_query);
    pass.set(1, of_key);
    pass.set(2, of_value);
  }

  void differentiate_in_ops(Backward& pass) const {
    const auto multiply = [](const AnyTensor& a, const AnyTensor& b, MatmulParameters flags) {
      return product<T>(a, b, flags, {}, {});
    };
    const Tensor<T> shares = weights();
    const Tensor<T> of_shares = dropped(multiply(pass.grad(), value, {.transpose_right = true}));
    const Tensor<T> of_scores = shares * (of_shares - sum(of_shares * shares, -1, true)) * how.scale;
    pass.set(0, multiply(of_scores, key, {}));
    pass.set(1, multiply(of_scores, query, {.transpose_left = true}));
    pass.set(2, multiply(dropped(shares), pass.grad(), {.transpose_left = true}));
  }
};

/// Checks the operands, broadcasts them, and draws the start of the dropout mask.
template <class T>
Attention<T> make_attention(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                            const AttentionOptions& options) {
  const char* op = "scaled_dot_product_attention";
  const Shape& q = sizes_of(query);
  const Shape& k = sizes_of(key);
  const Shape& v = sizes_of(value);
  if (q.ndim() < 2 || k.ndim() < 2 || v.ndim() < 2 || q[-1] != k[-1] || k[-2] != v[-2]) {
    fail({op, ": the query ", q, ", key ", k, " and value ", v,
          " do not fit: expected [..., L, E], [..., S, E] and [..., S, V]"});
  }
  check_dropout_probability(options.dropout_p);
  if (options.past_length < 0) fail({op, ": past_length must be 0 or more, but is ", options.past_length});
  const Tensor<T> mask = additive_mask<T>(op, options.attn_mask, false);
  check_same_device(op, view_of(query), view_of(key));
  check_same_device(op, view_of(query), view_of(value));
  if (mask.defined()) check_same_device(op, view_of(query), view_of(mask));

  const auto leading = [](const Shape& sizes) { return Shape(sizes.begin(), sizes.end() - 2); };
  const Shape batch = broadcast_shapes(op, broadcast_shapes(op, leading(q), leading(k)), leading(v));
  const auto whole = [&](const Tensor<T>& operand, std::int64_t rows, std::int64_t columns) {
    Shape sizes = batch;
    sizes.push_back(rows);
    sizes.push_back(columns);
    if (!broadcasts_to(sizes_of(operand), sizes))
      fail({op, ": the mask ", sizes_of(operand), " does not broadcast to the scores ", sizes});
    return sizes == sizes_of(operand) ? operand : expand(operand, sizes);
  };
  Attention<T> attention{whole(query, q[-2], q[-1]),
                         whole(key, k[-2], k[-1]),
                         whole(value, v[-2], v[-1]),
                         mask.defined() ? whole(mask, q[-2], k[-2]) : mask,
                         {},
                         {options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(q[-1]), 1.0))),
                          options.dropout_p, options.is_causal ? std::min(options.past_length, k[-2]) : k[-2]}};
  if (options.dropout_p > 0)
    attention.generator = randint<Deferred<std::int64_t, T>>(std::int64_t{1} << 62, {2}, query.device());
  return attention;
}

/// The query's heads become [key heads, group], over which the key and the value broadcast.
template <class T>
Tensor<T> grouped_attention(const Tensor<T>& query, Tensor<T> key, Tensor<T> value, AttentionOptions options) {
  const char* op = "scaled_dot_product_attention";
  const auto divides = [&](const AnyTensor& operand) {
    return operand.ndim() >= 3 && operand.size(-3) > 0 && query.size(-3) % operand.size(-3) == 0;
  };
  if (query.ndim() < 3 || !divides(key) || !divides(value)) {
    fail({op, ": with enable_gqa, the heads of the key ", sizes_of(key), " and the value ", sizes_of(value),
          " must each divide those of the query ", sizes_of(query)});
  }
  // Where the two differ, each repeats its heads until they are as many.
  for (const std::int64_t heads = std::lcm(key.size(-3), value.size(-3)); Tensor<T> * operand : {&key, &value}) {
    if (operand->size(-3) == heads) continue;
    Shape repeated = operand->shape();
    repeated.insert(repeated.ndim() - 2, heads / operand->size(-3));
    *operand = flatten(expand(unsqueeze(*operand, -3), repeated), -4, -3);
  }
  const auto grouped = [&](const AnyTensor& operand) {
    Shape sizes = sizes_of(operand);
    if (sizes.ndim() < 3) return operand;
    if (sizes[-3] != 1 && sizes[-3] != query.size(-3))
      fail({op, ": the mask ", sizes, " does not fit the heads of the query ", sizes_of(query)});
    const std::int64_t outer = sizes[-3] == 1 ? 1 : key.size(-3);
    sizes[-3] /= outer;
    sizes.insert(sizes.ndim() - 3, outer);
    return reshaped(op, operand, sizes);
  };
  if (options.attn_mask.defined()) options.attn_mask = grouped(options.attn_mask);
  const Tensor<T> result =
      make_attention(typed<T>(grouped(query)), unsqueeze(key, -3), unsqueeze(value, -3), options).output();
  return typed<T>(as_new_tensor(flatten(result, -4, -3)));
}

}  // namespace detail

/// softmax(query · keyᵀ * scale + mask) · value, in memory that grows with the lengths and not with their product.
template <class T, class K, class V>
Tensor<T> scaled_dot_product_attention(const Tensor<T>& query, const Tensor<K>& key, const Tensor<V>& value,
                                       const AttentionOptions& options = {}) {
  using namespace detail;
  (require_same_type<T, K>(), require_same_type<T, V>(), require_floating<T>());
  if (options.enable_gqa) return cast<T>(grouped_attention(widened(query), widened(key), widened(value), options));
  return cast<T>(make_attention(widened(query), widened(key), widened(value), options).output());
}

}  // namespace gradwell
