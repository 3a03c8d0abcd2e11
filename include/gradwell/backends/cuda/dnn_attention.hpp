// Describes attention to cuDNN, as the graph of products, reductions and pointwise operations that its fused engines
// recognize. They match the operations and their order, so an equivalent formula may find no engine.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "gradwell/backends/cuda/dnn_plan.hpp"

namespace gradwell::detail::cuda {

/// Earlier releases have faults in these engines.
inline bool has_fused_attention() { return cudnnGetVersion() >= 91400; }

/// Everything that a plan depends on: the key of the plan cache.
struct DnnAttention {
  /// A tensor's id is its role.
  enum Role : std::uint8_t {
    // In the half type. A key or a value may serve several heads.
    query,
    key,
    value,
    output,
    bias,
    grad_output,
    grad_query,
    grad_key,
    grad_value,
    // Float and row-major. The last two are working space for the backward pass.
    statistics,
    row_sums,
    query_sums,
    // On the host.
    scale,
    offset,
    minus_infinity,
    one,
  };

  /// [batch, heads, rows, columns]. An absent operand has sizes of 0.
  struct Operand {
    std::array<std::int64_t, 4> sizes;
    std::array<std::int64_t, 4> strides;

    auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  std::array<Operand, statistics> operands;
  std::int64_t causal_offset;  ///< -1 if it is not causal
  DType dtype;
  bool must_repeat;

  auto operator<=>(const DnnAttention&) const = default;  // NOLINT(modernize-use-nullptr)

  [[nodiscard]] bool has(Role role) const { return operands[role].sizes[0] > 0; }
  /// The faster backward pass adds to the query's gradient atomically, in float. The other keeps all the scores'
  /// gradients in its workspace.
  [[nodiscard]] bool adds_atomically() const { return has(grad_query) && !must_repeat; }

  /// Up to cuDNN 9.15.0, the backward pass is wrong for a ragged last tile of keys.
  [[nodiscard]] bool is_trusted() const {
    return !has(grad_query) || operands[key].sizes[2] % 128 == 0 || cudnnGetVersion() > 91500;
  }

  [[nodiscard]] std::vector<Role> roles() const {
    std::vector<Role> all{statistics, scale};
    for (int role = 0; role < statistics; ++role) {
      if (has(static_cast<Role>(role))) all.push_back(static_cast<Role>(role));
    }
    if (has(grad_query)) all.insert(all.end(), {row_sums, one});
    if (adds_atomically()) all.push_back(query_sums);
    if (causal_offset >= 0) all.push_back(minus_infinity);
    if (causal_offset > 0) all.push_back(offset);
    return all;
  }

  [[nodiscard]] EngineRules rules() const {
    return {.workspace_limit = std::numeric_limits<std::int64_t>::max(),
            .is_half = true,
            .allows_tensor_cores = true,
            .allows_compiling = true,
            .must_repeat = must_repeat};
  }

  inline void describe(DnnGraph& graph) const;
};

class AttentionGraph {
 public:
  using enum DnnAttention::Role;

  AttentionGraph(DnnGraph& graph, const DnnAttention& problem) : graph_(graph), problem_(problem) {}

  void forward() {
    const DnnTensor scores = causally_masked(biased_scores());
    const DnnTensor largest = graph_.reduce(graph_.inner(per_row_), CUDNN_REDUCE_TENSOR_MAX, scores);
    const DnnTensor powers = map(CUDNN_POINTWISE_EXP, {map(CUDNN_POINTWISE_SUB, {scores, largest})});
    const DnnTensor totals = graph_.reduce(graph_.inner(per_row_), CUDNN_REDUCE_TENSOR_ADD, powers);
    graph_.pointwise(statistics_, CUDNN_POINTWISE_ADD, {largest, map(CUDNN_POINTWISE_LOG, {totals})});
    const DnnTensor weights = graph_.pointwise(graph_.inner(per_score_, half_), CUDNN_POINTWISE_DIV, {powers, totals});
    graph_.multiply(operand(output), weights, operand(value));
  }

