// A C++ number of any type, for op bodies that learn the tensors' element type at run time.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "gradwell/base/dtype.hpp"
#include "gradwell/base/error.hpp"
#include "gradwell/base/inline_bytes.hpp"

namespace gradwell::detail {

class Number {
 public:
  Number() = default;
  template <Scalar S>
  Number(S value) : real_(static_cast<double>(value)), is_single_(sizeof(S) <= sizeof(float)) {
    if constexpr (std::integral<S>) {
      is_integer_ = detail::fits<std::int64_t>(value);
      whole_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse): int8_t is a number
    }
  }

  /// Whether it was given as an integer that int64 holds.
  [[nodiscard]] bool is_integer() const { return is_integer_; }
  [[nodiscard]] double real() const { return real_; }
  /// The value truncated to an integer. It saturates, and NaN gives 0.
  [[nodiscard]] std::int64_t whole() const { return is_integer_ ? whole_ : convert<std::int64_t>(real_); }

  /// Whether it lies in the type's range, apart from its fraction. Only integer types refuse any number.
  [[nodiscard]] bool fits(DType dtype) const { return dtype <= DType::boolean || fits_integer(dtype); }

  /// Its bytes as an element of that type, or as the real part of a complex one.
  GRADWELL_MEMBER InlineBytes<8> as_element(DType dtype) const {
    const float single = is_integer_ ? static_cast<float>(whole_) : static_cast<float>(real_);
    if (dtype == DType::float32 || dtype == DType::complex64) return single;
    if (dtype == DType::float64 || dtype == DType::complex128) return real_;
    if (dtype == DType::bfloat16) return bfloat16(single);
    if (dtype == DType::float16) return float16(single);
    if (dtype == DType::boolean) return real_ != 0;
    if (dtype == DType::int64) return whole();
    if (dtype == DType::int32) return static_cast<std::int32_t>(whole());
    if (dtype == DType::int16) return static_cast<std::int16_t>(whole());
    return static_cast<std::int8_t>(whole());
  }

  /// The value that an element of that type would have.
  GRADWELL_MEMBER Number rounded_to(DType dtype) const {
    const InlineBytes<8> element = as_element(dtype);
    return visit(part_type(dtype), [&]<class T>(std::type_identity<T>) { return Number(element.as<T>()); });
  }

  /// Whether an integer type, or bool, holds it exactly.
  [[nodiscard]] bool is_exact_in(DType dtype) const {
    if (dtype == DType::boolean) return real_ == 0 || real_ == 1;
    return fits(dtype) && real_ == std::trunc(real_);
  }

  void check_fits(const char* op, DType dtype) const {
    if (!fits(dtype)) fail({op, ": ", *this, " does not fit in ", dtype});
  }

  [[gnu::cold]] friend std::string to_string(const Number& number) {
    if (number.is_integer_) return join({number.whole_});
    return number.is_single_ ? join({static_cast<float>(number.real_)}) : join({number.real_});
  }

 private:
  GRADWELL_MEMBER bool fits_integer(DType dtype) const {
    return is_complex(dtype) || visit(dtype, [&]<class T>(std::type_identity<T>) {
             return is_integer_ ? detail::fits<T>(whole_) : detail::fits<T>(real_);
           });
  }

  double real_ = 0;
  std::int64_t whole_ = 0;
  bool is_integer_ = false;
  bool is_single_ = false;  // so that messages print 0.1f as 0.1
};

}  // namespace gradwell::detail
