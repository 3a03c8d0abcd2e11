// Drops the launches whose results nothing reads, and the copies of constants that nothing changes.
#pragma once

#include <cstddef>
#include <vector>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

/// Dead code elimination. Returns the number of steps that it dropped.
GRADWELL_LAZY std::size_t drop_dead_steps(Program& program) {
  std::vector<bool> is_needed;
  is_needed.reserve(program.buffers.size());
  for (const Buffer& buffer : program.buffers) is_needed.push_back(buffer.kind != Buffer::temporary);

  const std::size_t before = program.steps.size();
  for (std::size_t i = before; i-- > 0;) {
    Step& step = program.steps[i];
    const auto gives_needed = [&](const Use& use) { return use.is_written() && is_needed[use.buffer]; };
    if (!step.has_unseen_effects() && !step.may_throw() &&
        std::none_of(step.uses.begin(), step.uses.end(), gives_needed)) {
      step.remove();
      continue;
    }
    // Drop an optional output that nothing reads: it was saved for a backward pass that did not run.
    const std::size_t optional = step.op->optional_output;
    if (optional != no_operand && !gives_needed(step.uses[optional])) step.uses[optional] = {};

    for (const Use& use : step.uses) {
      if (use.access == Access::write && program.is_temporary(use) && program.covers_buffer(use))
        is_needed[use.buffer] = false;
    }
    for (const Use& use : step.uses) {
      if (use.is_read()) is_needed[use.buffer] = true;
    }
  }
  program.erase_removed();
  return before - program.steps.size();
}

/// If no later step writes the copy of a constant, drops the copy and reads the constant itself.
GRADWELL_LAZY void read_constants_in_place(Program& program) {
  const std::vector<int> writes = program.write_counts();
  for (Step& step : program.steps) {
    if (!step.sets_constant) continue;
    const Use copy = step.output();
    if (!program.is_temporary(copy) || writes[copy.buffer] > 1) continue;
    program.buffers[copy.buffer] = program.buffer_of(step.uses[ops::Copy::input]);
    step.remove();
  }
  program.erase_removed();
}

/// Sets `Buffer::is_stable`. Later passes may pack or fold only stable buffers.
GRADWELL_LAZY void find_stable_buffers(Program& program) {
  const std::vector<int> writes = program.write_counts();
  for (std::size_t i = 0; i < writes.size(); ++i) {
    Buffer& buffer = program.buffers[i];
    buffer.is_stable = writes[i] == 0 && (buffer.values || buffer.is_versioned);
  }
}

}  // namespace gradwell::detail::compiler
