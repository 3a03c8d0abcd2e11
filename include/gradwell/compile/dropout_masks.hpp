// Splits each dropout on the CPU into the draw of a mask of bools, and elementwise ops. Those join the chains around
// them, and the backward pass keeps one byte for each element.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/epilogue_fusion.hpp"
#include "gradwell/ops/element_type.hpp"
#include "gradwell/ops/random/cpu/random.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY void split_dropouts(Program& program) {
  using Op = ops::Dropout;
  /// How to get the scaled mask that a buffer held.
  struct Mask {
    std::size_t bools = none;
    double scale = 0;
  };
  const std::vector<int> writes = program.write_counts();
  std::vector<Mask> masks(program.buffers.size());
  std::vector<Step> steps;
  // Adds the step that fills a new buffer like `model` with the scaled mask, and returns an operand that reads it.
  const auto widen = [&](const Mask& mask, const Use& model) {
    const Use wide = whole(program, program.add_temporary(model.buffer), Access::write);
    steps.push_back(
        formula_step<formulas::where>(program, {wide, whole(program, mask.bools, Access::read),
                                                number_for(program, wide, mask.scale), number_for(program, wide, 0)}));
    return Use{Access::read, wide.buffer, model.layout};
  };
  for (Step& step : program.steps) {
    for (Use& use : step.uses) {
      if (use.is_view() && masks[use.buffer].bools != none) use.buffer = widen(masks[use.buffer], use).buffer;
    }
    const auto is_plain = [&](const Use& mask) {
      return !mask.is_view() || (program.is_temporary(mask) && writes[mask.buffer] == 1);
    };
    if (!step.is<Op>() || step.is_pinned || !program.is_on_cpu(step) || !program.covers_buffer(step.output()) ||
        !is_plain(step.uses[Op::mask])) {
      steps.push_back(std::move(step));
      continue;
    }
    const Mask mask{program.add_temporary(step.output().buffer, &element_type<bool>()),
                    step.parameters.as<RandomParameters>().second};
    const CpuKernel draw =
        step.dtype == DType::float32 ? &cpu::dropout_mask_kernel<float> : &cpu::dropout_mask_kernel<double>;
    steps.push_back({&ops::DropoutMask::def,
                     draw,
                     step.dtype,
                     {whole(program, mask.bools, Access::write), step.uses[Op::generator]},
                     step.parameters});
    const Use factor = widen(mask, step.output());
    steps.push_back(formula_step<formulas::mul>(program, {step.output(), step.uses[Op::input], factor}));
    if (step.uses[Op::mask].is_view()) masks[step.uses[Op::mask].buffer] = mask;
  }
  program.steps = std::move(steps);
}

}  // namespace gradwell::detail::compiler
