#pragma once

#include <string>
#include <utility>

#include "gradwell/nn/call.hpp"
#include "gradwell/nn/clone.hpp"

namespace gradwell::detail {

/// The base of a wrapper that computes one of a layer's parameters at each call, as `Derived::weight_for_call()`.
/// A call runs a temporary copy of the layer, which shares its other tensors. Assigning the weight to the layer itself
/// would race with other threads' calls.
template <class Derived, class M>
class Reparametrized : public nn::Callable<Derived> {
 public:
  using value_type = typename ElementOfModules<M>::type;  ///< the element type

  /// Computes the weight, and calls the layer with it.
  template <class... Arguments>
  nn::CallResult<M, Arguments...> forward(Arguments&&... arguments) const {
    M layer = Copier(true).copy(module);
    (void)Copier::exchange_parameter(op_, layer, weight_name_, static_cast<const Derived&>(*this).weight_for_call());
    return nn::call(layer, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] std::string name() const override { return module.name(); }
  [[nodiscard]] std::string extra_repr() const override { return description_; }

  M module;  ///< the layer, with its other parameters; the computed one is undefined in it

 protected:
  using Weight = Tensor<value_type>;

  /// `is_parametrization` picks the keys of `torch.nn.utils.parametrizations`.
  Reparametrized(const char* op, M&& layer, std::string weight_name, bool is_parametrization)
      : module(std::move(layer)),
        op_(op),
        weight_name_(std::move(weight_name)),
        description_(join({module.extra_repr(), ", ", op, "=", weight_name_})),
        is_parametrization_(is_parametrization) {}
  /// Copies the settings.
  Reparametrized(const Reparametrized& other, M&& layer)
      : module(std::move(layer)),
        op_(other.op_),
        weight_name_(other.weight_name_),
        description_(other.description_),
        is_parametrization_(other.is_parametrization_) {}

  /// Moves the weight out of the layer.
  Weight take_weight() {
    if (!module.is_training()) this->eval();
    const AnyTensor weight = Copier::exchange_parameter(op_, module, weight_name_, {});
    if (!weight.defined()) fail({op_, ": ", module.name(), "'s \"", weight_name_, "\" is undefined or quantized"});
    return weight.as<value_type>();
  }

  /// Moves the layer out, with the values of `weight` as a plain parameter.
  M release(const Weight& weight, bool trains) {
    (void)Copier::exchange_parameter(op_, module, weight_name_, weight.detach().requires_grad_(trains));
    return std::move(module);
  }

  [[nodiscard]] bool is_parametrization() const { return is_parametrization_; }
  [[nodiscard]] std::string key(const char* suffix, const char* in_parametrization) const {
    return is_parametrization_ ? join({"parametrizations.", weight_name_, ".", in_parametrization})
                               : weight_name_ + suffix;
  }

 private:
  using Copier = Cloner<Lazy<void, M>>;

  const char* op_;
  std::string weight_name_;
  std::string description_;
  bool is_parametrization_;
};

}  // namespace gradwell::detail
