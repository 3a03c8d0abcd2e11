#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gradwell/nn/containers.hpp"

namespace gradwell::nn {

/// The activation between the layers of an `MLP`: `relu`, `tanh` or `sigmoid`.
enum class Activation : std::uint8_t { relu, tanh, sigmoid };

/// Options of `MLP`.
struct MLPOptions {
  Activation activation = Activation::relu;  ///< follows each Linear layer but the last
  double dropout = 0;                        ///< above 0, a Dropout layer follows each activation
  bool bias = true;                          ///< gives each Linear layer a bias
};

/// A multilayer perceptron: Linear layers with an activation between each pair, and none after the last.
template <class T = float>
class MLP : public Sequential<T> {
 public:
  /// Builds the layers from their widths, input first: `MLP<>({784, 128, 10})`.
  /// @throws Error if there are fewer than two sizes, or `dropout` is not from 0 to 1.
  explicit MLP(const std::vector<std::int64_t>& sizes, const MLPOptions& options = {}) {
    if (sizes.size() < 2) detail::fail({"MLP: expected at least an input and an output size, got ", Shape(sizes)});
    detail::check_dropout_probability(options.dropout);
    for (std::size_t i = 1; i < sizes.size(); ++i) {
      this->push_back(Linear<T>(sizes[i - 1], sizes[i], {.bias = options.bias}));
      if (i + 1 == sizes.size()) break;
      if (options.activation == Activation::relu) this->push_back(ReLU());
      if (options.activation == Activation::tanh) this->push_back(Tanh());
      if (options.activation == Activation::sigmoid) this->push_back(Sigmoid());
      if (options.dropout > 0) this->push_back(Dropout(options.dropout));
    }
  }

  /// A model with the same layers, for `nn::clone` to fill.
  [[nodiscard]] MLP clone_structure() const { return this->with_same_items(MLP()); }

 private:
  MLP() = default;
};

}  // namespace gradwell::nn
