// Copies: to new memory, to another type, to another device, and to the host.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <vector>

#include "gradwell/ops/elementwise/formula.hpp"

namespace gradwell {
namespace detail {

/// Copies to another device, keeping the memory order. Returns `source` if it is already there.
GRADWELL_FUNCTION AnyTensor transfer(const AnyTensor& source, Backend& backend, CopyOrder order = CopyOrder::in_turn) {
  Backend& home = view_of(source).backend();
  if (&home == &backend) return source;
  const AnyTensor dense = is_dense(view_of(source)) ? source : clone_of(source);
  AnyTensor result = allocate_strided("to", view_of(dense).type(), packed_like(view_of(dense)), backend);
  inherit_nominal_layout(view_of(result), view_of(dense));
  if (result.numel() > 0) {
    const std::array<Operand, ops::Transfer::operand_count> operands{writes(result), reads(dense)};
    run({&ops::Transfer::def, nullptr, result.dtype(), operands, order});
  }
  if (needs_grad(dense)) {
    record("to", result, {dense}, {}, [home = &home](Backward& pass) { pass.set(0, transfer(pass.grad(), *home)); });
  }
  return result;
}

/// `tensor`, or a copy of it, with the device and strides of the dense `model`.
GRADWELL_FUNCTION AnyTensor laid_out_like(const AnyTensor& tensor, const View& model) {
  AnyTensor moved = transfer(tensor, model.backend());
  if (same_steps(view_of(moved), model)) return moved;
  return copy_into(allocate_like("copy", view_of(moved).type(), model), moved);
}

/// The values in host memory, in row-major order. Host code that reads in another way calls `note_host_access`.
GRADWELL_FUNCTION AnyTensor on_host(const AnyTensor& tensor) {
  note_host_access(view_of(tensor));
  const NoGrad no_grad;
  return contiguous_of(transfer(tensor, host_backend()));
}

/// Copies `source` into `target`, across devices if need be. The types are equal.
GRADWELL_FUNCTION void assign(const AnyTensor& target, const AnyTensor& source) {
  if (!broadcasts_to(sizes_of(source), sizes_of(target))) {
    fail({"copy_: the source's shape ", sizes_of(source), " does not broadcast to ", sizes_of(target)});
  }
  copy_into(target, transfer(source, view_of(target).backend()));
}

/// A number to fill a tensor with, rounded to its type. As in PyTorch, a finite one that would become infinite is an
/// error.
GRADWELL_FUNCTION InlineBytes<8> fill_element(const char* op, const Number& number, DType dtype) {
  number.check_fits(op, dtype);
  if (is_floating(dtype) && std::abs(number.real()) > 65504 && !std::isinf(number.real()) &&
      std::isinf(number.rounded_to(dtype).real()))
    fail({op, ": ", number, " does not fit in ", dtype, ": give a smaller number, or infinity"});
  return number.as_element(dtype);
}

GRADWELL_FUNCTION void fill(const char* op, const AnyTensor& target, const Number& number) {
  const Operand value{Access::immediate, nullptr, fill_element(op, number, target.dtype())};
  const bool records = check_write("fill_", target, {});
  launch_copy(view_of(target), value);
  if (records) record_write("fill_", target, {}, true);
}

GRADWELL_FUNCTION AnyTensor contiguous_impl(const AnyTensor& input) {
  const View& view = view_of(input);
  if (!is_reordered(view)) return contiguous_of(input);
  // Match PyTorch's aliasing. Where it would copy, copy too. Where it would return the input but we must copy, tie the
  // two storages, so that a write throws instead of being lost.
  if (!is_row_major(nominal_layout(view))) return row_major_copy(input);
  AnyTensor result = contiguous_of(input);
  if (!view.contiguous) view_of(result).storage->tie_to(*view.storage);
  return result;
}

/// `contiguous` for read-only use, which need not match PyTorch's aliasing.
template <class T>
Tensor<T> packed(const Tensor<T>& input) {
  return typed<T>(contiguous_of(input));
}

/// The input's type must differ from `to`.
template <class To, class From>
AnyTensor cast_impl(const AnyTensor& input, DType to) {
  const DType from = input.dtype();
  if constexpr (Untyped<To> || Untyped<From>) {
    if (is_complex(to) && !is_complex(from) && from != part_type(to)) {
      if constexpr (Untyped<To>) return complex_ops<To>().cast(cast_impl<To, From>(input, part_type(to)), to);
    }
    if (is_complex(to) || is_complex(from)) return complex_ops<To>().cast(input, to);
  }
  std::array<Operand, ops::Cast::operand_count> operands{Operand{}, reads(input)};
  AnyTensor result =
      launch_elementwise(ops::Cast::def, cpu_cast_kernel<To, From>(to, from), to, element_ops<To>(to), operands);
  if constexpr (may_be_floating<To> && may_be_floating<From>) {
    if (is_floating(to) && needs_grad(input))
      record("cast", result, {input}, {},
             [from](Backward& pass) { pass.set(0, cast_impl<From, To>(pass.grad(), from)); });
  }
  return result;
}
GRADWELL_COMPILE_ONCE(cast_impl<AnyType, AnyType>);

/// Writes `source` into `target`, which has another type, off the tape.
template <class To, class From>
void cast_into(const AnyTensor& target, const AnyTensor& source) {
  const std::array<Operand, ops::Cast::operand_count> operands{writes(target), reads(source)};
  run({&ops::Cast::def, cpu_cast_kernel<Kernels<To>, Kernels<From>>(target.dtype(), source.dtype()), target.dtype(),
       operands});
}

/// `dtype` is To's, unless To is AnyType.
template <class To, class From>
Tensor<To> cast_to(const Tensor<From>& input, [[maybe_unused]] DType dtype) {
  if constexpr (std::same_as<To, From> && !Untyped<To>) {
    return input;
  } else if constexpr (Complex<From>) {
    static_assert(may_be_complex<To>, "gradwell: this would drop the imaginary part; take real() or abs() first");
    return typed<To>(complex_ops<To>().cast(input, dtype));
  } else if constexpr (Complex<To>) {
    if (Untyped<From> && is_complex(input.dtype())) return typed<To>(complex_ops<To>().cast(input, dtype));
    return typed<To>(complex_ops<To>().cast(cast_to<PartOf<To>>(input, part_type(dtype)), dtype));
  } else {
    if ((Untyped<To> || Untyped<From>)&&input.dtype() == dtype) return typed<To>(input);
    return typed<To>(cast_impl<Kernels<To>, Kernels<From>>(input, dtype));
  }
}

/// In the element type of `model`.
template <class T, class From>
Tensor<T> cast_like(const Tensor<From>& input, const Tensor<T>& model) {
  return cast_to<T>(input, model.dtype());
}

/// Float for a half type, and otherwise the tensor itself, which may be undefined. Ops that sum, or that have several
/// steps, start with this, and round once at their end with `narrowed`.
template <class T>
Tensor<Widened<T>> widened(const Tensor<T>& input) {
  if (may_be_half<T> && input.defined() && is_half(input.dtype()))
    return typed<Widened<T>>(ops_of(input).convert(input));
  return typed<Widened<T>>(input);
}

/// Rounds a result to the type of `input`, if that is a half type.
template <class T>
Tensor<T> narrowed(Handle&& result, const Tensor<T>& input) {
  if (may_be_half<T> && is_half(input.dtype()))
    return typed<T>(ops_of(input).convert(typed<AnyType>(std::move(result))));
  return typed<T>(std::move(result));
}

/// Float for integers and bool, and otherwise the tensor itself.
template <class T>
decltype(auto) fractional(const Tensor<T>& input) {
  if constexpr (Floating<PartOf<T>>) {
    return input;
  } else if constexpr (Untyped<T>) {
    return has_fractions(input.dtype()) ? input : AnyTensor(cast_to<float>(input, DType::float32));
  } else {
    return cast_to<float>(input, DType::float32);
  }
}

/// int64 for integers and bool, and otherwise the tensor itself.
template <class T>
Tensor<Summed<T>> summable(const Tensor<T>& input) {
  if constexpr (may_be_integral<T>) {
    if (!has_fractions(input.dtype())) return cast_to<std::int64_t>(input, DType::int64);
  }
  return typed<Summed<T>>(input);
}

/// An operand of a binary op, for a Term: an integer tensor becomes float if one of `Others` is a fractional number.
template <class... Others, class X>
decltype(auto) promoted(const X& operand) {
  if constexpr (is_tensor<X> && (Floating<Others> || ...)) {
    return fractional(operand);
  } else {
    return operand;
  }
}

/// For an op that would otherwise treat complex elements as integers, or leave out a conjugate.
template <class T>
void refuse_complex(const char* op, const Tensor<T>& input) {
  if (may_be_complex<T> && is_complex(input.dtype())) fail_complex(op, input.dtype());
}

/// Whether a binary op must go to `complex_ops`.
template <class K>
bool has_complex(const Term& a, const Term& b) {
  const auto holds_it = [](const Term& term) { return !term.is_number() && is_complex(term.type().dtype); };
  return may_be_complex<K> && (holds_it(a) || holds_it(b));
}

inline AnyTensor to_method(Method /*tag*/, const AnyTensor& tensor, Device device) {
  return transfer(tensor, backend_of(device));
}
inline void copy_method(Method /*tag*/, const AnyTensor& target, const AnyTensor& source) { assign(target, source); }
inline void fill_method(Method /*tag*/, const AnyTensor& target, const Number& value) { fill("fill_", target, value); }

GRADWELL_FUNCTION AnyTensor only_element(const AnyTensor& tensor) {
  if (tensor.numel() != 1) fail({"item: the tensor has shape ", sizes_of(tensor), ", not one element"});
  return on_host(tensor);
}

template <class T>
auto item_method(Method /*tag*/, const Tensor<T>& tensor) {
  const AnyTensor host = only_element(tensor);
  if constexpr (Untyped<T>) {
    if (is_complex(host.dtype())) fail({"item: a double cannot hold ", host.dtype(), ": use as<T>().item()"});
    const Number value =
        visit(host.dtype(), [&]<class U>(std::type_identity<U>) { return Number(*view_of(host).data<U>()); });
    if (value.is_integer() && static_cast<__int128_t>(value.real()) != value.whole())
      fail({"item: a double would round the integer ", value, ": use as<std::int64_t>().item()"});
    return value.real();
  } else {
    check_holds(host, dtype_of<T>);
    return *view_of(host).template data<T>();
  }
}

template <class T>
std::vector<T> to_vector_method(Method /*tag*/, const Tensor<T>& tensor) {
  const auto host = typed<T>(on_host(tensor));
  check_holds(host, dtype_of<T>);
  const T* const values = view_of(host).template data<T>();
  return std::vector<T>(values, values + host.numel());
}

}  // namespace detail

/// A copy with its own memory, in the input's order. Gradients flow back through it.
template <class T>
Tensor<T> clone(const Tensor<T>& input) {
  return detail::typed<T>(detail::clone_of(input));
}

/// The tensor itself if it is in row-major order, and otherwise a copy that is.
template <class T>
Tensor<T> contiguous(const Tensor<T>& input) {
  return detail::typed<T>(detail::contiguous_impl(input));
}

/// A tensor that shares the input's elements, but has no history and does not require grad.
template <class T>
Tensor<T> detach(const Tensor<T>& input) {
  return detail::typed<T>(detail::alias(detail::view_of(input)));
}

/// Converts to the element type `To`. Gradients pass between floating types. To an integer, the fraction is
/// dropped and NaN gives 0.
/// @return The tensor itself if it already has that type.
/// @throws Error from a complex type to a real one, which would drop the imaginary part.
template <class To, class From>
Tensor<To> cast(const Tensor<From>& input) {
  return detail::cast_to<To>(input, dtype_of<To>);
}

/// The same, to a type that is known only at run time: `cast(x, y.dtype())`.
template <class From>
AnyTensor cast(const Tensor<From>& input, DType dtype) {
  return detail::cast_to<AnyType>(input, dtype);
}

}  // namespace gradwell
