#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/module.hpp"

namespace gradwell::nn {

struct LinearOptions {
  bool bias = true;
  Device device = {};
};

template <class T = float>
class Linear : public Module {
 public:
  using value_type = T;

  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {})
      : weight(detail::allocate_on<T>("Linear", {out_features, in_features}, options.device).requires_grad_()) {
    if (options.bias) bias = empty<T>({out_features}, options.device).requires_grad_();
    reset_parameters();
  }

  /// Uniform within ±1 / sqrt(in_features), as in PyTorch.
  void reset_parameters() {
    const double bound = in_features() > 0 ? 1 / std::sqrt(static_cast<double>(in_features())) : 0;
    init::uniform_(weight, -bound, bound);
    if (bias.defined()) init::uniform_(bias, -bound, bound);
  }

  // Virtual, so that calling a derived layer reaches its own `forward`, whether that is const or not.
  [[nodiscard]] virtual Tensor<T> forward(const Tensor<T>& input) const { return linear(input, weight, bias); }
  virtual Tensor<T> forward(const Tensor<T>& input) { return std::as_const(*this).forward(input); }

  template <class U>
  Tensor<T> operator()(const Tensor<U>& input) const {
    detail::require_same_type<T, U>();
    return forward(input);
  }
  template <class U>
  Tensor<T> operator()(const Tensor<U>& input) {
    detail::require_same_type<T, U>();
    return forward(input);
  }

  [[nodiscard]] std::int64_t in_features() const { return weight.size(1); }
  [[nodiscard]] std::int64_t out_features() const { return weight.size(0); }

  void members(Members& list) override {
    list.parameter("weight", weight);
    list.parameter("bias", bias);
  }

  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({"in_features=", in_features(), ", out_features=", out_features(), ", bias=", bias.defined()});
  }

  Tensor<T> weight;  ///< [out_features, in_features]
  Tensor<T> bias;    ///< undefined without one
};

}  // namespace gradwell::nn
