// Fused cross-entropy, and the range check of binary cross-entropy.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell/ops/reduction/cpu/reduce.hpp"
#include "gradwell/runtime/kernel_errors.hpp"

namespace gradwell::detail::cpu {

template <class T>
struct RowSummary {
  T largest;
  T total;  ///< of exp(x - largest)
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/loss/cpu/losses_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// The operands that the forward and backward kernels share.
template <class T>
struct CrossEntropyBatch : CrossEntropyParameters {
  explicit CrossEntropyBatch(const Launch& launch)
      : CrossEntropyParameters(launch.parameters.as<CrossEntropyParameters>()),
        summaries(launch.data<T>(ops::CrossEntropy::summaries)),
        divisor(launch.data<T>(ops::CrossEntropy::divisor)),
        logits(launch.data<T>(ops::CrossEntropy::logits)),
        labels(launch.data<std::int64_t>(ops::CrossEntropy::labels)),
        weights(launch.data<T>(ops::CrossEntropy::weights)),
        rows(launch.view(ops::CrossEntropy::logits).sizes[0]),
        classes(launch.view(ops::CrossEntropy::logits).sizes[1]),
        grain(costly_grain / std::max<std::int64_t>(classes, 16)) {}

  [[nodiscard]] double weight(std::int64_t label) const { return weights != nullptr ? weights[label] : 1; }
  /// The probability that label smoothing gives to every class.
  [[nodiscard]] double spread() const { return smoothing / static_cast<double>(classes); }

  T* summaries;
  T* divisor;
  const T* logits;
  const std::int64_t* labels;
  const T* weights;
  std::int64_t rows;
  std::int64_t classes;
  std::int64_t grain;
};

template <class T>
void cross_entropy_kernel(const Launch& launch) {
  const CrossEntropyBatch<T> batch(launch);
  double total_weight = 0;
  for (std::int64_t row = 0; row < batch.rows; ++row) {
    const std::int64_t label = batch.labels[row];
    if (label == batch.ignore_index) continue;
    if (label < 0 || label >= batch.classes) {
      fail({bad_label_message(label, row, batch.classes, batch.ignore_index)});
    }
    total_weight += batch.weight(label);
  }
  *batch.divisor = static_cast<T>(batch.mean ? total_weight : 1);

  T* output = launch.data<T>(ops::CrossEntropy::loss);
  List<T> own_losses(batch.reduce ? static_cast<std::size_t>(batch.rows) : 0);
  T* losses = batch.reduce ? own_losses.data() : output;
  const auto summarize = GRADWELL_DISPATCH(summarize_row<T>);
  parallel_for(batch.rows, batch.grain, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t label = batch.labels[row];
      losses[row] = 0;
      if (label == batch.ignore_index) continue;
      const T* logits = batch.logits + row * batch.classes;
      const RowSummary<T> summary = summarize(logits, batch.classes);
      const T log_total = std::log(summary.total);
      batch.summaries[2 * row] = summary.largest;
      batch.summaries[2 * row + 1] = log_total;

      const auto surprise = [&](std::int64_t c) { return batch.weight(c) * (summary.largest - logits[c] + log_total); };
      double loss = (1 - batch.smoothing) * surprise(label);
      // Skipped without smoothing, where a logit of -inf would give 0 * inf.
      for (std::int64_t c = 0; batch.smoothing > 0 && c < batch.classes; ++c) loss += batch.spread() * surprise(c);
      losses[row] = static_cast<T>(loss);
    }
  });
  if (!batch.reduce) return;
  double total = 0;
  for (const T loss : own_losses) total += loss;
  *output = static_cast<T>(batch.mean ? total / total_weight : total);
}

template <class T>
void cross_entropy_backward_kernel(const Launch& launch) {
  const CrossEntropyBatch<T> batch(launch);
  if (launch.view(ops::CrossEntropyBackward::grad_logits).numel == 0) return;
  T* const all_outputs = launch.data<T>(ops::CrossEntropyBackward::grad_logits);
  const T* upstream = launch.data<T>(ops::CrossEntropyBackward::grad_loss);
  double all_weights = 0;
  for (std::int64_t c = 0; batch.smoothing > 0 && c < batch.classes; ++c) all_weights += batch.weight(c);

  const auto scaled_softmax = GRADWELL_DISPATCH(scaled_softmax_row<T>);
  parallel_for(batch.rows, batch.grain, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      T* output = all_outputs + row * batch.classes;
      const std::int64_t label = batch.labels[row];
      if (label == batch.ignore_index || upstream == nullptr) std::fill_n(output, batch.classes, T{0});
      if (label == batch.ignore_index) continue;

      // The gradient is scale * (softmax * sum(targets) - targets).
      const double scale = (upstream == nullptr ? -1.0 : upstream[batch.reduce ? 0 : row]) / *batch.divisor;
      const double on_label = scale * (1 - batch.smoothing) * batch.weight(label);
      const double spread = scale * batch.spread();
      if (upstream != nullptr) {
        scaled_softmax(output, batch.logits + row * batch.classes, batch.classes, batch.summaries[2 * row],
                       batch.summaries[2 * row + 1], static_cast<T>(on_label + spread * all_weights));
      }
      output[label] -= static_cast<T>(on_label);
      for (std::int64_t c = 0; batch.smoothing > 0 && c < batch.classes; ++c) {
        output[c] -= static_cast<T>(spread * batch.weight(c));
      }
    }
  });
}

template <class T>
void check_probabilities_kernel(const Launch& launch) {
  T* output = launch.data<T>(ops::CheckProbabilities::output);
  const T* input = launch.data<T>(ops::CheckProbabilities::input);
  parallel_for(launch.output().numel, elementwise_grain, [&](Range range) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      if (!(input[i] >= 0 && input[i] <= 1)) fail({bad_probability_message(input[i])});
      output[i] = input[i];
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::CrossEntropy, T> = &cross_entropy_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::CrossEntropyBackward, T> = &cross_entropy_backward_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::CheckProbabilities, T> = &check_probabilities_kernel<T>;

}  // namespace gradwell::detail::cpu
