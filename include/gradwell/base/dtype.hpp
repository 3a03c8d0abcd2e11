// Element types, at compile time and at run time.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ostream>
#include <string>
#include <type_traits>

#include "gradwell/base/error.hpp"
#include "gradwell/base/half.hpp"

// Lists of element types. Each macro expands X(C++ type, DType enumerator, extra) once per type.
#define GRADWELL_FOR_FLOATS(X, extra) X(float, float32, extra) X(double, float64, extra)
#define GRADWELL_FOR_HALVES(X, extra) X(gradwell::bfloat16, bfloat16, extra) X(gradwell::float16, float16, extra)
#define GRADWELL_FOR_NUMBERS(X, extra) \
  GRADWELL_FOR_FLOATS(X, extra)        \
  X(std::uint8_t, uint8, extra)        \
  X(std::int8_t, int8, extra) X(std::int16_t, int16, extra) X(std::int32_t, int32, extra) X(std::int64_t, int64, extra)
#define GRADWELL_FOR_ORDERED(X, extra) GRADWELL_FOR_NUMBERS(X, extra) X(bool, boolean, extra)
#define GRADWELL_FOR_ELEMENTS(X, extra) GRADWELL_FOR_ORDERED(X, extra) GRADWELL_FOR_HALVES(X, extra)

namespace gradwell {

/// A tensor's element type, as a run-time value.
enum class DType : std::uint8_t {
  float32,     ///< `float`
  float64,     ///< `double`
  bfloat16,    ///< `gradwell::bfloat16`
  float16,     ///< `gradwell::float16`
  boolean,     ///< `bool`
  uint8,       ///< `std::uint8_t`
  int8,        ///< `std::int8_t`
  int16,       ///< `std::int16_t`
  int32,       ///< `std::int32_t`
  int64,       ///< `std::int64_t`
  complex64,   ///< `std::complex<float>`, with <gradwell/fft.hpp>
  complex128,  ///< `std::complex<double>`, with <gradwell/fft.hpp>
};

/// The placeholder for an element type that is known only at run time: `AnyTensor` is `Tensor<AnyType>`.
struct AnyType {};

/// PyTorch's name for the type, such as "float32".
inline std::string to_string(DType dtype) {
  constexpr auto names = std::to_array({"float32", "float64", "bfloat16", "float16", "bool", "uint8", "int8", "int16",
                                        "int32", "int64", "complex64", "complex128"});
  return names[static_cast<std::size_t>(dtype)];
}

/// Prints the type's name.
inline std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

namespace detail {

template <class T>
struct DTypeOf {
  static_assert(sizeof(T) == 0,
                "gradwell: a tensor holds float, double, bfloat16, float16, bool, uint8_t or int8_t to int64_t, "
                "and with <gradwell/fft.hpp> std::complex");
};
#define GRADWELL_DTYPE_OF(Type, name, ...)      \
  template <>                                   \
  struct DTypeOf<Type> {                        \
    static constexpr DType value = DType::name; \
  };
GRADWELL_FOR_ELEMENTS(GRADWELL_DTYPE_OF, )
#undef GRADWELL_DTYPE_OF

template <class T>
concept Half = std::same_as<T, bfloat16> || std::same_as<T, float16>;

template <class T>
concept Floating = std::floating_point<T> || Half<T>;

/// Specialized for std::complex in ops/complex/types.hpp, so that other programs need not include `<complex>`.
template <class T>
struct PartType {
  using Type = T;
};

/// The type of a complex number's parts. Any other type gives itself.
template <class T>
using PartOf = typename PartType<T>::Type;

template <class T>
concept Complex = !std::same_as<T, PartOf<T>>;

/// The type that arithmetic on T is done in.
template <class T>
using Widened = std::conditional_t<Half<T>, float, T>;

/// Any C++ number.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || Half<T>;

/// The result type of ops that give fractions: integers give float, as in PyTorch.
template <class T>
using Fractional = std::conditional_t<std::integral<T>, float, T>;

/// The result type of a sum.
template <class T>
using Summed = std::conditional_t<std::integral<T>, std::int64_t, T>;

constexpr bool is_floating(DType dtype) { return dtype <= DType::float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::bfloat16 || dtype == DType::float16; }
constexpr bool is_complex(DType dtype) { return dtype >= DType::complex64; }
/// Floating or complex: the types that have gradients.
constexpr bool has_fractions(DType dtype) { return is_floating(dtype) || is_complex(dtype); }
/// `PartOf`, at run time.
constexpr DType part_type(DType dtype) {
  return !is_complex(dtype) ? dtype : dtype == DType::complex64 ? DType::float32 : DType::float64;
}

template <class T>
concept Untyped = std::same_as<T, AnyType>;

// Ops test these with `if constexpr`, so branches that the element type rules out are not compiled, nor their kernels.
// Complex types count as floating here, since they have gradients.
template <class T>
inline constexpr bool may_be_floating = Untyped<T> || Floating<PartOf<T>>;
template <class T>
inline constexpr bool may_be_complex = Untyped<T> || Complex<T>;
template <class T>
inline constexpr bool may_be_integral = Untyped<T> || std::integral<T>;
template <class T>
inline constexpr bool may_be_half = Untyped<T> || Half<T>;

class TypeSet {
 public:
  constexpr TypeSet() = default;
  constexpr TypeSet(DType dtype) : bits_(1U << static_cast<unsigned>(dtype)) {}

