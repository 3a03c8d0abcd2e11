// What all losses share: their `reduction`, and the checks on their targets and weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "gradwell/ops/reduction/reductions.hpp"

namespace gradwell {

/// How a loss combines its elements. Write `Reduction::sum` or `"sum"`.
class Reduction {
 public:
  /// The ways to combine.
  enum Kind : std::uint8_t {
    none,       ///< keeps one loss for each element
    mean,       ///< their mean
    sum,        ///< their sum
    batchmean,  ///< their sum divided by the batch size; only for `kl_div`
  };

  /// From an enumerator, such as `Reduction::sum`.
  constexpr Reduction(Kind kind = mean) : kind_(kind) {}
  /// From "none", "mean", "sum" or "batchmean".
  /// @throws Error for any other name.
  Reduction(const char* name) : Reduction(std::string_view(name)) {}
  Reduction(const std::string& name) : Reduction(std::string_view(name)) {}
  Reduction(std::string_view name)
      : kind_(name == "none"        ? none
              : name == "sum"       ? sum
              : name == "batchmean" ? batchmean
                                    : mean) {
    if (kind_ == mean && name != "mean")
      detail::fail({"reduction: expected none, mean or sum (or batchmean, for kl_div), got \"", name, "\""});
  }

  constexpr bool operator==(const Reduction&) const = default;

 private:
  Kind kind_;
};

namespace detail {

inline void check_reduction(Reduction reduction) {
  if (reduction == Reduction::batchmean) fail({"reduction: only kl_div takes batchmean"});
}

inline void check_same_shape(const char* op, const AnyTensor& input, const AnyTensor& target) {
  if (sizes_of(input) == sizes_of(target)) return;
  fail({op, ": the input ", sizes_of(input), " and the target ", sizes_of(target), " must have the same shape"});
}

/// The target may broadcast to the input, but not the other way: [n, 1] against [n] is an error, not n × n losses.
inline void check_pointwise_loss(const char* op, const AnyTensor& input, const AnyTensor& target) {
  if (!broadcasts_to(sizes_of(target), sizes_of(input))) check_same_shape(op, input, target);
  check_same_device(op, view_of(input), view_of(target));
}

/// Returns the dimension that holds the classes.
inline int check_class_weight(const char* op, const Shape& input, const AnyTensor& weight) {
  if (input.empty()) fail({op, ": the input must be [classes] or [batch, classes, ...], but is 0-d"});
  const int class_dim = input.ndim() == 1 ? 0 : 1;
  if (weight.defined() && sizes_of(weight) != Shape{input[class_dim]}) {
    fail({op, ": weight ", sizes_of(weight), " does not fit the input ", input, ": expected [", input[class_dim], "]"});
  }
  return class_dim;
}

/// Returns the input's shape without the classes.
inline Shape check_labels(const char* op, const Shape& input, const Shape& labels) {
  const Shape expected = without_dims(input, input.ndim() == 1 ? 1U : 2U);
  if (labels == expected || (expected.empty() && labels == Shape{1})) return expected;
  fail({op, ": the target ", labels, " does not fit the input ", input, ": expected ", expected});
}

template <class K>
Tensor<K> reduce_loss(const Tensor<K>& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  check_reduction(reduction);
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

/// A tensor from the options, which may be undefined, for an `input` that is already widened. Options hold untyped
/// tensors, so their type is checked here.
template <class K>
Tensor<K> loss_weight(const char* op, const char* option, const AnyTensor& weight, const Tensor<K>& input) {
  if (!weight.defined() || weight.dtype() == input.dtype()) return typed<K>(weight);
  if (input.dtype() == DType::float32 && is_half(weight.dtype())) return typed<K>(widened(weight));
  fail({op, ": ", option, " holds ", weight.dtype(), ", but the input holds ", input.dtype()});
}

template <class T, class U>
void check_loss_types(const char* op, const Tensor<T>& input, const Tensor<U>& target) {
  check_floating(op, input);
  check_same_type(op, input, target);
}

}  // namespace detail
}  // namespace gradwell
