// Scaled dot-product attention. The fused kernels never store the whole score matrix. The form written in ordinary ops
// does, and is used when the attention weights, the mask's gradient or a second derivative are needed.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>

#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/random/dropout.hpp"
#include "gradwell/ops/random/random.hpp"
#include "gradwell/ops/reduction/softmax.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell {

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Broadcast to [..., queries, keys]. A bool mask is true where a query may attend. A floating one is added to the
  /// scores.
  AnyTensor attn_mask = {};
  double dropout_p = 0;              ///< the chance that a weight is dropped
  bool is_causal = false;            ///< each query sees only the keys up to its own position
  std::optional<double> scale = {};  ///< by default 1 / sqrt(the query's last size)
  bool enable_gqa = false;           ///< grouped-query attention: several query heads share a key and value head
  std::int64_t past_length = 0;      ///< for `is_causal`: how many keys come before the first query
};

namespace detail {

/// The mask as numbers of `type` to add to the scores. In a bool mask, entries equal to `hiding` are masked out.
template <class K>
AnyTensor additive_mask(const char* op, const AnyTensor& mask, const ElementType& type, bool hiding) {
  if (!mask.defined() || mask.dtype() == type.dtype) return mask;
  const bool widens = type.dtype == DType::float32 && is_half(mask.dtype());
  if (widens && mask.requires_grad()) return widened(mask);
  // Convert an expanded mask before expanding it, so that repeated entries are converted only once.
  for (std::int64_t dim = 0; dim < mask.ndim(); ++dim) {
    if (mask.size(dim) < 2 || mask.stride(dim) != 0) continue;
    Layout layout = view_of(mask);
    layout.sizes[dim] = 1;
    return expand(additive_mask<K>(op, alias(make_view(op, view_of(mask).storage, layout)), type, hiding),
                  sizes_of(mask));
  }
  if (widens) return widened(mask);
  if (mask.dtype() != DType::boolean) fail({op, ": a mask must hold bool or ", type.dtype, ", not ", mask.dtype()});
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  return where_impl<K>(mask, type, hiding ? hidden : 0, hiding ? 0 : hidden);
}
GRADWELL_COMPILE_ONCE(additive_mask<AnyType>);

/// Allocates in the memory order of `model`, so that heads that were split from one feature dimension can be merged
/// again without a copy.
template <class K>
Tensor<K> laid_out_as(const AnyTensor& model, std::int64_t features) {
  Layout layout = view_of(model);
  layout.sizes[-1] = 1;
  layout = packed_like(layout);
  for (std::int64_t& stride : layout.strides) stride *= features;
  layout.sizes[-1] = features;
  layout.strides[-1] = 1;
  (void)count_elements("attention", layout.sizes);
  return typed<K>(allocate_strided("attention", ops_of(model), layout, view_of(model).backend()));
}

inline double attention_scale(const AttentionOptions& options, const AnyTensor& query) {
  return options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(query.size(-1)), 1.0)));
}

/// Attention's operands, with equal leading sizes. `generator` is the random state that the dropout mask is drawn from.
template <class K>
struct AttentionInputs {
  Tensor<K> query, key, value, mask;
  AnyTensor generator;
  AttentionParameters how;

  /// The attention weights before dropout. A query whose keys are all masked gets zeros.
  [[nodiscard]] Tensor<K> weights() const {
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    Tensor<K> scores = multiply(query, key, {.transpose_right = true}) * how.scale;
    if (mask.defined()) scores = scores + mask;
    if (scores.numel() == 0) return scores;
    if (how.causal_offset < key.size(-2)) {
      const auto seen = ones<bool>({query.size(-2), key.size(-2)}, query.device());
      scores = where(tril(seen, how.causal_offset), scores, hidden);
    }
    if (!mask.defined()) return softmax(scores, -1);
    const auto is_blind = amax(detach(scores), -1, true) == hidden;
    return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
  }