  [[nodiscard]] constexpr bool contains(DType dtype) const { return (bits_ & TypeSet(dtype).bits_) != 0; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  unsigned bits_ = 0;
};

#define GRADWELL_UNION(Type, name, ...) | DType::name
inline constexpr TypeSet float_types = TypeSet() GRADWELL_FOR_FLOATS(GRADWELL_UNION, );
inline constexpr TypeSet half_types = TypeSet() GRADWELL_FOR_HALVES(GRADWELL_UNION, );
inline constexpr TypeSet number_types = TypeSet() GRADWELL_FOR_NUMBERS(GRADWELL_UNION, );  ///< without the half types
inline constexpr TypeSet ordered_types = number_types | DType::boolean;
inline constexpr TypeSet all_types = ordered_types | half_types;  ///< without the complex types
#undef GRADWELL_UNION

/// The advice that ends an error about a complex parameter.
inline constexpr const char* keep_as_pairs =
    ": keep the parameter as real pairs, and call view_as_complex where it is used";

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_complex(const char* op, DType dtype) {
  fail({op, " does not take ", dtype, ": give it real(), imag(), abs() or view_as_real() of the tensor"});
}

/// Calls `action` with a `std::type_identity` of the type that `dtype` stands for. Throws for a complex type.
template <class Action>
decltype(auto) visit(DType dtype, const Action& action) {
#define GRADWELL_VISIT(Type, name, ...) \
  if (dtype == DType::name) return action(std::type_identity<Type>{});
  GRADWELL_FOR_ELEMENTS(GRADWELL_VISIT, )
#undef GRADWELL_VISIT
  fail_complex("this op", dtype);
}

/// A cast with no undefined behaviour. When converting to an integer, NaN gives 0, and other values saturate to int64
/// and then wrap to the target's width.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (Half<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (Half<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::same_as<To, bool>) {
    return value != 0;
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (value > From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<std::int64_t>(value));
    if (value > 0) return static_cast<To>(Limits::max());
    return value < 0 ? static_cast<To>(Limits::min()) : To{0};
  } else if constexpr (Complex<To> && !Complex<From>) {
    return To(static_cast<PartOf<To>>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Whether `value`, truncated to an integer, lies in T's range. Always true for floating types and bool.
template <class T, class S>
constexpr bool fits(S value) {
  if constexpr (!std::integral<T> || std::same_as<T, bool>) {
    return true;
  } else if constexpr (Floating<S>) {
    // Not through long double, which on Apple Silicon is a double. Both bounds are exact: powers of two, or 0.
    using Real = Widened<S>;
    constexpr auto lowest = static_cast<Real>(std::numeric_limits<T>::min());
    constexpr auto past_highest = static_cast<Real>(__int128_t{std::numeric_limits<T>::max()} + 1);
    return static_cast<Real>(value) - lowest > -1 && static_cast<Real>(value) < past_highest;
  } else {
    const auto wide = static_cast<__int128_t>(value);  // NOLINT(bugprone-signed-char-misuse): int8_t is a number
    return wide >= std::numeric_limits<T>::min() && wide <= std::numeric_limits<T>::max();
  }
}

}  // namespace detail

/// The `DType` of a C++ element type.
template <class T>
inline constexpr DType dtype_of = detail::DTypeOf<T>::value;

}  // namespace gradwell
