// Weight normalization (Salimans and Kingma, 2016).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "gradwell/nn/reparametrized.hpp"

namespace gradwell::nn {

/// Options of `weight_norm`.
struct WeightNormOptions {
  std::string name = "weight";  ///< the parameter to normalize
  /// Each index of this dimension has its own norm. If it is empty, or -1 as in PyTorch, the whole weight has one.
  std::optional<std::int64_t> dim = 0;
};

/// A layer whose weight is `weight_g * weight_v / norm(weight_v)`. `utils::weight_norm` makes one.
template <class M>
class WeightNorm : public detail::Reparametrized<WeightNorm<M>, M> {
  using Base = detail::Reparametrized<WeightNorm, M>;
  using T = typename Base::value_type;

 public:
  /// Takes ownership of `layer`, and splits its weight so that the value stays the same.
  /// @param layer  A module that `nn::clone` can copy.
  /// @param options  Which weight, and along which dimension.
  /// @param as_parametrization  Uses the keys of `torch.nn.utils.parametrizations.weight_norm`.
  /// @throws Error if the layer has no such parameter, or `dim` is out of range.
  explicit WeightNorm(M&& layer, const WeightNormOptions& options = {}, bool as_parametrization = false)
      : Base("weight_norm", std::move(layer), options.name, as_parametrization) {
    weight_v = this->take_weight();
    if (options.dim.value_or(-1) != -1) dim_ = detail::wrap_dim("weight_norm", *options.dim, weight_v.shape());
    weight_g = cast<T>(norms_of(weight_v.detach())).detach().requires_grad_(!detail::core_of(weight_v).is_frozen);
  }

  /// The weight that a call uses, with its gradient history.
  [[nodiscard]] Tensor<T> weight() const {
    return cast<T>(detail::widened(weight_v) * (detail::widened(weight_g) / norms_of(weight_v)));
  }

  /// The plain layer, with the present weight as its parameter: `std::move(layer).remove()`.
  [[nodiscard]] M remove() && { return this->release(weight(), weight_v.requires_grad() || weight_g.requires_grad()); }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] WeightNorm clone_structure() const { return {*this, detail::structure_of(this->module)}; }

  void members(Members& list) override {
    this->module.members(list);
    list.parameter(this->key("_g", "original0"), weight_g);
    list.parameter(this->key("_v", "original1"), weight_v);
  }

  Tensor<T> weight_g;  ///< the magnitudes: the weight's shape with 1 for every dimension but `dim`, or a scalar
  Tensor<T> weight_v;  ///< the direction, in the weight's shape

 private:
  friend Base;

  WeightNorm(const WeightNorm& other, M&& layer) : Base(other, std::move(layer)), dim_(other.dim_) {}

  [[nodiscard]] Tensor<T> weight_for_call() const { return weight(); }

  [[nodiscard]] Tensor<detail::Widened<T>> norms_of(const Tensor<T>& direction) const {
    const auto wide = detail::widened(direction);
    if (dim_ < 0) return norm(wide);
    Dims others;
    for (std::int64_t dim = 0; dim < wide.ndim(); ++dim) {
      if (dim != dim_) others.push_back(dim);
    }
    return others.empty() ? abs(wide) : norm(wide, others, true);
  }

  std::int64_t dim_ = -1;
};

namespace utils {

/// Wraps a layer in weight normalization, with the keys "weight_g" and "weight_v":
/// `auto conv = weight_norm(nn::Conv1d(2, 4, 3));`. Unlike PyTorch's, it takes ownership of the layer.
/// @throws Error if the layer has no such parameter, or `dim` is out of range.
template <class M>
[[nodiscard]] WeightNorm<std::remove_cvref_t<M>> weight_norm(M&& layer, const WeightNormOptions& options = {}) {
  static_assert(!detail::has_named_module<M>, GRADWELL_NAMED_MODULE);
  return WeightNorm<std::remove_cvref_t<M>>(static_cast<std::remove_reference_t<M>&&>(layer), options, false);
}

namespace parametrizations {

/// The same, with the keys "parametrizations.weight.original0" and "parametrizations.weight.original1".
template <class M>
[[nodiscard]] WeightNorm<std::remove_cvref_t<M>> weight_norm(M&& layer, const WeightNormOptions& options = {}) {
  static_assert(!detail::has_named_module<M>, GRADWELL_NAMED_MODULE);
  return WeightNorm<std::remove_cvref_t<M>>(static_cast<std::remove_reference_t<M>&&>(layer), options, true);
}

}  // namespace parametrizations
}  // namespace utils
}  // namespace gradwell::nn
