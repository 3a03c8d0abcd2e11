// Calls each op's body once, with its derivative.
#pragma once

#include <gradwell/gradwell.hpp>
#include <vector>

using Results = std::vector<gradwell::AnyTensor>;

/// `x` is [2, 2, 4, 4], and positive.
template <class T>
Results ops_for_any_number(const gradwell::Tensor<T>& x) {
  namespace gw = gradwell;
  const auto y = x.flip(-1);
  const auto rows = gw::tensor<std::int64_t>({1, 0, 1});
  const auto indices = x.argsort();
  // clang-format off
  return {x + y, 3 - x, x * 0.5, x / y, -x, x.abs(), x.relu(), x.sign(), x.floor(), x.sqrt(), x.pow(3), x.pow(y),
          x.clone().mul_(y).sub_(1), gw::where(x > y, x, 2), x < 2.5, x.masked_fill(y == 2, 7), x.clamp(2, y),
          x.maximum(y), gw::isclose(x, y), x.sum({0, 2}), x.prod(1), x.amax(1), x.min(), x.any(), x.cumsum(2),
          x.topk(2).values, x.max(1).indices, x.gather(3, indices), x.scatter_add(3, indices, y), x[rows], x[y > 2],
          x.clone().index_put_({rows}, 1, {.accumulate = true}), x.tril(), gw::pad(x, {1, 2}, {.mode = "reflect"}),
          gw::embedding(rows, x[0][0]), x.matmul(y), gw::einsum("abij,abji->a", x, y), x % y, x.cumprod(1),
          x.cummax(2).values, x.median(3).values, x.unique(), x.nansum(3), x.scatter_reduce(3, indices, y, "amax"),
          x[{gw::Slice(1), rows, gw::None, -1}], gw::bucketize(x, x[0][0][0].sort().values), x.diag_embed()};
  // clang-format on
}

template <class T>
Results ops_for_floats(const gradwell::Tensor<T>& x) {
  namespace gw = gradwell;
  const auto y = x.flip(-1).sigmoid();
  const auto bias = x[0].select(1, 0).select(1, 0);
  const auto labels = x.argmax(1);
  // clang-format off
  return {gw::gelu(x), gw::softplus(x), x.mean(1), x.std(2), x.norm({1}), x.logsumexp(1), x.log_softmax(1),
          gw::dropout(x), gw::rand_like(x), gw::conv2d(x, y, bias), gw::max_pool2d(x, 2), gw::avg_pool2d(x, 2),
          gw::batch_norm(x, {}, {}, bias, bias, {.training = true}), gw::layer_norm(x, {4}), gw::rms_norm(x, {4}),
          gw::scaled_dot_product_attention(x, y, x, {.is_causal = true}), gw::huber_loss(x, y),
          gw::binary_cross_entropy(y, y.detach()), gw::cross_entropy(x, labels), gw::nll_loss(x, labels),
          x.atan2(y), x.lgamma(), gw::mish(x), x.lerp(y, 0.25), x.quantile(0.3, 1), gw::cdist(x, y),
          gw::grid_sample(x, y.slice(3, 0, 2))};
  // clang-format on
}

/// The results, and for a floating type the gradient of each.
template <class T>
Results every_op(const gradwell::Tensor<T>& x) {
  gradwell::manual_seed(0);
  Results results = ops_for_any_number(x);
  if constexpr (!std::integral<T>) {
    if (!x.is_floating_point()) return results;
    for (const gradwell::AnyTensor& result : ops_for_floats(x)) results.push_back(result);
    for (const gradwell::AnyTensor& result : Results(results)) {
      if (!result.requires_grad()) continue;
      const gradwell::GradOptions options{.grad_outputs = gradwell::ones_like(result), .retain_graph = true};
      results.push_back(gradwell::grad(result, x, options)[0]);
    }
  }
  return results;
}

/// From the headers alone, with each op's body compiled for the tensor's own type: bfloat16 or int32.
Results every_typed_op(const gradwell::AnyTensor& x);
