// The ops that reduce or normalize along one dimension. Their operands are dense.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "gradwell/ops/axis.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell {

/// Options of `var` and `std`.
struct VarOptions {
  double correction = 1;  ///< the divisor is the count less this: 0 is PyTorch's `unbiased=False`
  bool keepdim = false;   ///< keeps the reduced dimensions, with size 1
};

/// Options of `norm`.
struct NormOptions {
  double p = 2;          ///< the order, which may be 0 or infinite
  bool keepdim = false;  ///< keeps the reduced dimensions, with size 1
};

namespace detail {

/// A `bool`, and no number: PyTorch's `norm(x, p, dim)` and a slip such as `sum(x, 0, 1)` must not compile with
/// another meaning.
struct KeepDim {
  template <std::same_as<bool> Bool>
  KeepDim(Bool given) : value(given) {}
  operator bool() const { return value; }

  bool value;
};

enum class Reduce : std::uint8_t { sum, amax, amin };

namespace ops {

/// From [outer, length, inner] to [outer, inner].
template <Reduce kind>
struct ReduceAxis {
  static constexpr Reduce reduce = kind;
  GRADWELL_OPERANDS(output, input);
  using Parameters = Axis;
};

struct Sum : ReduceAxis<Reduce::sum> {
  GRADWELL_OP(.name = "sum", .types = float_types | DType::int64, .may_be_half = {input});
};

struct Amax : ReduceAxis<Reduce::amax> {
  GRADWELL_OP(.name = "amax", .types = ordered_types);
};

struct Amin : ReduceAxis<Reduce::amin> {
  GRADWELL_OP(.name = "amin", .types = ordered_types);
};

/// The sum of each row of [rows, length], without its NaNs.
struct NanSum {
  GRADWELL_OPERANDS(output, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "nansum", .types = float_types, .is_optional = true);
};

/// How many elements of each row of [rows, length] are not zero, as int64.
struct CountNonzero {
  GRADWELL_OPERANDS(output, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "count_nonzero", .types = float_types, .is_optional = true);
};

/// For each line of `input`, the first index that holds that line's entry of `values`, or a NaN. `indices` and `values`
/// are [outer, inner].
struct FindFirst {
  GRADWELL_OPERANDS(indices, input, values);
  using Parameters = Axis;
  GRADWELL_OP(.name = "find_first", .types = ordered_types);
};

struct Softmax {
  GRADWELL_OPERANDS(output, input);
  using Parameters = Axis;
  GRADWELL_OP(.name = "softmax", .types = float_types);
};

struct LogSoftmax : Softmax {
  GRADWELL_OP(.name = "log_softmax", .types = float_types);
};

}  // namespace ops
}  // namespace detail
}  // namespace gradwell

#define GRADWELL_REDUCTION_OPS(X) \
  X(ops::Sum)                     \
  X(ops::Amax) X(ops::Amin) X(ops::NanSum) X(ops::CountNonzero) X(ops::FindFirst) X(ops::Softmax) X(ops::LogSoftmax)

// clang-format off
#define GRADWELL_REDUCTION_METHODS(METHOD, IN_PLACE) \
  METHOD(sum, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor<detail::Summed<Element>>) \
  METHOD(prod, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor<detail::Summed<Element>>) \
  METHOD(mean, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor) \
  METHOD(amax, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor) \
  METHOD(amin, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor) \
  METHOD(all, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor<bool>) \
  METHOD(any, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor<bool>) \
  METHOD(nansum, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor<detail::Summed<Element>>) \
  METHOD(nanmean, (const Dims& dims = {}, detail::KeepDim keepdim = false), (dims, keepdim), Tensor) \
  METHOD(count_nonzero, (const Dims& dims = {}), (dims), Tensor<std::int64_t>) \
  METHOD(argmax, (), (), Tensor<std::int64_t>) \
  METHOD(argmax, (std::int64_t dim, bool keepdim = false), (dim, keepdim), Tensor<std::int64_t>) \
  METHOD(argmin, (), (), Tensor<std::int64_t>) \
  METHOD(argmin, (std::int64_t dim, bool keepdim = false), (dim, keepdim), Tensor<std::int64_t>) \
  METHOD(softmax, (std::int64_t dim), (dim), Tensor) \
  METHOD(log_softmax, (std::int64_t dim), (dim), Tensor) \
  METHOD(logsumexp, (const Dims& dims, detail::KeepDim keepdim = false), (dims, keepdim), Tensor) \
  METHOD(var, (const Dims& dims = {}, const VarOptions& options = {}), (dims, options), Tensor) \
  METHOD(var, (const Dims& dims, bool keepdim, const VarOptions& options), (dims, keepdim, options), Tensor) \
  template <detail::Scalar Flag, detail::Scalar... Rest> METHOD(var, (const Dims& dims, Flag flag, Rest... rest), (dims, flag, rest...), Tensor) \
  METHOD(std, (const Dims& dims = {}, const VarOptions& options = {}), (dims, options), Tensor) \
  METHOD(std, (const Dims& dims, bool keepdim, const VarOptions& options), (dims, keepdim, options), Tensor) \
  template <detail::Scalar Flag, detail::Scalar... Rest> METHOD(std, (const Dims& dims, Flag flag, Rest... rest), (dims, flag, rest...), Tensor) \
  METHOD(norm, (const Dims& dims = {}, const NormOptions& options = {}), (dims, options), Tensor) \
  METHOD(norm, (const Dims& dims, detail::KeepDim keepdim, const NormOptions& options = {}), (dims, keepdim, options), Tensor) \
  template <detail::Scalar P> METHOD(norm, (P p), (p), Tensor) \
  template <detail::Scalar P, detail::Integer Dim> METHOD(norm, (P p, Dim dim, bool keepdim = false), (p, dim, keepdim), Tensor) \
  template <detail::Scalar P, detail::Integer Dim> METHOD(norm, (P p, std::initializer_list<Dim> dims, bool keepdim = false), (p, dims, keepdim), Tensor)
// clang-format on