  void backward() {
    const DnnTensor arrived = operand(grad_output);
    const DnnTensor terms = graph_.pointwise(graph_.inner(row_major(arrived.layout.sizes)), CUDNN_POINTWISE_MUL,
                                             {arrived, operand(output)});
    const DnnTensor sums = graph_.reduce(graph_.inner(per_row_), CUDNN_REDUCE_TENSOR_ADD, terms);
    const DnnTensor means = graph_.pointwise(graph_.tensor(row_sums, CUDNN_DATA_FLOAT, per_row_), CUDNN_POINTWISE_MUL,
                                             {sums, graph_.number(one, CUDNN_DATA_FLOAT)});

    const DnnTensor shifted = map(CUDNN_POINTWISE_SUB, {biased_scores(), statistics_});
    const DnnTensor weights = map(CUDNN_POINTWISE_EXP, {causally_masked(shifted)});
    multiply_into(grad_value, graph_.transpose(weights, half_), arrived);

    const DnnTensor of_weights = graph_.multiply(graph_.inner(per_score_), arrived, transposed_operand(value));
    const DnnTensor centered = map(CUDNN_POINTWISE_SUB, {of_weights, means});
    const DnnTensor slopes = map(CUDNN_POINTWISE_MUL, {map(CUDNN_POINTWISE_MUL, {centered, weights}), scale_});
    multiply_into(grad_key, graph_.transpose(slopes, half_), query_);

    const DnnTensor keys = graph_.transpose(keys_, CUDNN_DATA_FLOAT);
    if (!problem_.adds_atomically()) return void(graph_.multiply(operand(grad_query), slopes, keys));
    const DnnTensor totals = graph_.tensor(query_sums, CUDNN_DATA_FLOAT, row_major(query_.layout.sizes));
    graph_.multiply(totals, slopes, keys);
    graph_.pointwise(operand(grad_query), CUDNN_POINTWISE_IDENTITY, {totals});
  }

 private:
  [[nodiscard]] Layout layout_of(DnnAttention::Role role) const {
    const auto& [sizes, strides] = problem_.operands[role];
    return {{sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}, 0};
  }
  [[nodiscard]] Layout rows_of(std::int64_t columns) const {
    Shape sizes = layout_of(query).sizes;
    sizes[3] = columns;
    return row_major(sizes);
  }

  DnnTensor operand(DnnAttention::Role role) { return graph_.tensor(role, half_, layout_of(role)); }
  DnnTensor transposed_operand(DnnAttention::Role role) {
    return graph_.tensor(role, half_, DnnGraph::transposed(layout_of(role)));
  }

  DnnTensor map(cudnnPointwiseMode_t mode, std::initializer_list<DnnTensor> inputs) {
    return graph_.pointwise(graph_.inner(inputs.begin()->layout), mode, inputs);
  }

  DnnTensor biased_scores() {
    const DnnTensor scores =
        map(CUDNN_POINTWISE_MUL, {graph_.multiply(graph_.inner(per_score_), query_, keys_), scale_});
    return problem_.has(bias) ? map(CUDNN_POINTWISE_ADD, {scores, operand(bias)}) : scores;
  }

  DnnTensor causally_masked(const DnnTensor& scores) {
    if (problem_.causal_offset < 0) return scores;
    const auto integers = [&] { return graph_.inner(per_score_, CUDNN_DATA_INT32); };
    DnnTensor rows = graph_.pointwise(integers(), CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_FLOAT, 2);
    const DnnTensor columns = graph_.pointwise(integers(), CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_FLOAT, 3);
    if (problem_.causal_offset > 0) {
      rows = graph_.pointwise(integers(), CUDNN_POINTWISE_ADD, {rows, graph_.number(offset, CUDNN_DATA_INT32)},
                              CUDNN_DATA_INT32);
    }
    const DnnTensor is_seen = graph_.pointwise(graph_.inner(per_score_, CUDNN_DATA_BOOLEAN), CUDNN_POINTWISE_CMP_GE,
                                               {rows, columns}, CUDNN_DATA_BOOLEAN);
    return map(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph_.number(minus_infinity, CUDNN_DATA_FLOAT), is_seen});
  }

  /// A gradient of the key or the value, summed over the heads that share it.
  void multiply_into(DnnAttention::Role role, const DnnTensor& left, const DnnTensor& right) {
    Shape sizes = layout_of(role).sizes;
    if (std::exchange(sizes[1], left.layout.sizes[1]) == left.layout.sizes[1])
      return void(graph_.multiply(operand(role), left, right));
    const DnnTensor of_each_head = graph_.multiply(graph_.inner(row_major(sizes), half_), left, right);
    graph_.reduce(operand(role), CUDNN_REDUCE_TENSOR_ADD, of_each_head);
  }

  DnnGraph& graph_;
  const DnnAttention& problem_;
  cudnnDataType_t half_ = dnn_type(problem_.dtype);
  Layout per_row_ = rows_of(1);
  Layout per_score_ = rows_of(problem_.operands[key].sizes[2]);
  DnnTensor query_ = operand(query);
  DnnTensor keys_ = transposed_operand(key);
  DnnTensor scale_ = graph_.number(scale, CUDNN_DATA_FLOAT);
  DnnTensor statistics_ = graph_.tensor(statistics, CUDNN_DATA_FLOAT, per_row_);
};

inline void DnnAttention::describe(DnnGraph& graph) const {
  AttentionGraph builder(graph, *this);
  has(grad_query) ? builder.backward() : builder.forward();
}

}  // namespace gradwell::detail::cuda
