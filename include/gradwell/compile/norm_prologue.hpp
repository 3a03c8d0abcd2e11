// Fuses an activation's derivative into the backward pass of the norm before it. That pass has the norm's input, so it
// computes the norm's output again, and the forward pass need not keep it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

/// `chain` is step `from`, and computes the gradient that the norm's backward pass at step `to` reads. Returns whether
/// it has become part of that step.
GRADWELL_LAZY bool fuse_into_norm_backward(Program& program, const std::vector<Lifetime>& lives, Step chain,
                                           std::size_t from, std::size_t to) {
  using Op = ops::NormBackward;
  Step& backward = program.steps[to];
  const Use gradient = backward.uses[Op::grad_output];
  const Use result = backward.uses[Op::grad_input];
  const auto writes = [](const Use& use) { return use.is_written(); };
  if (!program.is_on_cpu(backward) || !result.is_view() || !chain.parts[0].chain.is_flat ||
      std::count_if(chain.uses.begin(), chain.uses.end(), writes) != 1 || !is_same_stretch(chain.output(), gradient) ||
      !program.is_temporary(gradient) || lives[gradient.buffer].last != to || !program.can_cross(chain, from, to))
    return false;

  // The forward pass is the step that made the statistics.
  const std::size_t mean = backward.uses[Op::mean].buffer;
  const std::size_t origin = lives[mean].first;
  const Step& forward = program.steps[origin];
  if (!forward.is_norm(NormRole::chained_forward) || forward.uses[Op::mean].buffer != mean ||
      !forward.uses[Op::input].matches(backward.uses[Op::input]) ||
      (forward.op->epilogue.has_relu != nullptr && forward.op->epilogue.has_relu(forward.parameters)))
    return false;
  for (std::size_t i = 0; i < ops::Norm::operand_count; ++i) {
    if (forward.uses[i].is_view() && program.is_written_between(forward.uses[i].buffer, origin, to)) return false;
  }
  const auto reads_output = [&](const Use& use) { return use.buffer == forward.output().buffer; };
  const auto recomputed = std::find_if(chain.uses.begin(), chain.uses.end(), reads_output);
  if (std::count_if(chain.uses.begin(), chain.uses.end(), reads_output) != 1 ||
      !is_same_stretch(*recomputed, forward.output()))
    return false;

  *recomputed = {};
  chain.output() = result.as(Access::update);
  backward.uses[Op::grad_output] = {};
  backward.uses[Op::bias] = forward.uses[Op::bias];
  backward.parts = std::move(chain.parts);
  backward.parts[0].is_prologue = true;
  backward.parts[0].chain.first_operand = backward.uses.size();
  backward.uses.insert(backward.uses.end(), chain.uses.begin(), chain.uses.end());
  backward.label = chain.label + " + " + backward.label;
  backward.is_fused = true;
  return true;
}

}  // namespace gradwell::detail::compiler
