// Layers with no weights, which therefore take any element type.
#pragma once

#include <cstdint>
#include <string>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/elementwise/activations.hpp"
#include "gradwell/ops/random/dropout.hpp"

namespace gradwell::nn {

#define GRADWELL_FUNCTION_MODULE(Name, Element, expression)               \
  struct Name : Callable<Name> {                                          \
    /** Applies the function to each element. */                          \
    template <class T>                                                    \
    [[nodiscard]] Tensor<Element> forward(const Tensor<T>& input) const { \
      return expression;                                                  \
    }                                                                     \
  };

/// Returns its input unchanged.
GRADWELL_FUNCTION_MODULE(Identity, T, input)
/// `relu` as a module: max(x, 0).
GRADWELL_FUNCTION_MODULE(ReLU, T, relu(input))
/// `sigmoid` as a module: 1 / (1 + exp(-x)).
GRADWELL_FUNCTION_MODULE(Sigmoid, detail::Fractional<T>, sigmoid(input))
/// `silu` as a module: x * sigmoid(x).
GRADWELL_FUNCTION_MODULE(SiLU, T, silu(input))
/// `tanh` as a module.
GRADWELL_FUNCTION_MODULE(Tanh, detail::Fractional<T>, tanh(input))
#undef GRADWELL_FUNCTION_MODULE

#define GRADWELL_DIM_MODULE(Name, function)                                                       \
  struct Name : Callable<Name> {                                                                  \
    /** Normalizes over the dimension `along`. */                                                 \
    explicit Name(std::int64_t along) : dim(along) {}                                             \
    /** The result has the shape of `input`. @throws Error if `dim` is out of range. */           \
    template <class T>                                                                            \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                               \
      return function(input, dim);                                                                \
    }                                                                                             \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({"dim=", dim}); } \
    /** A layer with the same settings, for `nn::clone`. */                                       \
    [[nodiscard]] Name clone_structure() const { return Name(dim); }                              \
    /** The dimension to normalize over. Negative values count from the end. */                   \
    std::int64_t dim;                                                                             \
  };

/// `softmax` as a module: turns logits into probabilities along one dimension.
GRADWELL_DIM_MODULE(Softmax, softmax)
/// `log_softmax` as a module: turns logits into log-probabilities along one dimension.
GRADWELL_DIM_MODULE(LogSoftmax, log_softmax)
#undef GRADWELL_DIM_MODULE

#define GRADWELL_ACTIVATION_MODULE(Name, Settings, field, initial, function) \
  struct Name : Callable<Name> {                                             \
    Name() = default;                                                        \
    /** Uses `settings` for every call. */                                   \
    explicit Name(Settings settings) : field(std::move(settings)) {}         \
    /** Applies the function to each element. */                             \
    template <class T>                                                       \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {          \
      return function(input, field);                                         \
    }                                                                        \
    /** A layer with the same settings, for `nn::clone`. */                  \
    [[nodiscard]] Name clone_structure() const { return Name(field); }       \
    /** Passed to the function after the input. */                           \
    Settings field = initial;                                                \
  };
/// `gelu` as a module: x times the standard normal distribution function of x.
GRADWELL_ACTIVATION_MODULE(GELU, GELUOptions, options, {}, gelu)
/// `elu` as a module: x where it is positive, and alpha * (exp(x) - 1) elsewhere.
GRADWELL_ACTIVATION_MODULE(ELU, ELUOptions, options, {}, elu)
/// `softplus` as a module: log(1 + exp(beta * x)) / beta.
GRADWELL_ACTIVATION_MODULE(Softplus, SoftplusOptions, options, {}, softplus)
/// `leaky_relu` as a module: x where it is positive, and `negative_slope` * x elsewhere. The default slope is 0.01.
GRADWELL_ACTIVATION_MODULE(LeakyReLU, double, negative_slope, 0.01, leaky_relu)
#undef GRADWELL_ACTIVATION_MODULE

#define GRADWELL_DROPOUT_MODULE(Name, function)                                                  \
  struct Name : Callable<Name> {                                                                 \
    Name() = default;                                                                            \
    /** Sets `p`. @throws Error unless `probability` is from 0 to 1. */                          \
    explicit Name(double probability) : p(probability) { detail::check_dropout_probability(p); } \
    /** Applies dropout in training mode. In eval mode, the values are unchanged. */             \
    template <class T>                                                                           \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                              \
      return function(input, p, {.training = is_training()});                                    \
    }                                                                                            \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({"p=", p}); }    \
    [[nodiscard]] bool depends_on_mode() const override { return true; }                         \
    /** A layer with the same settings, for `nn::clone`. */                                      \
    [[nodiscard]] Name clone_structure() const { return Name(p); }                               \
    /** The probability of zeroing. */                                                           \
    double p = 0.5;                                                                              \
  };
/// In training mode, zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
GRADWELL_DROPOUT_MODULE(Dropout, dropout)
/// In training mode, zeroes each channel of [batch, channels, ...] with probability `p`, and scales the others by 1 /
/// (1 - p).
GRADWELL_DROPOUT_MODULE(Dropout2d, dropout2d)
/// `Dropout2d` for [batch, channels, length], which may lack the batch.
GRADWELL_DROPOUT_MODULE(Dropout1d, dropout1d)
/// `Dropout2d` for [batch, channels, depth, height, width], which may lack the batch.
GRADWELL_DROPOUT_MODULE(Dropout3d, dropout3d)
#undef GRADWELL_DROPOUT_MODULE

/// `flatten` as a module. By default it merges all dimensions but the batch.
struct Flatten : Callable<Flatten> {
  Flatten() = default;
  /// Merges the dimensions from `start` to `end`, inclusive. Negative values count from the end.
  explicit Flatten(std::int64_t start, std::int64_t end = -1) : start_dim(start), end_dim(end) {}

  /// `input` with the dimensions from `start_dim` to `end_dim` merged into one.
  template <class T>
  [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {
    return flatten(input, start_dim, end_dim);
  }
  [[nodiscard]] std::string extra_repr() const override {
    return detail::join({"start_dim=", start_dim, ", end_dim=", end_dim});
  }

  /// A layer with the same settings, for `nn::clone`.
  [[nodiscard]] Flatten clone_structure() const { return Flatten(start_dim, end_dim); }

  std::int64_t start_dim = 1;  ///< the first dimension to merge
  std::int64_t end_dim = -1;   ///< the last dimension to merge
};

}  // namespace gradwell::nn
