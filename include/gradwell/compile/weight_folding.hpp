// On the CPU with `assume_static`, a weight that is computed from unchanged tensors, as by a cast, a concatenation or
// dequantizing, is computed only when one of those changes. It can then stay packed too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/epilogue_fusion.hpp"

namespace gradwell::detail::compiler {

/// Whether it only copies or computes elements, in the same way at every call.
GRADWELL_LAZY bool is_foldable(const Program& program, const Step& step) {
  return step.is_elementwise() && step.origin == none && program.is_on_cpu(step) && !step.may_throw() &&
         program.is_temporary(step.output()) && step.output().access == Access::write &&
         std::all_of(step.uses.begin(), step.uses.end(), [](const Use& use) { return use.origin == none; });
}

/// The buffers that hold weights, or that weights are computed from.
GRADWELL_LAZY std::vector<bool> find_weight_sources(const Program& program) {
  std::vector<bool> is_source(program.buffers.size());
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (product_traits(*step).packs_weight) is_source[step->uses[ProductOp::weight].buffer] = true;
    if (step->template is<ops::Recurrence>()) is_source[step->uses[ops::Recurrence::weight].buffer] = true;
    if (!is_foldable(program, *step) || !is_source[step->output().buffer]) continue;
    for (const Use& use : step->inputs()) {
      if (use.is_view()) is_source[use.buffer] = true;
    }
  }
  return is_source;
}

GRADWELL_LAZY void fold_weights(Program& program) {
  std::vector<bool> may_fold = find_weight_sources(program);
  const std::vector<int> writes = program.write_counts();
  std::vector<std::vector<Step*>> writers(program.buffers.size());
  for (Step& step : program.steps) {
    bool is_constant = is_foldable(program, step);
    for (const Use& use : step.uses) {
      if (!use.is_read() || !use.is_view() || program.buffer_of(use).is_stable) continue;
      is_constant = false;
      may_fold[use.buffer] = false;  // its writers are not all constant, or have not all run
    }
    const std::size_t target = is_constant ? step.output().buffer : none;
    if (target == none || !may_fold[target]) continue;
    writers[target].push_back(&step);
    if (std::ssize(writers[target]) < writes[target]) continue;
    program.buffers[target].kind = Buffer::owned;
    program.buffers[target].is_stable = true;
    for (Step* writer : writers[target]) program.preparation.push_back(std::exchange(*writer, {}));
  }
  program.erase_removed();
}

}  // namespace gradwell::detail::compiler
