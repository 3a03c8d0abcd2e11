// Runs one of the three ConvolutionPass kinds. The derivative of each is the other two.
#pragma once

#include <cstddef>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/matmul/half_math.hpp"
#include "gradwell/ops/matmul/weight_copies.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

namespace gradwell::detail {

/// Computes in float if the back end has no kernel for a half type. On the CPU that is faster anyway, thanks to
/// Winograd's algorithm.
template <class K>
void launch_convolution(const AnyTensor& result, const AnyTensor& first, const AnyTensor& second, const AnyTensor& bias,
                        const ConvolutionParameters& how) {
  const DType dtype = result.dtype();
  if constexpr (may_be_half<K>) {
    if (is_half(dtype) && !view_of(result).backend().supports(ops::Convolution::def, dtype)) {
      const NoGrad no_grad;
      const AnyTensor wide = allocate_like("convolution", element_type<float>(), view_of(result));
      launch_convolution<Widened<K>>(wide, widened(first), widened(second), widened(bias), how);
      return cast_into<K, Widened<K>>(result, wide);
    }
  }
  const Layout filter = channels_last(sizes_of(second));
  const bool reorders = how.pass != ConvolutionPass::weight && view_of(result).backend().has_tensor_cores_for(dtype) &&
                        !same_steps(view_of(second), filter);
  launch<ops::Convolution, K>(dtype,
                              {.output = writes(result),
                               .input = reads(first),
                               .weight = reads(reorders ? weight_copy(second, view_of(second).type(), filter) : second),
                               .bias = reads_if_defined(bias)},
                              how);
}

/// An operand of a convolution of volumes, or a copy of it, in a layout that the CPU's kernel takes.
template <class K>
AnyTensor stacked_planes(const AnyTensor& operand, bool is_filter) {
  if (is_filter) return contiguous_of(operand);
  if (operand.numel() == 0 || ops::Convolution::is_stack_of_planes(view_of(operand))) return operand;
  return copy_into(allocate_images<K>("convolution", operand, sizes_of(operand), true), operand);
}

/// One pass, which writes a tensor of `shape` from the other two, in the order that ConvolutionPass gives.
template <class K>
Tensor<K> convolution_pass(ConvolutionPass which, const Shape& shape, const AnyTensor& given_first,
                           const AnyTensor& given_second, const AnyTensor& bias, ConvolutionParameters how) {
  const char* op = "convolution";
  how.pass = which;
  const Backend& backend = view_of(given_first).backend();
  const bool prefers_channels_last = backend.convolution_layout() == ImageLayout::channels_last;
  const bool stacks = prefers_channels_last && shape.ndim() == 5;
  const AnyTensor first = stacks ? stacked_planes<K>(given_first, false) : given_first;
  const AnyTensor second = stacks ? stacked_planes<K>(given_second, which != ConvolutionPass::weight) : given_second;
  const bool keeps_planes =
      which == ConvolutionPass::output && ops::Convolution::keeps_planes(view_of(first), shape, how.groups);
  const bool channels_come_last = prefers_channels_last
                                      ? which != ConvolutionPass::weight && !keeps_planes
                                      : is_channels_last(view_of(first)) || backend.has_tensor_cores_for(first.dtype());
  Tensor<K> result = allocate_images<K>(op, first, shape, channels_come_last);
  if (first.numel() == 0 || second.numel() == 0) {
    clear(view_of(result));  // only the batch can be empty, so a bias has nowhere to go
  } else {
    launch_convolution<K>(result, first, second, bias, how);
  }
  if (!needs_grad(first, second, bias)) return result;
  const MaybeTensor rectified = how.relu ? MaybeTensor(result) : MaybeTensor{};
  record(op, result, {first, second, bias}, {for_gradient_of(second, first), for_gradient_of(first, second), rectified},
         [how](Backward& pass) {
           using enum ConvolutionPass;
           const Tensor<K> grad = typed<K>(how.relu ? relu_backward<K>(pass.grad(), pass.saved(2)) : pass.grad());
           const auto give = [&, how](std::size_t operand, ConvolutionPass next, const AnyTensor& a,
                                      const AnyTensor& b) {
             if (pass.needs(operand))
               pass.set(operand, convolution_pass<K>(next, pass.input_shape(operand), a, b, {}, {how, how.groups}));
           };
           if (how.pass == output) {
             give(1, weight, pass.saved(0), grad);
             give(0, input, grad, pass.saved(1));
           } else if (how.pass == input) {
             give(1, weight, grad, pass.saved(0));
             give(0, output, grad, pass.saved(1));
           } else {
             give(0, input, pass.saved(1), grad);
             give(1, output, pass.saved(0), grad);
           }
           if (pass.needs(2)) pass.set(2, sum(grad, grad.ndim() == 4 ? Dims{0, 2, 3} : Dims{0, 2, 3, 4}));
         });
  return result;
}
GRADWELL_COMPILE_ONCE(convolution_pass<AnyType>);

/// Runs the forward pass, in a half type if an Autocast is active and the back end has kernels for that type.
template <class K>
Tensor<K> autocast_pass(ConvolutionPass which, const Shape& shape, const AnyTensor& images, const AnyTensor& filter,
                        const AnyTensor& given_bias, const ConvolutionParameters& how) {
  const AnyTensor bias = given_bias.defined() ? contiguous_of(given_bias) : AnyTensor{};
  if (current_autocast == nullptr || images.dtype() != DType::float32 ||
      !view_of(images).backend().supports(ops::Convolution::def, current_autocast->product.dtype))
    return convolution_pass<K>(which, shape, images, filter, bias, how);
  return typed<K>(current_autocast->convolve(which, shape, images, filter, bias, how));
}

}  // namespace gradwell::detail
