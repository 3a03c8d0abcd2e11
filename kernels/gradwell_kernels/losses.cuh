// Fused cross-entropy, and the range check of binary cross-entropy.
#pragma once

#include <cstdint>
#include <limits>

#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell_kernels/fault.cuh"
#include "gradwell_kernels/reals.cuh"
#include "gradwell_kernels/softmax.cuh"

namespace gradwell::detail::cuda {

/// The operands that the forward and backward kernels share. A team takes a row.
template <class T>
struct CrossEntropyBatch {
  CrossEntropyParameters how;
  Teams teams;
  std::int64_t classes;
  T* summaries;
  T* divisor;
  Reals<T> logits;
  std::int64_t row_stride;
  const std::int64_t* labels;
  const T* weights;

  __device__ bool counts(std::int64_t label) const {
    return label != how.ignore_index && label >= 0 && label < classes;
  }
  __device__ T weight(std::int64_t label) const { return weights != nullptr ? weights[label] : T{1}; }
  /// The probability that label smoothing gives to every class.
  __device__ double spread() const { return how.smoothing / static_cast<double>(classes); }
};

struct LossTotals {
  double loss;
  double weight;

  __device__ static LossTotals combine(LossTotals a, LossTotals b) { return {a.loss + b.loss, a.weight + b.weight}; }
};

/// Reads the row `width` elements at a time, and its last few one by one. The whole block must call it.
template <int width, class T>
__device__ Exponentials<T> summarize_row(const Teams& teams, Reals<T> row, std::int64_t length) {
  if constexpr (width == 1) {
    return summarize_line<T>(teams, row, length, 1);
  } else {
    const std::int64_t whole = length / width * width;
    Exponentials<T> own{Exponentials<T>::floor, 0};
    for (std::int64_t c = teams.member() * std::int64_t{width}; c < whole; c += teams.size * std::int64_t{width})
      own.add(row.template load<width>(c).values);
    for (std::int64_t c = whole + teams.member(); c < length; c += teams.size) own.add(row.template load<1>(c).values);
    return teams.combine<Exponentials<T>>(own);
  }
}

/// Returns the row's loss and weight in the team's first thread, and zeros in the others. The whole block must call it.
template <int width, class T>
__device__ LossTotals row_loss(const CrossEntropyBatch<T>& batch, std::int64_t row, std::int64_t label) {
  const Teams& teams = batch.teams;
  const Reals<T> logits = batch.logits + row * batch.row_stride;
  const std::int64_t length = batch.counts(label) ? batch.classes : 0;
  const Exponentials<T> summary = summarize_row<width>(teams, logits, length);
  const T log_total = logarithm(summary.total);
  const auto surprise = [&](std::int64_t c) { return batch.weight(c) * (summary.largest - logits[c] + log_total); };

  double all_surprises = 0;
  if (batch.how.smoothing > 0) {  // without smoothing, a logit of -inf would give 0 * inf
    T own = 0;
    for (std::int64_t c = teams.member(); c < length; c += teams.size) own += surprise(c);
    all_surprises = teams.combine<Sum<T>>(own);
  }
  if (length == 0 || teams.member() != 0) return {0, 0};
  batch.summaries[2 * row] = summary.largest;
  batch.summaries[2 * row + 1] = log_total;
  return {(1 - batch.how.smoothing) * surprise(label) + batch.spread() * all_surprises, batch.weight(label)};
}

/// `of_block` is workspace, with one entry per block. The launch bounds ask for only two blocks per multiprocessor, so
/// that ptxas does not spill registers to fit more.
template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    cross_entropy_kernel(T* output, CrossEntropyBatch<T> batch, LossTotals* of_block, LastBlockCounter finish,
                         FaultSink faults) {
  LossTotals totals{0, 0};
  batch.teams.for_each_line([&](std::int64_t row, bool in_bounds) {
    const std::int64_t label = in_bounds ? batch.labels[row] : batch.how.ignore_index;
    LossTotals own = row_loss<width>(batch, row, label);
    if (!in_bounds || batch.teams.member() != 0) return;
    if (label != batch.how.ignore_index && !batch.counts(label)) {
      faults.report(FaultKind::label, {label, batch.classes, row, batch.how.ignore_index});
      own.loss = Extremes<double>::top;
    }
    if (!batch.how.reduce) output[row] = static_cast<T>(own.loss);
    totals = LossTotals::combine(totals, own);
  });

  const Teams whole_block{1, block_threads, 1};
  totals = whole_block.combine<LossTotals>(totals);
  if (threadIdx.x == 0) of_block[blockIdx.x] = totals;
  if (!finish.is_last_block()) return;

  totals = {0, 0};
  for (unsigned block = threadIdx.x; block < gridDim.x; block += block_threads) {
    const volatile LossTotals& written = of_block[block];  // volatile bypasses L1: another block wrote it
    totals = LossTotals::combine(totals, {written.loss, written.weight});
  }
  totals = whole_block.combine<LossTotals>(totals);
  if (threadIdx.x != 0) return;
  const double divisor = batch.how.mean ? totals.weight : 1;
  *batch.divisor = static_cast<T>(divisor);
  if (batch.how.reduce) *output = static_cast<T>(totals.loss / divisor);
}

/// The gradient is scale * (softmax * sum(targets) - targets). A null `upstream` gives just targets / divisor. The
/// output may lie over the logits.
template <class T, int width>
__global__ void __launch_bounds__(block_threads, 2)
    cross_entropy_backward_kernel(Reals<T> gradients, std::int64_t row_stride, CrossEntropyBatch<T> batch,
                                  const T* upstream) {
  const Teams& teams = batch.teams;
  auto all_weights = static_cast<double>(batch.classes);
  if (batch.how.smoothing > 0 && batch.weights != nullptr) {
    T own = 0;
    for (std::int64_t c = teams.member(); c < batch.classes; c += teams.size) own += batch.weights[c];
    all_weights = teams.combine<Sum<T>>(own);
  }
  teams.for_each_line([&](std::int64_t row, bool in_bounds) {
    if (!in_bounds) return;
    const Reals<T> output = gradients + row * row_stride;
    const Reals<T> logits = batch.logits + row * batch.row_stride;
    const std::int64_t label = batch.labels[row];
    if (!batch.counts(label)) {
      for (std::int64_t c = teams.member(); c < batch.classes; c += teams.size) output.set(c, 0);
      return;
    }
    const double scale = (upstream == nullptr ? -1.0 : upstream[batch.how.reduce ? 0 : row]) / *batch.divisor;
    const double on_label = scale * (1 - batch.how.smoothing) * batch.weight(label);
    const auto spread = static_cast<T>(scale * batch.spread());
    const auto all_targets = static_cast<T>(on_label + scale * batch.spread() * all_weights);
    const T largest = batch.summaries[2 * row];
    const T log_total = batch.summaries[2 * row + 1];
    const bool smooths = batch.how.smoothing > 0;
    const auto gradient = [&](std::int64_t c, T logit) {
      T value = upstream == nullptr ? 0 : exponential(logit - largest - log_total) * all_targets;
      if (c == label) value -= static_cast<T>(on_label);
      return smooths ? value - spread * batch.weight(c) : value;
    };
    const std::int64_t whole = batch.classes / width * width;
    for (std::int64_t c = teams.member() * std::int64_t{width}; c < whole; c += teams.size * std::int64_t{width}) {
      auto values = logits.template load<width>(c);
      for (int lane = 0; lane < width; ++lane) values[lane] = gradient(c + lane, values[lane]);
      output.store(c, values);
    }
    for (std::int64_t c = whole + teams.member(); c < batch.classes; c += teams.size)
      output.set(c, gradient(c, logits[c]));
  });
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    check_probabilities_kernel(T* output, const T* input, std::int64_t count, FaultSink faults) {
  for_each_index(count, [&](std::int64_t i) {
    const T value = input[i];
    output[i] = value;
    if (value >= 0 && value <= 1) return;
    faults.report(sizeof(T) == sizeof(float) ? FaultKind::float_probability : FaultKind::double_probability,
                  {.value = value});
  });
}

}  // namespace gradwell::detail::cuda
