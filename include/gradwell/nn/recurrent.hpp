// RNN, LSTM and GRU.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/nn/recurrent_layers.hpp"

namespace gradwell::nn {

/// Options of `RNN`.
struct RNNOptions {
  std::int64_t num_layers = 1;        ///< the number of stacked layers
  std::string nonlinearity = "tanh";  ///< "tanh" or "relu"
  bool bias = true;                   ///< adds learned biases
  bool batch_first = false;           ///< input and output are [batch, length, features], not [length, batch, features]
  double dropout = 0;                 ///< the dropout probability between layers, in training
  bool bidirectional = false;         ///< also runs backwards in time, and concatenates the two outputs
  Device device = {};                 ///< where the parameters are created
};

/// An Elman network, h = tanh(W_ih x + b_ih + W_hh h + b_hh) or the same with ReLU: `auto [output, h] = rnn(input);`,
/// or `rnn(input, h)` to start from a state other than zeros. The shapes are as for `GRU`.
template <class T = float>
class RNN : public detail::RecurrentLayers<RNN<T>, T, 1, Tensor<T>> {
 public:
  /// Creates the layers for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, the nonlinearity is unknown, or `dropout` is not from 0 to 1.
  RNN(std::int64_t inputs, std::int64_t hidden, const RNNOptions& settings = {})
      : RNN::RecurrentLayers(inputs, hidden,
                             {settings.num_layers, settings.bias, settings.batch_first, settings.dropout,
                              settings.bidirectional, 0, settings.device}),
        nonlinearity(settings.nonlinearity) {
    (void)detail::elman_cell("RNN", nonlinearity);
  }

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] RNN clone_structure() const {
    const RecurrentOptions& own = this->options;
    return {this->input_size,
            this->hidden_size,
            {own.num_layers, nonlinearity, own.bias, own.batch_first, own.dropout, own.bidirectional, own.device}};
  }

  std::string nonlinearity;  ///< "tanh" or "relu"
};

/// Long short-term memory: `auto [output, state] = lstm(input);`, or `lstm(input, state)` to start from a state other
/// than zeros.
/// The input is [length, batch, input_size], or unbatched [length, input_size]. The output has directions * hidden_size
/// features at each step. With a projection, the output and `h` have `proj_size` in place of `hidden_size`.
template <class T = float>
class LSTM : public detail::RecurrentLayers<LSTM<T>, T, 4, std::pair<Tensor<T>, Tensor<T>>> {
 public:
  /// {h, c}: the hidden and cell states, each [layers * directions, batch, features].
  using State = std::pair<Tensor<T>, Tensor<T>>;

  /// Creates the layers for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, `proj_size` is not from 0 to below `hidden`, or `dropout` is not from 0 to 1.
  LSTM(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : LSTM::RecurrentLayers(inputs, hidden, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] LSTM clone_structure() const { return {this->input_size, this->hidden_size, this->options}; }
};

/// Gated recurrent unit: `auto [output, h] = gru(input);`, or `gru(input, h)` to start from a state other than zeros.
/// The input is [length, batch, input_size], or unbatched [length, input_size]. The output has directions * hidden_size
/// features at each step, and `h` is [layers * directions, batch, hidden_size].
template <class T = float>
class GRU : public detail::RecurrentLayers<GRU<T>, T, 3, Tensor<T>> {
 public:
  /// Creates the layers for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, `proj_size` is not 0, or `dropout` is not from 0 to 1.
  GRU(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : GRU::RecurrentLayers(inputs, hidden, settings) {}

  /// A layer with the same settings, for `nn::clone` to fill.
  [[nodiscard]] GRU clone_structure() const { return {this->input_size, this->hidden_size, this->options}; }
};

}  // namespace gradwell::nn