  /// Applies dropout, with the same mask at every call.
  [[nodiscard]] Tensor<K> dropped(const Tensor<K>& values) const {
    if (!generator.defined()) return values;
    Shape padded = values.shape();
    padded[-1] = round_up(padded[-1], 4);
    const auto factors = allocate_beside<K>("attention", values, padded);
    launch<ops::Bernoulli, K>(values.dtype(), {.output = writes(factors), .generator = updates(clone_of(generator))},
                              kept_by_dropout(how.dropout));
    return values * slice(factors, -1, 0, values.size(-1));
  }

  [[nodiscard]] Tensor<K> mixed(const Tensor<K>& shares) const { return multiply(shares, value, {}); }

  [[nodiscard]] Tensor<K> output() const {
    if (needs_grad(mask) || query.numel() == 0 || key.numel() == 0 || value.numel() == 0)
      return mixed(dropped(weights()));
    Tensor<K> result = laid_out_as<K>(query, value.size(-1));
    // Only PyTorch's fused kernel, for four dimensions, follows the query's order.
    if (query.ndim() != 4 || is_reordered(view_of(query))) set_nominal_row_major(view_of(result));
    Shape sizes = query.shape();
    sizes[-1] = 2;
    const auto rows = allocate_beside<K>("attention", query, sizes);
    launch<ops::Attention, K>(query.dtype(),
                              {.result = writes(result),
                               .rows = writes(rows),
                               .query = reads(query),
                               .key = reads(key),
                               .value = reads(value),
                               .mask = reads_if_defined(mask),
                               .generator = reads_if_defined(generator)},
                              how);
    if (!needs_grad(query, key, value)) return result;
    record("attention", result, {query, key, value}, {query, key, value, mask, generator, rows, result},
           [how = how](Backward& pass) {
             const AttentionInputs saved{pass.saved<K>(0), pass.saved<K>(1), pass.saved<K>(2),
                                         pass.saved<K>(3), pass.saved(4),    how};
             if (!is_grad_enabled()) return saved.differentiate(pass);
             for (std::size_t i = 0; const Tensor<K>& gradient : saved.gradients_in_ops(pass.grad()))
               pass.set(i++, gradient);
           });
    return result;
  }

  /// Those of the query, the key and the value, which can be differentiated again.
  [[nodiscard]] std::array<Tensor<K>, 3> gradients_in_ops(const AnyTensor& arrived) const {
    const Tensor<K> shares = weights();
    const Tensor<K> grad_shares = dropped(multiply(arrived, value, {.transpose_right = true}));
    const Tensor<K> grad_scores = shares * (grad_shares - sum(grad_shares * shares, -1, true)) * how.scale;
    return {multiply(grad_scores, key, {}), multiply(grad_scores, query, {.transpose_left = true}),
            multiply(dropped(shares), arrived, {.transpose_left = true})};
  }

 private:
  /// Multiplies in the operands' own type and ignores Autocast, as the fused kernels do.
  static Tensor<K> multiply(const AnyTensor& left, const AnyTensor& right, MatmulParameters flags) {
    return typed<K>(product<K>(left, right, flags, {}, {}));
  }

  void differentiate(Backward& pass) const {
    const Tensor<K> grad_query = laid_out_as<K>(query, query.size(-1));
    const Tensor<K> grad_key = laid_out_as<K>(key, key.size(-1));
    const Tensor<K> grad_value = laid_out_as<K>(value, value.size(-1));
    launch<ops::AttentionBackward, K>(query.dtype(),
                                      {.result = writes(grad_query),
                                       .rows = reads(pass.saved(5)),
                                       .query = reads(query),
                                       .key = reads(key),
                                       .value = reads(value),
                                       .mask = reads_if_defined(mask),
                                       .generator = reads_if_defined(generator),
                                       .output = reads(pass.saved(6)),
                                       .grad_output = reads(pass.grad()),
                                       .grad_key = writes(grad_key),
                                       .grad_value = writes(grad_value)},
                                      how);
    pass.set(0, grad_query);
    pass.set(1, grad_key);
    pass.set(2, grad_value);
  }
};

