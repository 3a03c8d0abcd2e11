// LSTM and GRU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/random/dropout.hpp"
#include "gradwell/ops/recurrent/recurrent.hpp"

namespace gradwell {
namespace nn {

/// Options of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t num_layers = 1;  ///< the number of stacked layers
  bool bias = true;             ///< gives the gates biases
  bool batch_first = false;     ///< input and output are [batch, length, features], not [length, batch, features]
  double dropout = 0;           ///< the dropout probability between layers, in training
  bool bidirectional = false;   ///< also runs backwards in time, and concatenates the two outputs
  std::int64_t proj_size = 0;   ///< above 0, projects the hidden state to this size; only for LSTM
  Device device = {};           ///< where the parameters are created
};

}  // namespace nn

namespace detail {

/// The implementation of `LSTM` (4 `gates`) and `GRU` (3), for all layers and directions. `Given` is the type of the
/// state that the user passes in and gets back.
template <class T, int gates, class Given>
class RecurrentLayers : public LayerWithOptions<std::pair<Tensor<T>, Given>, Given, Tensor<T>> {
 public:
  using value_type = T;  ///< the element type

  /// The parameters of one layer in one direction, with PyTorch's names and gate order.
  struct Weights {
    Tensor<T> weight_ih;  ///< [gates * hidden_size, the layer's input features]
    Tensor<T> weight_hh;  ///< [gates * hidden_size, proj_size or hidden_size]
    Tensor<T> bias_ih;    ///< [gates * hidden_size]; undefined without biases
    Tensor<T> bias_hh;    ///< [gates * hidden_size]; undefined without biases
    Tensor<T> weight_hr;  ///< [proj_size, hidden_size]; undefined without a projection
  };

  /// Draws every parameter uniformly from ±1 / sqrt(hidden_size), as in PyTorch.
  void reset_parameters() {
    const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
    for (const Tensor<T>& parameter : this->template parameters<T>()) nn::init::uniform_(parameter, -bound, bound);
  }

  void members(nn::Members& list) override {
    for (std::int64_t i = 0; const Weights& cell : cells) {
      const std::string ending = join({"_l", i / directions(), i % directions() == 1 ? "_reverse" : ""});
      list.parameter("weight_ih" + ending, cell.weight_ih);
      list.parameter("weight_hh" + ending, cell.weight_hh);
      list.parameter("bias_ih" + ending, cell.bias_ih);
      list.parameter("bias_hh" + ending, cell.bias_hh);
      list.parameter("weight_hr" + ending, cell.weight_hr);
      ++i;
    }
  }

  [[nodiscard]] std::string extra_repr() const override {
    return join({input_size, ", ", hidden_size, ", num_layers=", options.num_layers,
                 ", bidirectional=", options.bidirectional});
  }

  std::int64_t input_size;       ///< the features of the input
  std::int64_t hidden_size;      ///< the features of the state, before any projection
  nn::RecurrentOptions options;  ///< the options given to the constructor
  std::vector<Weights> cells;    ///< indexed by layer * directions + direction

 protected:
  /// The hidden state, and an LSTM's cell state.
  using State = std::pair<Tensor<T>, Tensor<T>>;

  RecurrentLayers(std::int64_t inputs, std::int64_t hidden, const nn::RecurrentOptions& settings)
      : input_size(inputs), hidden_size(hidden), options(settings) {
    if (inputs < 1 || hidden < 1 || options.num_layers < 1)
      fail({op, ": input_size, hidden_size and num_layers must be 1 or more, but are ", inputs, ", ", hidden, " and ",
            options.num_layers});
    if (options.proj_size < 0 || options.proj_size >= (is_lstm ? hidden : 1))
      fail({op, ": proj_size must be ", is_lstm ? "from 0 to below hidden_size" : "0", ", but is ", options.proj_size});
    check_dropout_probability(options.dropout);
    const auto parameter = [&](bool exists, const Shape& shape) {
      return exists ? allocate_on<T>(op, shape, options.device).requires_grad_() : Tensor<T>{};
    };
    for (std::int64_t i = 0; i < options.num_layers * directions(); ++i) {
      cells.push_back({parameter(true, {gates * hidden, i < directions() ? inputs : directions() * outputs()}),
                       parameter(true, {gates * hidden, outputs()}), parameter(options.bias, {gates * hidden}),
                       parameter(options.bias, {gates * hidden}),
                       parameter(options.proj_size > 0, {options.proj_size, hidden})});
    }
    reset_parameters();
  }

