// Spectral normalization (Miyato, Kataoka, Koyama and Yoshida, 2018).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "gradwell/nn/reparametrized.hpp"

namespace gradwell::nn {

/// Options of `spectral_norm`.
struct SpectralNormOptions {
  std::string name = "weight";          ///< the parameter to normalize
  std::int64_t n_power_iterations = 1;  ///< steps that refine the singular vectors at each call in training mode
  double eps = 1e-12;                   ///< the least norm that a singular vector is divided by
  /// The dimension of the outputs, which become the matrix's rows; by default 0, or 1 for a transposed convolution.
  std::optional<std::int64_t> dim = {};
};

/// A layer whose weight is `weight_orig` over an estimate of its largest singular value. `utils::spectral_norm` makes
/// one.
template <class M>
class SpectralNorm : public detail::Reparametrized<SpectralNorm<M>, M> {
  using Base = detail::Reparametrized<SpectralNorm, M>;
  using T = typename Base::value_type;
  using Wide = Tensor<detail::Widened<T>>;

 public:
  /// Takes ownership of `layer`, and draws the first singular vectors.
  /// @param layer  A module that `nn::clone` can copy.
  /// @param options  Which weight, and how its norm is estimated.
  /// @param as_parametrization  Follows `torch.nn.utils.parametrizations.spectral_norm`: it has other keys, updates
  /// the vectors in the other order, starts with 15 steps, and divides a weight of one dimension by its exact norm.
  /// @throws Error if the layer has no such parameter, `dim` is out of range, or `n_power_iterations` is below 1.
  explicit SpectralNorm(M&& layer, const SpectralNormOptions& options = {}, bool as_parametrization = false)
      : Base("spectral_norm", std::move(layer), options.name, as_parametrization),
        steps_(options.n_power_iterations),
        eps_(options.eps) {
    if (steps_ < 1) detail::fail({"spectral_norm: n_power_iterations must be 1 or more, but is ", steps_});
    weight_orig = this->take_weight();
    dim_ = detail::wrap_dim("spectral_norm", options.dim.value_or(is_transposed() ? 1 : 0), weight_orig.shape());
    if (as_parametrization && weight_orig.ndim() == 1) return;
    const NoGrad no_grad;
    const Wide matrix = as_matrix();
    weight_u = cast<T>(unit(randn<detail::Widened<T>>({matrix.size(0)}, matrix.device())));
    weight_v = cast<T>(unit(randn<detail::Widened<T>>({matrix.size(1)}, matrix.device())));
    if (as_parametrization) iterate(15);
  }

  /// The normalized weight, with its gradient history. Unlike a call, it does not refine the singular vectors.
  [[nodiscard]] Tensor<T> weight() const {
    if (!weight_u.defined()) return cast<T>(unit(detail::widened(weight_orig)));
    // Copies, since the next call changes the vectors in place, maybe before this one's backward pass.
    const Wide sigma = sum(detail::widened(weight_u).clone() * matmul(as_matrix(), detail::widened(weight_v).clone()));
    return cast<T>(detail::widened(weight_orig) / sigma);
  }

  /// The plain layer, with the present weight as its parameter: `std::move(layer).remove()`.
  [[nodiscard]] M remove() && { return this->release(weight(), weight_orig.requires_grad()); }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] SpectralNorm clone_structure() const { return {*this, detail::structure_of(this->module)}; }

  void members(Members& list) override {
    this->module.members(list);
    list.parameter(this->key("_orig", "original"), weight_orig);
    list.buffer(this->key("_u", "0._u"), weight_u);
    list.buffer(this->key("_v", "0._v"), weight_v);
  }

  Tensor<T> weight_orig;  ///< the weight before it is normalized
  Tensor<T> weight_u;     ///< the estimate of the first left singular vector
  Tensor<T> weight_v;     ///< the estimate of the first right singular vector

 private:
  friend Base;

  SpectralNorm(const SpectralNorm& other, M&& layer)
      : Base(other, std::move(layer)), steps_(other.steps_), eps_(other.eps_), dim_(other.dim_) {}

  static constexpr bool is_transposed() {
    return requires(const M& layer) { layer.options.output_padding; };
  }

  [[nodiscard]] Tensor<T> weight_for_call() const {
    if (this->is_training() && weight_u.defined()) iterate(steps_);
    return weight();
  }

  [[nodiscard]] Wide as_matrix() const {
    Dims order{dim_};
    for (std::int64_t dim = 0; dim < weight_orig.ndim(); ++dim) {
      if (dim != dim_) order.push_back(dim);
    }
    return reshape(permute(detail::widened(weight_orig), order), {weight_orig.size(dim_), -1});
  }

  [[nodiscard]] Wide unit(const Wide& vector) const { return vector / maximum(norm(vector), eps_); }

  void iterate(std::int64_t steps) const {
    const NoGrad no_grad;
    const Wide matrix = as_matrix();
    const auto update_u = [&] { weight_u.copy_(cast<T>(unit(matmul(matrix, detail::widened(weight_v))))); };
    for (std::int64_t step = 0; step < steps; ++step) {
      if (this->is_parametrization()) update_u();
      weight_v.copy_(cast<T>(unit(matmul(detail::widened(weight_u), matrix))));
      if (!this->is_parametrization()) update_u();
    }
  }

  std::int64_t steps_;
  double eps_;
  std::int64_t dim_ = 0;
};

namespace utils {

/// Wraps a layer in spectral normalization, with the keys "weight_orig", "weight_u" and "weight_v":
/// `auto critic = spectral_norm(nn::Linear(8, 1));`. Unlike PyTorch's, it takes ownership of the layer.
/// @throws Error if the layer has no such parameter, `dim` is out of range, or `n_power_iterations` is below 1.
template <class M>
[[nodiscard]] SpectralNorm<std::remove_cvref_t<M>> spectral_norm(M&& layer, const SpectralNormOptions& options = {}) {
  static_assert(!detail::has_named_module<M>, GRADWELL_NAMED_MODULE);
  return SpectralNorm<std::remove_cvref_t<M>>(static_cast<std::remove_reference_t<M>&&>(layer), options, false);
}

namespace parametrizations {

/// The same, with the keys "parametrizations.weight.original", "parametrizations.weight.0._u" and "..._v". Its estimate
/// is good from the first call.
template <class M>
[[nodiscard]] SpectralNorm<std::remove_cvref_t<M>> spectral_norm(M&& layer, const SpectralNormOptions& options = {}) {
  static_assert(!detail::has_named_module<M>, GRADWELL_NAMED_MODULE);
  return SpectralNorm<std::remove_cvref_t<M>>(static_cast<std::remove_reference_t<M>&&>(layer), options, true);
}

}  // namespace parametrizations
}  // namespace utils
}  // namespace gradwell::nn
