// Softmax and its logarithm, along one dimension.
#pragma once

#include <cstdint>

#include "gradwell/ops/elementwise/unary.hpp"
#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {
namespace detail {

/// Off the tape, for float or double.
template <class Op, class K>
AnyTensor softmax_values(const AnyTensor& input, std::int64_t dim) {
  const NoGrad no_grad;
  const Axis axis = axis_of(sizes_of(input), wrap_dim(Op::def.name, dim, sizes_of(input)));
  AnyTensor result = allocate_beside<AnyType>(Op::def.name, input, sizes_of(input));
  launch<Op, K>(input.dtype(), {.output = writes(result), .input = reads(contiguous_of(input))}, axis);
  return result;
}

template <class K>
AnyTensor softmax_impl(const Tensor<K>& input, std::int64_t dim) {
  using Wide = Widened<K>;
  const Tensor<Wide> x = widened(input);
  AnyTensor result = softmax_values<ops::Softmax, Wide>(x, dim);
  if (needs_grad(x)) {
    record("softmax", result, {x}, {result}, [dim](Backward& pass) {
      const Tensor<Wide> grad = pass.grad<Wide>();
      const Tensor<Wide> y = pass.saved<Wide>(0);
      const Tensor<Wide> dot = sum(grad * y, dim, true);
      pass.set(0, is_grad_enabled() ? y * (grad - dot) : formula<formulas::softmax_backward, Wide>(grad, y, dot));
    });
  }
  return narrowed(std::move(result), input);
}
GRADWELL_COMPILE_ONCE(softmax_impl<AnyType>);

template <class K>
AnyTensor log_softmax_impl(const Tensor<K>& input, std::int64_t dim) {
  using Wide = Widened<K>;
  const Tensor<Wide> x = widened(input);
  AnyTensor result = softmax_values<ops::LogSoftmax, Wide>(x, dim);
  if (needs_grad(x)) {
    record("log_softmax", result, {x}, {result}, [dim](Backward& pass) {
      const Tensor<Wide> grad = pass.grad<Wide>();
      const Tensor<Wide> y = pass.saved<Wide>(0);
      const Tensor<Wide> total = sum(grad, dim, true);
      pass.set(
          0, is_grad_enabled() ? grad - exp(y) * total : formula<formulas::log_softmax_backward, Wide>(grad, y, total));
    });
  }
  return narrowed(std::move(result), input);
}
GRADWELL_COMPILE_ONCE(log_softmax_impl<AnyType>);

}  // namespace detail

/// exp(x) / sum(exp(x)) along `dim`, with no overflow. The input is floating, and the result has its shape.
/// @throws Error if `dim` is out of range.
template <class T>
Tensor<T> softmax(const Tensor<T>& input, std::int64_t dim) {
  using namespace detail;
  check_floating("softmax", input);
  return typed<T>(softmax_impl<Kernels<T>>(input, dim));
}

/// The logarithm of `softmax`, accurate even for very unlikely classes.
template <class T>
Tensor<T> log_softmax(const Tensor<T>& input, std::int64_t dim) {
  using namespace detail;
  check_floating("log_softmax", input);
  return typed<T>(log_softmax_impl<Kernels<T>>(input, dim));
}

}  // namespace gradwell
