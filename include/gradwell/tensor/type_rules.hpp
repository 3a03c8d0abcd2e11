// The element types of ops' results, and the checks on their operands' types.
//
// A failed check is a one-line static_assert for a Tensor<T>, and throws an Error for an AnyTensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "gradwell/ops/elementwise/definitions.hpp"
#include "gradwell/tensor/handle.hpp"

namespace gradwell::detail {

template <class X>
inline constexpr bool is_tensor = false;
template <class T>
inline constexpr bool is_tensor<Tensor<T>> = true;

/// A Tensor<T> whose element type is known at compile time.
template <class X>
inline constexpr bool is_typed_tensor = is_tensor<X> && !std::same_as<X, AnyTensor>;

template <class X>
concept TensorOrScalar = is_tensor<X> || Scalar<X>;

/// Two tensors, or a tensor and a number in either order.
template <class Left, class Right>
concept BinaryOperands = TensorOrScalar<Left> && TensorOrScalar<Right> &&(is_tensor<Left> || is_tensor<Right>);

/// `T`, or float when an integer tensor meets a fractional number, as in PyTorch.
template <class T, class Scalar>
using Promoted = std::conditional_t<std::integral<T> && !std::integral<Scalar>, float, T>;

template <class Left, class Right>
struct CommonElement {  // of two numbers
  using Type = std::conditional_t<std::integral<Left> && std::integral<Right>, std::int64_t, float>;
};
template <class T, class Right>
struct CommonElement<Tensor<T>, Right> {
  using Type = std::conditional_t<Scalar<Right>, Promoted<T, Right>, T>;
};
template <class Left, class U>
struct CommonElement<Left, Tensor<U>> : CommonElement<Tensor<U>, Left> {};
template <class T, class U>
struct CommonElement<Tensor<T>, Tensor<U>> {
  using Type = std::conditional_t<Untyped<T>, U, T>;
};

/// The element type of a binary op's result. An AnyTensor beside a Tensor<T> must hold T, so they give T.
template <class Left, class Right>
using Common = typename CommonElement<Left, Right>::Type;

template <class T, class Low, class High>
using Clamped = Common<Tensor<Common<Tensor<T>, Low>>, High>;

template <class T, class U>
constexpr void require_same_type() {
  static_assert(std::same_as<T, U> || Untyped<T> || Untyped<U>,
                "gradwell: these tensors have different element types; convert one with cast<T>()");
}

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_mixed_types(const char* op, DType left, DType right) {
  fail({op, ": the tensors have different element types, ", left, " and ", right, ": convert one with cast<T>()"});
}

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_element_type(const char* op, const char* rule, DType dtype) {
  fail({op, ": ", rule, ", but the tensor holds ", dtype, ": convert it with cast<T>()"});
}

/// Assigning through an `AnyTensor&` can put another type into a `Tensor<T>`. So typed tensors are checked at run time
/// too: where their elements are read, where two meet in an op, and where a kernel is picked.
inline void check_holds(const Handle& tensor, DType dtype) {
  if (tensor.dtype() != dtype) [[unlikely]]
    fail({"a tensor declared as ", dtype, " holds ", tensor.dtype(),
          ", which was assigned to it through an AnyTensor&"});
}

GRADWELL_FUNCTION void check_same_dtype(const char* op, const Handle& left, const Handle& right) {
  if (left.defined() && right.defined() && left.dtype() != right.dtype())
    fail_mixed_types(op, left.dtype(), right.dtype());
}

/// Checks that `others` have the element type of `input`. Numbers and undefined tensors are skipped.
template <class T, class... Others>
void check_same_type(const char* op, const Tensor<T>& input, const Others&... others) {
  const auto check = [&]<class Other>(const Other& other) {
    if constexpr (is_tensor<Other>) {
      require_same_type<T, typename Other::value_type>();
      check_same_dtype(op, input, other);
    }
  };
  (check(others), ...);
}

template <class T>
constexpr void require_floating() {
  static_assert(Untyped<T> || Floating<T>, "gradwell: this op needs a floating type; convert with cast<float>()");
}

template <class T>
void check_floating(const char* op, const Tensor<T>& input) {
  require_floating<T>();
  if (Untyped<T> && !input.is_floating_point()) fail_element_type(op, "it needs a floating type", input.dtype());
}

template <class T>
constexpr void require_number() {
  static_assert(!std::same_as<T, bool>, "gradwell: this op does not take bool; convert with cast<T>()");
}

template <class T>
void check_number(const char* op, const Tensor<T>& input) {
  require_number<T>();
  if (Untyped<T> && input.dtype() == DType::boolean) fail_element_type(op, "it needs numbers", input.dtype());
}

template <class T>
void check_mask(const char* op, const Tensor<T>& mask) {
  static_assert(std::same_as<T, bool> || Untyped<T>, "gradwell: a mask must hold bool; convert with cast<bool>()");
  if (Untyped<T> && mask.dtype() != DType::boolean) fail_element_type(op, "a mask must hold bool", mask.dtype());
}

template <class T>
void check_labels_type(const char* op, const Tensor<T>& labels) {
  static_assert(std::same_as<T, std::int64_t> || Untyped<T>,
                "gradwell: class labels must be int64; convert with cast<std::int64_t>()");
  if (Untyped<T> && labels.dtype() != DType::int64) fail_element_type(op, "class labels must be int64", labels.dtype());
}

}  // namespace gradwell::detail
