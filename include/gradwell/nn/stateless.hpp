// Layers with no weights, which therefore take any element type.
#pragma once

#include <cstdint>
#include <string>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/elementwise/activations.hpp"
#include "gradwell/ops/random/dropout.hpp"

namespace gradwell::nn {

#define GRADWELL_FUNCTION_MODULE(Name, expression)             \
  struct Name : Callable<Name> {                               \
    template <class T>                                         \
    [[nodiscard]] auto forward(const Tensor<T>& input) const { \
      return expression;                                       \
    }                                                          \
  };

GRADWELL_FUNCTION_MODULE(Identity, input)
GRADWELL_FUNCTION_MODULE(ReLU, relu(input))
GRADWELL_FUNCTION_MODULE(Sigmoid, sigmoid(input))
GRADWELL_FUNCTION_MODULE(SiLU, silu(input))
GRADWELL_FUNCTION_MODULE(Tanh, tanh(input))
#undef GRADWELL_FUNCTION_MODULE

#define GRADWELL_DIM_MODULE(Name, function)                                                       \
  struct Name : Callable<Name> {                                                                  \
    explicit Name(std::int64_t along) : dim(along) {}                                             \
    template <class T>                                                                            \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                               \
      return function(input, dim);                                                                \
    }                                                                                             \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({"dim=", dim}); } \
    std::int64_t dim;                                                                             \
  };

GRADWELL_DIM_MODULE(Softmax, softmax)
GRADWELL_DIM_MODULE(LogSoftmax, log_softmax)
#undef GRADWELL_DIM_MODULE

#define GRADWELL_ACTIVATION_MODULE(Name, Settings, field, initial, function) \
  struct Name : Callable<Name> {                                             \
    Name() = default;                                                        \
    explicit Name(Settings settings) : field(std::move(settings)) {}         \
    template <class T>                                                       \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {          \
      return function(input, field);                                         \
    }                                                                        \
    Settings field = initial;                                                \
  };
GRADWELL_ACTIVATION_MODULE(GELU, GELUOptions, options, {}, gelu)
GRADWELL_ACTIVATION_MODULE(ELU, ELUOptions, options, {}, elu)
GRADWELL_ACTIVATION_MODULE(Softplus, SoftplusOptions, options, {}, softplus)
GRADWELL_ACTIVATION_MODULE(LeakyReLU, double, negative_slope, 0.01, leaky_relu)
#undef GRADWELL_ACTIVATION_MODULE

#define GRADWELL_DROPOUT_MODULE(Name, function)                                                  \
  struct Name : Callable<Name> {                                                                 \
    Name() = default;                                                                            \
    explicit Name(double probability) : p(probability) { detail::check_dropout_probability(p); } \
    template <class T>                                                                           \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                              \
      return function(input, p, {.training = is_training()});                                    \
    }                                                                                            \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({"p=", p}); }    \
    [[nodiscard]] bool depends_on_mode() const override { return true; }                         \
    double p = 0.5;                                                                              \
  };
GRADWELL_DROPOUT_MODULE(Dropout, dropout)
GRADWELL_DROPOUT_MODULE(Dropout2d, dropout2d)
#undef GRADWELL_DROPOUT_MODULE

struct Flatten : Callable<Flatten> {
  Flatten() = default;
  explicit Flatten(std::int64_t start, std::int64_t end = -1) : start_dim(start), end_dim(end) {}

  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return flatten(input, start_dim, end_dim);
  }
  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({"start_dim=", start_dim, ", end_dim=", end_dim});
  }

  std::int64_t start_dim = 1;
  std::int64_t end_dim = -1;
};

}  // namespace gradwell::nn
