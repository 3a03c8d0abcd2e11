#pragma once

#include "gradwell/ops/convolution/convolution.hpp"
#include "gradwell/ops/matmul/half_math.hpp"

namespace gradwell {
namespace detail {

/// Converts float to H or back, into `layout`, on a GPU. The gradient goes back in the input's layout if that is a
/// weight's, and otherwise stays in its own.
template <Half H>
AnyTensor recast(const AnyTensor& input, const Layout& layout, bool is_weight = false) {
  const bool widens = is_half(input.dtype());
  const ElementType& type = widens ? element_type<float>() : element_type<H>();
  AnyTensor result;
  if (is_weight) {
    result = weight_copy(input, type, layout);
  } else {
    result = allocate_strided("cast", type, layout, view_of(input).backend());
    const std::array<Operand, ops::Cast::operand_count> operands{writes(result), reads(input)};
    run({widens ? &ops::Widen::def : &ops::Cast::def, nullptr, type.dtype, operands});
  }
  if (!needs_grad(input)) return result;
  record("cast", result, {input}, {}, [own = is_weight ? packed_like(view_of(input)) : layout](Backward& pass) {
    pass.set(0, recast<H>(pass.grad(), own));
  });
  return result;
}

template <Half H>
AnyTensor convolve_in(ConvolutionPass which, const Shape& shape, const AnyTensor& images, const AnyTensor& filter,
                      const AnyTensor& bias, const ConvolutionParameters& how) {
  const bool has_tensor_cores = view_of(images).backend().has_tensor_cores_for(dtype_of<H>);
  const auto rounded = [&](const AnyTensor& tensor, bool is_weight) {
    if (!tensor.defined()) return tensor;
    const bool reorders = has_tensor_cores && tensor.ndim() > 1 && tensor.numel() > 0;
    return recast<H>(tensor, reorders ? channels_last(sizes_of(tensor)) : packed_like(view_of(tensor)), is_weight);
  };
  const AnyTensor result = convolution_pass<Kernels<H>>(which, shape, rounded(images, false), rounded(filter, true),
                                                        rounded(bias, true), how);
  return recast<H>(result, view_of(result));
}

/// The operand's kept copy if it is a weight on a GPU, and otherwise the operand, which the kernel rounds.
template <Half H>
AnyTensor round_if_weight(const AnyTensor& operand, bool is_weight) {
  const View& view = view_of(operand);
  if (view.ndim() != 2 || view.numel == 0 || operand.dtype() != DType::float32 ||
      !view.backend().has_tensor_cores_for(dtype_of<H>) ||
      !(is_weight || core_of(operand).is_trainable_leaf || WeightCopies::belong_to(*view.storage)))
    return operand;
  return weight_copy(operand, element_type<H>(), padded_like(view));
}

template <Half H>
inline constexpr HalfMath half_math{{half_product<H>.op, half_product<H>.kernel_for, dtype_of<H>, &round_if_weight<H>},
                                    &convolve_in<H>};

}  // namespace detail

/// A scope guard for mixed precision. While it lives, this thread's float matrix products, and on a GPU its
/// convolutions and attention, round their operands to `H` and accumulate in float. Tensors keep their types, so the
/// weights are the master copy. On a GPU, a compiled function also holds the activations between those ops in `H`. An
/// op's backward uses the precision of its forward, wherever `backward` is called.
template <detail::Half H = bfloat16>
class [[nodiscard]] Autocast {
 public:
  /// Turns autocast on until the guard is destroyed, or off if `enabled` is false.
  explicit Autocast(bool enabled = true)
      : scope_(detail::current_autocast, enabled ? &detail::half_math<H> : nullptr) {}

 private:
  detail::Scoped<const detail::HalfMath*> scope_;
};

/// Whether an enabled `Autocast` is in effect on this thread.
inline bool is_autocast_enabled() { return detail::current_autocast != nullptr; }

}  // namespace gradwell