/// Checks and broadcasts the operands, and draws the random state for dropout.
template <class K>
AttentionInputs<K> make_attention(const Tensor<K>& query, const Tensor<K>& key, const Tensor<K>& value,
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
  const Tensor<K> mask = typed<K>(additive_mask<K>(op, options.attn_mask, ops_of(query), false));
  check_same_device(op, view_of(query), view_of(key));
  check_same_device(op, view_of(query), view_of(value));
  if (mask.defined()) check_same_device(op, view_of(query), view_of(mask));

  const auto leading = [](const Shape& sizes) { return Shape(sizes.begin(), sizes.end() - 2); };
  const Shape batch = broadcast_shapes(op, broadcast_shapes(op, leading(q), leading(k)), leading(v));
  const auto whole = [&](const Tensor<K>& operand, std::int64_t rows, std::int64_t columns) {
    Shape sizes = batch;
    sizes.push_back(rows);
    sizes.push_back(columns);
    if (!broadcasts_to(sizes_of(operand), sizes))
      fail({op, ": the mask ", sizes_of(operand), " does not broadcast to the scores ", sizes});
    return sizes == sizes_of(operand) ? operand : expand(operand, sizes);
  };
  AttentionInputs<K> attention{whole(query, q[-2], q[-1]),
                               whole(key, k[-2], k[-1]),
                               whole(value, v[-2], v[-1]),
                               mask.defined() ? whole(mask, q[-2], k[-2]) : mask,
                               {},
                               {attention_scale(options, query), options.dropout_p,
                                options.is_causal ? std::min(options.past_length, k[-2]) : k[-2]}};
  if (options.dropout_p > 0) attention.generator = randint<std::int64_t>(std::int64_t{1} << 62, {2}, query.device());
  return attention;
}

