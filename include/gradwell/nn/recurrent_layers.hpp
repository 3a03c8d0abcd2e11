// What RNN, LSTM and GRU share: their parameters, and running all layers and directions over a batch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/nn/init.hpp"
#include "gradwell/nn/layer.hpp"
#include "gradwell/nn/packed_sequence.hpp"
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

/// The implementation of `Final`, which is `LSTM` (4 `gates`), `GRU` (3) or `RNN` (1), for all layers and directions.
/// `Given` is the type of the state that the user passes in and gets back.
template <class Final, class T, int gates, class Given>
class RecurrentLayers : public LayerWithOptions<std::pair<Tensor<T>, Given>, Given, Tensor<T>> {
  using Base = LayerWithOptions<std::pair<Tensor<T>, Given>, Given, Tensor<T>>;

 public:
  using value_type = T;                              ///< the element type
  using Packed = nn::utils::rnn::PackedSequence<T>;  ///< sequences of different lengths
  using Base::forward;
  using Base::operator();

  /// The parameters of one layer in one direction, with PyTorch's names and gate order.
  struct Weights {
    Tensor<T> weight_ih;  ///< [gates * hidden_size, the layer's input features]
    Tensor<T> weight_hh;  ///< [gates * hidden_size, proj_size or hidden_size]
    Tensor<T> bias_ih;    ///< [gates * hidden_size]; undefined without biases
    Tensor<T> bias_hh;    ///< [gates * hidden_size]; undefined without biases
    Tensor<T> weight_hr;  ///< [proj_size, hidden_size]; undefined without a projection
  };

  [[nodiscard]] std::pair<Tensor<T>, Given> base_forward(const Tensor<T>& input, const Given& state) const override {
    const bool is_batched = input.ndim() == 3;
    const std::int64_t time = is_batched && options.batch_first ? 1 : 0;
    if ((!is_batched && input.ndim() != 2) || input.size(-1) != input_size || input.size(time) == 0) {
      fail({op, ": the input must be ", options.batch_first ? "[batch, length, " : "[length, batch, ", input_size,
            "] or [length, ", input_size, "], with a length above 0, but has shape ", input.shape()});
    }
    const std::int64_t batch = is_batched ? input.size(1 - time) : 1;
    return run(input, state, is_batched ? Shape{batch} : Shape{}, {}, {},
               [&](const Wide& x, const Weights& own, bool reverse, State& carried) {
                 return recur(x, own, carried, {input.size(time), batch, hidden_size, is_lstm, time == 1, reverse});
               });
  }

  /// Takes each packed sequence through its own steps only, without running hooks. The states are in the order of the
  /// batch before it was packed, and the last ones are those at each sequence's end.
  /// @throws Error unless the data is [steps in all, input_size], and the state fits the batch.
  GRADWELL_LAZY [[nodiscard]] std::pair<Packed, Given> forward(const Packed& input, const Given& state = {}) const {
    check_not_sliced(*this);
    const std::vector<std::int64_t> sizes = checked_batch_sizes(op, input);
    if (input.data.ndim() != 2 || input.data.size(1) != input_size)
      fail({op, ": packed data must be [steps in all, ", input_size, "], but has shape ", input.data.shape()});
    auto [data, last] = run(input.data, state, {sizes[0]}, input.sorted_indices, input.unsorted_indices,
                            [&](const Wide& x, const Weights& own, bool reverse, State& carried) {
                              return recur_packed(x, sizes, own, reverse, carried);
                            });
    return {{data, input.batch_sizes, input.sorted_indices, input.unsorted_indices}, last};
  }
  /// Applies the layer to packed sequences.
  /// @throws Error if the layer is of a derived class, whose own `forward` this might skip.
  GRADWELL_LAZY std::pair<Packed, Given> operator()(const Packed& input, const Given& state = {}) const {
    if (typeid(*this) != typeid(Final))
      fail({this->name(), ": it derives from ", op, ", so call it on packed sequences with nn::call(layer, packed)"});
    return nn::call(*this, input, state);
  }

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

 private:
  /// Half types are computed in float, since the state and the weights' gradients accumulate over all the steps.
  using Wide = Tensor<Widened<T>>;
  /// The hidden state, and an LSTM's cell state.
  using State = std::pair<Wide, Wide>;

  static constexpr bool is_lstm = gates == 4;
  static constexpr const char* op = is_lstm ? "LSTM" : gates == 3 ? "GRU" : "RNN";

