// The losses that have kernels of their own. Their operands are contiguous.
#pragma once

#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

struct CrossEntropyParameters {
  std::int64_t ignore_index = 0;
  double smoothing = 0;
  bool reduce = false;
  bool mean = false;
  Unused<6> unused = {};
};

namespace ops {

/// From `logits` [n, classes], `labels` [n] and optional class weights, it writes the loss: [n], or one value. For the
/// backward pass it keeps the `divisor` [1], and in `summaries` [n, 2] each row's largest logit and the logarithm of
/// its sum of shifted exponentials.
struct CrossEntropy {
  GRADWELL_OPERANDS(loss, summaries, divisor, logits, labels, weights);
  using Parameters = CrossEntropyParameters;
  static ValidIndices valid(const Launch& launch) {
    return {labels, 0, launch.view(logits).sizes[1], launch.parameters.as<Parameters>().ignore_index};
  }
  GRADWELL_OP(.name = "cross_entropy", .types = float_types, .valid_indices = &valid, .may_be_half = {logits},
              .may_be_padded = {logits});
};

/// The operands that CrossEntropy has too are in the same positions. With `grad_loss` absent, it writes the smoothed,
/// weighted and divided labels in place of the gradient.
struct CrossEntropyBackward {
  GRADWELL_OPERANDS(grad_logits, summaries, divisor, logits, labels, weights, grad_loss);
  using Parameters = CrossEntropyParameters;
  GRADWELL_OP(.name = "cross_entropy_backward", .types = float_types, .overwrites = {{{grad_logits, logits}}},
              .may_be_half = {grad_logits, logits}, .may_be_padded = {grad_logits, logits});
};

/// From `log_probs` [time, batch, classes], `targets` (int64, padded or joined) and the int64 lengths [batch], it
/// writes each sample's loss, and if `slopes` is there the losses' derivatives. All are contiguous. A GPU runs it on
/// the CPU.
struct CtcLoss {
  GRADWELL_OPERANDS(losses, slopes, log_probs, targets, input_lengths, target_lengths);
  struct Parameters {
    std::int64_t blank = 0;
    bool zero_infinity = false;
    Unused<7> unused = {};
  };
  GRADWELL_OP(.name = "ctc_loss", .types = float_types, .optional_output = slopes, .checks_values = true,
              .is_optional = true);
};

/// A copy that fails on a value outside 0 to 1.
struct CheckProbabilities {
  GRADWELL_OPERANDS(output, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "check_probabilities", .types = float_types, .checks_values = true);
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_LOSS_OPS(X) \
  X(ops::CrossEntropy) X(ops::CrossEntropyBackward) X(ops::CtcLoss) X(ops::CheckProbabilities)