/// The query's heads become [key heads, group], over which the key and the value broadcast.
template <class K>
Tensor<K> grouped_attention(const Tensor<K>& query, Tensor<K> key, Tensor<K> value, AttentionOptions options) {
  const char* op = "scaled_dot_product_attention";
  const auto divides = [&](const AnyTensor& operand) {
    return operand.ndim() >= 3 && operand.size(-3) > 0 && query.size(-3) % operand.size(-3) == 0;
  };
  if (query.ndim() < 3 || !divides(key) || !divides(value)) {
    fail({op, ": with enable_gqa, the heads of the key ", sizes_of(key), " and the value ", sizes_of(value),
          " must each divide those of the query ", sizes_of(query)});
  }
  // If the key and the value have different numbers of heads, repeat each up to the least common multiple.
  for (const std::int64_t heads = std::lcm(key.size(-3), value.size(-3)); Tensor<K> * operand : {&key, &value}) {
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
  const Tensor<K> result =
      make_attention(typed<K>(grouped(query)), unsqueeze(key, -3), unsqueeze(value, -3), options).output();
  return typed<K>(as_new_tensor(flatten(result, -4, -3)));
}

/// See ops::CachedAttention. The operands fit each other.
template <class K, class T>
Tensor<T> cached_attention(const Tensor<T>& query, const AnyTensor& key, const AnyTensor& value, const AnyTensor& keys,
                           const AnyTensor& values, const AnyTensor& length, const AttentionOptions& options) {
  if (query.ndim() > 2 && query.size(-3) != key.size(-3)) {
    // Each head of a group appends the same elements to the same place.
    const Shape groups{key.size(-3), query.size(-3) / key.size(-3)};
    const auto shared = [&](const AnyTensor& operand) {
      const AnyTensor single = unsqueeze(operand, -3);
      Shape sizes = single.shape();
      sizes[-3] = groups[1];
      return expand(single, sizes);
    };
    return typed<T>(
        as_new_tensor(flatten(cached_attention<K, T>(unflatten(query, -3, groups), shared(key), shared(value),
                                                     shared(keys), shared(values), length, options),
                              -4, -3)));
  }
  Tensor<T> result = laid_out_as<T>(query, value.size(-1));
  if (query.ndim() != 4 || is_reordered(view_of(query))) set_nominal_row_major(view_of(result));
  Shape sizes = query.shape();
  sizes[-1] = 2;
  launch<ops::CachedAttention, K>(query.dtype(),
                                  {.result = writes(result),
                                   .rows = writes(allocate_beside<K>("attention", query, sizes)),
                                   .query = reads(query),
                                   .key = updates(keys),
                                   .value = updates(values),
                                   .mask = {},
                                   .generator = {},
                                   .new_key = reads(key),
                                   .new_value = reads(value),
                                   .length = updates(length)},
                                  {attention_scale(options, query), 0, options.is_causal ? 0 : query.size(-2)});
  return result;
}

/// Whether ops::FusedAttention takes these operands, in the half type `dtype`. Faults are left to the usual path.
GRADWELL_LAZY bool can_fuse_attention(DType dtype, const AnyTensor& query, const AnyTensor& key, const AnyTensor& value,
                                      const AttentionOptions& options) {
  const Backend& backend = view_of(query).backend();
  if (!is_half(dtype) || !backend.has_tensor_cores_for(dtype) || !backend.fuses_attention()) return false;
  const Shape& q = sizes_of(query);
  const Shape& k = sizes_of(key);
  const Shape& v = sizes_of(value);
  if (q.ndim() < 3 || q.ndim() > 4 || k.ndim() != q.ndim() || v.ndim() != q.ndim() || query.numel() == 0 ||
      key.numel() == 0 || value.numel() == 0 || options.dropout_p != 0 || options.past_length < 0)
    return false;
  const auto suits = [](std::int64_t features) { return features % 8 == 0 && features <= 128; };
  const bool heads_fit = k[-3] == v[-3] && (k[-3] == q[-3] || k[-3] == 1 || (options.enable_gqa && q[-3] % k[-3] == 0));
  if (!heads_fit || (q.ndim() == 4 && (k[0] != q[0] || v[0] != q[0])) || q[-1] != k[-1] || k[-2] != v[-2] ||
      !suits(q[-1]) || !suits(v[-1]) || q[-2] <= few_queries || k[-2] == 1)
    return false;
  const AnyTensor& mask = options.attn_mask;
  if (!mask.defined()) return true;
  Shape scores = q;
  scores[-1] = k[-2];
  if (needs_grad(mask) || !broadcasts_to(sizes_of(mask), scores)) return false;
  // cuDNN needs the mask written out for each query.
  const std::int64_t planes = mask.ndim() < 3 ? 1 : mask.numel() / (mask.size(-1) * mask.size(-2));
  return static_cast<double>(planes) * static_cast<double>(q[-2]) * static_cast<double>(k[-2]) <= 0x1p30;
}

/// The derivative of `fused_attention` in float ops, so that it can be differentiated again.
template <class K>
void fused_attention_backward_in_ops(Backward& pass, const AttentionParameters& how) {
  using Wide = Widened<K>;
  const std::int64_t key_heads = pass.saved(1).size(1);
  const std::int64_t group = pass.saved(0).size(1) / key_heads;
  const auto grouped = [&](const AnyTensor& operand) {
    if (!operand.defined()) return Tensor<Wide>{};
    const Shape& n = sizes_of(operand);
    return expand(reshape(typed<Wide>(widened(operand)), {n[0], key_heads, n[1] / key_heads, n[2], n[3]}),
                  {n[0], key_heads, group, n[2], n[3]});
  };
  const AttentionInputs<Wide> saved{
      grouped(pass.saved(0)), grouped(pass.saved(1)), grouped(pass.saved(2)), grouped(pass.saved(3)), {}, how};
  for (std::size_t i = 0; const Tensor<Wide>& gradient : saved.gradients_in_ops(grouped(pass.grad()))) {
    pass.set(i, narrowed(i == 0 ? flatten(gradient, 1, 2) : sum(gradient, 2), pass.saved(i)));
    ++i;
  }
}

/// For operands that `can_fuse_attention` accepts. They hold `dtype`, or under an Autocast float.
template <class K>
AnyTensor fused_attention(DType dtype, const AnyTensor& query, const AnyTensor& key, const AnyTensor& value,
                          const AttentionOptions& options) {
  const char* op = "scaled_dot_product_attention";
  if (query.ndim() == 3) {
    AnyTensor result = as_new_tensor(
        squeeze(fused_attention<K>(dtype, unsqueeze(query, 0), unsqueeze(key, 0), unsqueeze(value, 0), options), 0));
    set_nominal_row_major(view_of(result));
    return result;
  }
  const Shape& q = sizes_of(query);
  const std::int64_t keys = key.size(2);
  AnyTensor mask = additive_mask<Widened<K>>(op, options.attn_mask, element_type<float>(), false);
  if (mask.defined()) mask = expand(mask, {q[0], q[1], q[2], keys});
  const AttentionParameters how{attention_scale(options, query), 0,
                                options.is_causal ? std::min(options.past_length, keys) : keys};
  AnyTensor result = laid_out_as<AnyType>(query, value.size(3));
  if (is_reordered(view_of(query))) set_nominal_row_major(view_of(result));
  const AnyTensor rows = allocate_beside<float>(op, query, {q[0], q[1], q[2]});
  const std::array<Operand, ops::FusedAttention::operand_count> operands{
      writes(result), writes(rows), reads(query), reads(key), reads(value), reads_if_defined(mask)};
  run({&ops::FusedAttention::def, nullptr, dtype, operands, how});
  if (!needs_grad(query, key, value)) return result;
  record("attention", result, {query, key, value}, {query, key, value, mask, rows, result},
         [dtype, how](Backward& pass) {
           if (is_grad_enabled()) return fused_attention_backward_in_ops<K>(pass, how);
           std::array<AnyTensor, 6> saved;
           for (std::size_t i = 0; i < saved.size(); ++i) saved[i] = pass.saved(i);
           std::array<AnyTensor, 3> gradients;
           for (std::size_t i = 0; i < gradients.size(); ++i)
             gradients[i] = laid_out_as<AnyType>(saved[i], saved[i].size(3));
           const std::array<Operand, ops::FusedAttentionBackward::operand_count> all{
               writes(gradients[0]),       reads(saved[4]), reads(saved[0]), reads(saved[1]),    reads(saved[2]),
               reads_if_defined(saved[3]), Operand{},       reads(saved[5]), reads(pass.grad()), writes(gradients[1]),
               writes(gradients[2])};
           run({&ops::FusedAttentionBackward::def, nullptr, dtype, all, how});
           for (std::size_t i = 0; i < gradients.size(); ++i) pass.set(i, gradients[i]);
         });
  return result;
}

template <class K>
AnyTensor attention_impl(const Tensor<K>& query, const AnyTensor& key, const AnyTensor& value,
                         const AttentionOptions& options) {
  if constexpr (!std::same_as<K, double>) {
    const DType half = product_for<K>(query.dtype()).dtype;
    if (can_fuse_attention<Lazy<void, K>>(half, query, key, value, options))
      return fused_attention<K>(half, query, key, value, options);
  }
  const auto queries = widened(query);
  const auto keys = widened(typed<K>(key));
  const auto values = widened(typed<K>(value));
  return narrowed(options.enable_gqa ? grouped_attention(queries, keys, values, options)
                                     : make_attention(queries, keys, values, options).output(),
                  query);
}
GRADWELL_COMPILE_ONCE(attention_impl<AnyType>);

/// The output, and the weights after dropout. They are in float for a half type.
template <class K>
std::pair<AnyTensor, AnyTensor> attention_with_weights(const Tensor<K>& query, const Tensor<K>& key,
                                                       const Tensor<K>& value, const AttentionOptions& options) {
  const auto attention = make_attention(widened(query), widened(key), widened(value), options);
  const auto weights = attention.dropped(attention.weights());
  return {attention.mixed(weights), weights};
}
GRADWELL_COMPILE_ONCE(attention_with_weights<AnyType>);

}  // namespace detail

/// softmax(query · keyᵀ * scale + mask) · value, in memory that grows with the lengths and not with their product. A
/// query that sees no key gives zeros.
/// @param query, key, value  Floating [..., L, E], [..., S, E] and [..., S, V], whose leading dimensions broadcast.
/// @return [..., L, V]
/// @throws Error if the shapes or the mask do not fit.
template <class T, class K, class V>
Tensor<T> scaled_dot_product_attention(const Tensor<T>& query, const Tensor<K>& key, const Tensor<V>& value,
                                       const AttentionOptions& options = {}) {
  using namespace detail;
  check_floating("scaled_dot_product_attention", query);
  check_same_type("scaled_dot_product_attention", query, key, value);
  return typed<T>(attention_impl<Kernels<T>>(query, key, value, options));
}

}  // namespace gradwell
