// On a GPU, converts each tensor once, and an unchanged weight only ahead of the calls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

/// Whether it is a cast on a GPU that alone fills a temporary. `writes` is from `Program::write_counts`.
GRADWELL_LAZY bool is_lone_cast(const Program& program, const Step& step, const std::vector<int>& writes) {
  if (!step.is_elementwise() || step.op->kind != OpKind::copy || step.is<ops::Copy>() || program.is_on_cpu(step))
    return false;
  const Use& output = step.output();
  return program.is_temporary(output) && writes[output.buffer] == 1 && output.layout.offset == 0 &&
         extent(output.layout) == program.buffer_of(output).count;
}

/// Drops the casts that repeat an earlier one, and those that change neither the type nor the layout.
GRADWELL_LAZY void share_casts(Program& program) {
  const std::vector<int> writes = program.write_counts();
  std::vector<const Step*> current;  // the earlier casts whose inputs have not changed since
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    Step& step = program.steps[i];
    std::erase_if(current, [&](const Step* cast) {
      return step.has_unseen_effects() || step.writes(cast->uses[ops::Cast::input].buffer);
    });
    if (!is_lone_cast(program, step, writes)) continue;
    const Use output = step.output();
    const Use input = step.uses[ops::Cast::input];
    const auto is_like_output = [&](const Use& use) {
      return program.dtype_of(use) == program.dtype_of(output) && same_steps(use.layout, output.layout);
    };
    const auto earlier = std::find_if(current.begin(), current.end(), [&](const Step* cast) {
      return cast->uses[ops::Cast::input].matches(input) && is_like_output(cast->output());
    });
    const bool changes_nothing = is_like_output(input) && program.is_temporary(input) && program.covers_buffer(input) &&
                                 !program.is_written_between(input.buffer, i, program.steps.size());
    if (earlier == current.end() && !changes_nothing) {
      current.push_back(&step);
      continue;
    }
    step.remove();
    program.replace_buffer(output.buffer, changes_nothing ? input.buffer : (*earlier)->output().buffer);
  }
  program.erase_removed();
}

GRADWELL_LAZY void copy_weights_ahead(Program& program) {
  const std::vector<int> writes = program.write_counts();
  for (Step& step : program.steps) {
    if (!step.is<ops::WeightCopy>() || !is_lone_cast(program, step, writes) ||
        !program.buffer_of(step.uses[ops::Cast::input]).is_stable)
      continue;
    Buffer& copy = program.buffers[step.output().buffer];
    copy.kind = Buffer::owned;
    copy.is_stable = true;
    program.preparation.push_back(std::exchange(step, {}));
  }
  program.erase_removed();
}

}  // namespace gradwell::detail::compiler
