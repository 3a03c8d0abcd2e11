// The loss of connectionist temporal classification, for sequences whose alignment with their labels is unknown.
#pragma once

#include <cstdint>

#include "gradwell/ops/elementwise/clamp.hpp"
#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/loss/reduction_option.hpp"

namespace gradwell {

/// Options of `ctc_loss`.
struct CTCLossOptions {
  std::int64_t blank = 0;                 ///< the class that stands for no label
  Reduction reduction = Reduction::mean;  ///< "mean" first divides each loss by its target's length
  bool zero_infinity = false;             ///< gives 0, and no gradient, where the input is too short for its target
};

/// The negative log likelihood of each target, summed over its alignments. It has no second derivative.
/// @param log_probs  [time, batch, classes], such as from `log_softmax`. It may lack the batch.
/// @param targets  [batch, longest], or all of them joined in one list.
/// @param input_lengths, target_lengths  Integers [batch], on any device.
/// @throws Error if a length does not fit, or if a label is the blank or is out of range.
template <class T, class Index, class Length, class TargetLength>
Tensor<T> ctc_loss(const Tensor<T>& log_probs, const Tensor<Index>& targets, const Tensor<Length>& input_lengths,
                   const Tensor<TargetLength>& target_lengths, const CTCLossOptions& options = {}) {
  using namespace detail;
  using Wide = Widened<T>;
  const char* op = "ctc_loss";
  check_floating(op, log_probs);
  check_reduction(options.reduction);
  if (log_probs.ndim() != 2 && log_probs.ndim() != 3)
    fail({op, ": the input must be [time, batch, classes], but has shape ", sizes_of(log_probs)});
  const Tensor<Wide> x = packed(widened(log_probs.ndim() == 2 ? unsqueeze(log_probs, 1) : log_probs));
  const std::int64_t batch = x.size(1);
  if (input_lengths.numel() != batch || target_lengths.numel() != batch ||
      (targets.ndim() != 1 && (targets.ndim() != 2 || targets.size(0) != batch))) {
    fail({op, ": the targets ", sizes_of(targets), " and the lengths ", sizes_of(input_lengths), " and ",
          sizes_of(target_lengths), " do not fit a batch of ", batch});
  }
  if (options.blank < 0 || options.blank >= x.size(2))
    fail({op, ": the blank ", options.blank, " is out of range for ", x.size(2), " classes"});
  const auto beside = [&](const auto& integers) { return packed(as_indices(op, integers).to(x.device())); };
  const Tensor<std::int64_t> lengths = flatten(beside(target_lengths));
  Tensor<Wide> losses = x.new_empty({batch});
  const Tensor<Wide> slopes = needs_grad(x) ? x.new_empty(x.shape()) : Tensor<Wide>{};
  launch<ops::CtcLoss, Wide>(x.dtype(),
                             {.losses = writes(losses),
                              .slopes = writes_if_defined(slopes),
                              .log_probs = reads(x),
                              .targets = reads(beside(targets)),
                              .input_lengths = reads(beside(input_lengths)),
                              .target_lengths = reads(lengths)},
                             {options.blank, options.zero_infinity});
  if (slopes.defined()) {
    record(op, losses, {x}, {slopes, x}, [](Backward& pass) {
      const Tensor<Wide> slope = detach(pass.saved<Wide>(0));
      if (is_grad_enabled())
        record("ctc_loss", slope, {pass.saved(1)}, {},
               [](Backward& /*pass*/) { fail({"ctc_loss: it has no second derivative"}); });
      pass.set(0, slope * unsqueeze(pass.grad<Wide>(), 1));
    });
  }
  if (options.reduction == Reduction::mean) losses = losses / cast_like(clamp_min(lengths, 1), losses);
  return narrowed(reduce_loss(log_probs.ndim() == 2 ? squeeze(losses) : losses, options.reduction), log_probs);
}

}  // namespace gradwell