  /// Runs `direction(x, weights, reverse, state)` for each layer and direction. It returns the outputs, and updates the
  /// state. `batch` is the states' batch size, or empty. The two permutations, if defined, sort and unsort the states.
  template <class Direction>
  [[nodiscard]] std::pair<Tensor<T>, Given> run(const Tensor<T>& input, const Given& given, const Shape& batch,
                                                const Tensor<std::int64_t>& sorted,
                                                const Tensor<std::int64_t>& unsorted,
                                                const Direction& direction) const {
    const auto first_states = [&](const Tensor<T>& state, std::int64_t width) {
      Shape shape{cells.size(), width};
      if (!batch.empty()) shape.insert(1, batch[0]);
      if (!state.defined()) return unbind(zeros<Widened<T>>(shape, input.device()));
      if (state.shape() != shape)
        fail({op, ": the state ", state.shape(), " does not fit the input ", input.shape(), ": expected ", shape});
      return unbind(widened(sorted.defined() ? index_select(state, 1, sorted) : state));
    };
    const auto last_states = [&](const std::vector<Wide>& states) {
      return cast<T>(unsorted.defined() ? index_select(stack(states), 1, unsorted) : stack(states));
    };
    std::vector<Wide> hidden;
    std::vector<Wide> memory(cells.size());
    if constexpr (is_lstm) {
      hidden = first_states(given.first, outputs());
      memory = first_states(given.second, hidden_size);
    } else {
      hidden = first_states(given, outputs());
    }

    Wide x = widened(input);
    for (std::size_t cell = 0; cell < cells.size();) {
      if (cell > 0) x = dropout(x, options.dropout, {this->is_training()});
      std::vector<Wide> sides;
      for (std::int64_t side = 0; side < directions(); ++side, ++cell) {
        State carried{hidden[cell], memory[cell]};
        sides.push_back(direction(x, cells[cell], side == 1, carried));
        std::tie(hidden[cell], memory[cell]) = carried;
      }
      x = sides.size() == 1 ? sides[0] : cat(sides, -1);
    }
    if constexpr (is_lstm) {
      return {cast<T>(x), {last_states(hidden), last_states(memory)}};
    } else {
      return {cast<T>(x), last_states(hidden)};
    }
  }

  [[nodiscard]] Wide recur(const Wide& x, const Weights& own, State& carried, const RecurrenceParameters& how) const {
    using K = Kernels<Widened<T>>;
    const RecurrenceInputs::Tensors given{x,
                                          widened(own.weight_ih),
                                          widened(own.bias_ih),
                                          widened(own.weight_hh),
                                          widened(own.bias_hh),
                                          carried.first,
                                          carried.second};
    RecurrenceOutputs made;
    if constexpr (gates == 1) {
      made = recur_cells<K>(elman_cell(op, static_cast<const Final&>(*this).nonlinearity), given, {}, how);
    } else {
      made = recur_impl<K>(given, widened(own.weight_hr), how);
    }
    carried = {typed<Widened<T>>(made[1]), typed<Widened<T>>(made[2])};
    return typed<Widened<T>>(made[0]);
  }

  /// Consecutive steps with the same batch size are an ordinary [steps, batch, features] tensor, so each such span
  /// takes one launch. The sequences that it does not reach keep their state.
  [[nodiscard]] Wide recur_packed(const Wide& x, const std::vector<std::int64_t>& sizes, const Weights& own,
                                  bool reverse, State& carried) const {
    std::vector<std::int64_t> batches;
    std::vector<std::int64_t> rows;
    for (const std::int64_t size : sizes) {
      if (batches.empty() || batches.back() != size) {
        batches.push_back(size);
        rows.push_back(0);
      }
      rows.back() += size;
    }
    std::vector<Wide> spans = split(x, rows);
    for (std::size_t turn = 0; turn < spans.size(); ++turn) {
      const std::size_t at = reverse ? spans.size() - 1 - turn : turn;
      const std::int64_t batch = batches[at];
      const std::int64_t steps = rows[at] / batch;
      State active{slice(carried.first, 0, 0, batch), is_lstm ? slice(carried.second, 0, 0, batch) : Wide{}};
      const Wide span = reshape(spans[at], {steps, batch, x.size(1)});
      spans[at] = flatten(recur(span, own, active, {steps, batch, hidden_size, is_lstm, false, reverse}), 0, 1);
      carried.first = cat({active.first, slice(carried.first, 0, batch)});
      if (is_lstm) carried.second = cat({active.second, slice(carried.second, 0, batch)});
    }
    return cat(spans);
  }

  [[nodiscard]] std::int64_t directions() const { return options.bidirectional ? 2 : 1; }
  [[nodiscard]] std::int64_t outputs() const { return options.proj_size > 0 ? options.proj_size : hidden_size; }
};

}  // namespace detail
}  // namespace gradwell
