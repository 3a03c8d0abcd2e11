// CPU passes that keep the unchanged weights of matmuls and convolutions packed between calls, and fuse small linear
// layers into one launch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gradwell/compile/epilogue_fusion.hpp"
#include "gradwell/ops/matmul/cpu/dense.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY void keep_weights_packed(Program& program) {
  for (Step& step : program.steps) {
    if (!product_traits(step).packs_weight || !program.is_on_cpu(step)) continue;
    if (!program.buffer_of(step.uses[ProductOp::weight]).is_stable) continue;
    if (step.parts.empty()) step.parts.emplace_back();
    step.parts[0].keeps_packed = true;
    step.parts[0].parameters = step.parameters;
  }
}

/// Converts a matmul step to a Dense step. Returns a removed step if it does not qualify.
GRADWELL_LAZY Step as_dense_layer(const Program& program, const Step& step) {
  if (!step.is<ops::Matmul>() || step.parts.empty() || !step.parts[0].keeps_packed ||
      program.dtype_of(step.output()) != DType::float32 || step.parameters.as<MatmulParameters>().transpose_left) {
    return {};
  }
  const auto chained = step.uses.begin() + ProductOp::operand_count;
  if (!std::all_of(chained, step.uses.end(), [&](const Use& use) { return is_same_stretch(use, step.output()); }))
    return {};
  return {.op = &ops::Dense::def,
          .cpu_kernel = &cpu::dense_kernel<float>,
          .dtype = step.dtype,
          .uses = {step.uses.begin(), chained},
          .parts = step.parts,
          .label = step.label,
          .is_fused = step.is_fused};
}

/// Within this limit every weight is packed ahead of time. So no layer needs the thread's scratch memory, which holds
/// the activations between the layers.
GRADWELL_LAZY bool fits_in_cache(const Step& dense) {
  std::int64_t weights = 0;
  for (std::size_t i = 0; i < dense.parts.size(); ++i) weights += dense.uses[ops::Dense::weight_of(i)].numel();
  return dense.parts.size() <= cpu::max_dense_layers &&
         weights * std::int64_t{sizeof(float)} <= cpu::level2_cache_bytes() / 2;
}

GRADWELL_LAZY void join_dense_layers(Program& program, std::size_t reorder_window) {
  const std::vector<Lifetime> lives = program.lifetimes();
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    Step& step = program.steps[i];
    Step dense = step.is<ops::Dense>() ? step : as_dense_layer(program, step);
    if (dense.is_removed() || !fits_in_cache(dense)) continue;
    const Use output = dense.output();
    if (output.layout.sizes[0] == 1) step = dense;  // Dense has a special loop for a single row

    const std::size_t later = program.next_user(output.buffer, i, reorder_window);
    if (later == none || !program.is_temporary(output) || lives[output.buffer].last != later ||
        !program.can_cross(dense, i, later))
      continue;
    const Step next = as_dense_layer(program, program.steps[later]);
    if (next.is_removed() || !next.uses[ops::Dense::input].matches(output) ||
        next.uses[ops::Dense::bias].buffer == output.buffer || dense.touches(next.output().buffer))
      continue;
    dense.output() = next.output();
    dense.uses.insert(dense.uses.end(), next.uses.begin() + ops::Dense::weight, next.uses.end());
    dense.parts.push_back(next.parts[0]);
    dense.label += " | " + next.label;
    if (!fits_in_cache(dense)) continue;
    program.steps[later] = std::move(dense);
    step.remove();
  }
  program.erase_removed();
}

}  // namespace gradwell::detail::compiler