  [[nodiscard]] std::pair<Tensor<T>, State> run(const Tensor<T>& input, const State& given) const {
    const bool is_batched = input.ndim() == 3;
    const std::int64_t time = is_batched && options.batch_first ? 1 : 0;
    if ((!is_batched && input.ndim() != 2) || input.size(-1) != input_size || input.size(time) == 0) {
      fail({op, ": the input must be ", options.batch_first ? "[batch, length, " : "[length, batch, ", input_size,
            "] or [length, ", input_size, "], with a length above 0, but has shape ", input.shape()});
    }
    const auto first_states = [&](const Tensor<T>& state, std::int64_t width) {
      Shape shape{cells.size(), width};
      if (is_batched) shape.insert(1, input.size(1 - time));
      if (state.defined() && state.shape() != shape)
        fail({op, ": the state ", state.shape(), " does not fit the input ", input.shape(), ": expected ", shape});
      return unbind(state.defined() ? widened(state) : zeros<Widened<T>>(shape, input.device()));
    };
    std::vector<Wide> hidden = first_states(given.first, outputs());
    std::vector<Wide> memory = is_lstm ? first_states(given.second, hidden_size) : std::vector<Wide>(cells.size());

    Wide x = widened(input);
    for (std::size_t cell = 0; cell < cells.size();) {
      if (cell > 0) x = dropout(x, options.dropout, {this->is_training()});
      std::vector<Wide> sides;
      for (std::int64_t side = 0; side < directions(); ++side, ++cell) {
        const Weights& own = cells[cell];
        const RecurrenceOutputs made = recur_impl<Kernels<Widened<T>>>(
            {x, widened(own.weight_ih), widened(own.bias_ih), widened(own.weight_hh), widened(own.bias_hh),
             hidden[cell], memory[cell]},
            widened(own.weight_hr),
            {input.size(time), is_batched ? input.size(1 - time) : 1, hidden_size, is_lstm, time == 1, side == 1});
        sides.push_back(typed<Widened<T>>(made[0]));
        hidden[cell] = typed<Widened<T>>(made[1]);
        memory[cell] = typed<Widened<T>>(made[2]);
      }
      x = sides.size() == 1 ? sides[0] : cat(sides, -1);
    }
    return {cast<T>(x), {cast<T>(stack(hidden)), is_lstm ? cast<T>(stack(memory)) : Tensor<T>{}}};
  }

 private:
  /// Half types are computed in float, since the state and the weights' gradients accumulate over all the steps.
  using Wide = Tensor<Widened<T>>;

  static constexpr bool is_lstm = gates == 4;
  static constexpr const char* op = is_lstm ? "LSTM" : "GRU";

  [[nodiscard]] std::int64_t directions() const { return options.bidirectional ? 2 : 1; }
  [[nodiscard]] std::int64_t outputs() const { return options.proj_size > 0 ? options.proj_size : hidden_size; }
};

}  // namespace detail

namespace nn {

/// Long short-term memory: `auto [output, state] = lstm(input);`, or `lstm(input, state)` to start from a state other
/// than zeros.
/// The input is [length, batch, input_size], or unbatched [length, input_size]. The output has directions * hidden_size
/// features at each step. With a projection, the output and `h` have `proj_size` in place of `hidden_size`.
template <class T = float>
class LSTM : public detail::RecurrentLayers<T, 4, std::pair<Tensor<T>, Tensor<T>>> {
 public:
  /// {h, c}: the hidden and cell states, each [layers * directions, batch, features].
  using State = std::pair<Tensor<T>, Tensor<T>>;

  /// Creates the layers for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, `proj_size` is not from 0 to below `hidden`, or `dropout` is not from 0 to 1.
  LSTM(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : LSTM::RecurrentLayers(inputs, hidden, settings) {}

  [[nodiscard]] std::pair<Tensor<T>, State> base_forward(const Tensor<T>& input, const State& state) const override {
    return this->run(input, state);
  }
};

/// Gated recurrent unit: `auto [output, h] = gru(input);`, or `gru(input, h)` to start from a state other than zeros.
/// The input is [length, batch, input_size], or unbatched [length, input_size]. The output has directions * hidden_size
/// features at each step, and `h` is [layers * directions, batch, hidden_size].
template <class T = float>
class GRU : public detail::RecurrentLayers<T, 3, Tensor<T>> {
 public:
  /// Creates the layers for `inputs` features and a state of `hidden` features.
  /// @throws Error if a size is below 1, `proj_size` is not 0, or `dropout` is not from 0 to 1.
  GRU(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : GRU::RecurrentLayers(inputs, hidden, settings) {}

  [[nodiscard]] std::pair<Tensor<T>, Tensor<T>> base_forward(const Tensor<T>& input,
                                                             const Tensor<T>& state) const override {
    const auto [output, last] = this->run(input, {state, {}});
    return {output, last.first};
  }
};

}  // namespace nn
}  // namespace gradwell
