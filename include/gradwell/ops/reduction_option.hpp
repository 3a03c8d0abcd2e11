// What all losses share: their `reduction`, and the checks on their weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "gradwell/ops/reductions.hpp"

namespace gradwell {

/// How a loss combines its elements. Write `Reduction::sum` or `"sum"`.
class Reduction {
 public:
  enum Kind : std::uint8_t { none, mean, sum };

  constexpr Reduction(Kind kind = mean) : kind_(kind) {}
  Reduction(const char* name) : Reduction(std::string_view(name)) {}
  Reduction(const std::string& name) : Reduction(std::string_view(name)) {}
  Reduction(std::string_view name) : kind_(name == "none" ? none : name == "sum" ? sum : mean) {
    if (kind_ == mean && name != "mean") detail::fail({"reduction: expected none, mean or sum, got \"", name, "\""});
  }

  constexpr bool operator==(const Reduction&) const = default;

 private:
  Kind kind_;
};

namespace detail {

template <class T>
Tensor<T> reduce_loss(const Tensor<T>& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

/// Options hold untyped tensors, so their type is checked here.
template <class T>
Tensor<T> loss_weight(const char* op, const char* option, const AnyTensor& weight) {
  if (weight.defined() && weight.dtype() != dtype_of<T>) {
    fail({op, ": ", option, " holds ", weight.dtype(), ", but the input holds ", dtype_of<T>});
  }
  return typed<T>(weight);
}

}  // namespace detail
}  // namespace gradwell
