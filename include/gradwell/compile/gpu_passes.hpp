// The passes that only a GPU gains from, which come before its elementwise steps are chained.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/epilogue_fusion.hpp"
#include "gradwell/compile/half_activations.hpp"
#include "gradwell/compile/shared_casts.hpp"

namespace gradwell::detail::compiler {

/// Moves the sum of a half product and a float tensor, such as a residual stream, into the product's epilogue.
GRADWELL_LAZY void add_residuals_in_products(Program& program, std::size_t reorder_window) {
  const Roughness<> rough(program);
  const std::vector<Lifetime> lives = program.lifetimes();
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    Step& product = program.steps[i];
    if (!is_half_product(product) || has_addend(product) || program.is_on_cpu(product)) continue;
    const Use output = product.output();
    const std::size_t later = program.next_user(output.buffer, i, reorder_window);
    if (later != lives[output.buffer].last || !program.is_temporary(output) || output.layout.ndim() != 2 ||
        output.numel() < 2 || program.dtype_of(output) != DType::float32 ||
        product.parameters.as<MatmulParameters>().relu)
      continue;
    Step& sum = program.steps[later];
    if (!sum.is<formulas::add>() || sum.is_pinned || !is_flat(sum)) continue;
    const std::size_t side = is_same_stretch(sum.inputs()[0], output) ? 0 : 1;
    const Use addend = sum.inputs()[1 - side];
    const Use target = sum.output();
    if (!is_same_stretch(sum.inputs()[side], output) || !addend.is_view() || addend.buffer == output.buffer ||
        extent(addend.layout) != output.numel() || target.numel() != output.numel() || is_half(rough[target.buffer]) ||
        (product.touches(target.buffer) && !is_same_stretch(target, output)) ||
        (addend.buffer == target.buffer && !is_same_stretch(addend, target)) || !program.can_cross(product, i, later))
      continue;
    const auto as_matrix = [&](const Use& use) {
      return Use{use.access, use.buffer, {output.layout.sizes, output.layout.strides, use.layout.offset}};
    };
    product.output() = as_matrix(target);
    product.uses.push_back(as_matrix(addend));
    product.note_fused(sum.label);
    sum = std::exchange(product, {});
  }
  program.erase_removed();
}

/// Aligns the rows of a temporary matrix, such as the logits of a vocabulary of any size, if all its users allow gaps.
GRADWELL_LAZY void pad_ragged_rows(Program& program) {
  std::vector<Shape> shapes(program.buffers.size());
  std::vector<bool> is_refused(shapes.size());
  for (const Step& step : program.steps) {
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      const Use& use = step.uses[i];
      if (!use.is_view()) continue;
      Shape& shape = shapes[use.buffer];
      if (shape.empty()) shape = use.layout.sizes;
      const bool fits = step.op->may_be_padded.contains(i) && !step.is_pinned && !has_addend(step) &&
                        shape.ndim() == 2 && shape == use.layout.sizes && is_row_major(use.layout) &&
                        program.covers_buffer(use) && program.is_temporary(use) && is_half(program.dtype_of(use)) &&
                        !program.is_on_cpu(step);
      if (!fits) is_refused[use.buffer] = true;
    }
  }
  for (Step& step : program.steps) {
    for (Use& use : step.uses) {
      if (!use.is_view() || is_refused[use.buffer]) continue;
      use.layout = padded_like(use.layout);
      program.buffers[use.buffer].count = extent(use.layout);
      program.buffers[use.buffer].is_padded = true;
    }
  }
}

/// Splits a batch norm that elementwise steps follow into its statistics and steps of the same kind, which then chain.
GRADWELL_LAZY void split_batch_norms(Program& program, std::size_t reorder_window) {
  using Op = ops::BatchNorm;
  std::vector<Step> steps;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    Step& norm = steps.emplace_back(program.steps[i]);
    if (!norm.is<Op>() || norm.is_pinned || program.is_on_cpu(norm) || has_relu(norm)) continue;
    const Use output = norm.output();
    const Use input = norm.uses[Op::input];
    const std::size_t later = program.next_user(output.buffer, i, reorder_window);
    if (later == none || !program.steps[later].is_elementwise() || program.steps[later].op->kind != OpKind::formula)
      continue;

    const std::size_t mean = norm.uses[Op::mean].buffer;
    const Use scale = whole(program, program.add_temporary(mean), Access::write);
    const Use centered{Access::write, program.add_temporary(output.buffer, program.buffers[mean].type),
                       packed_like(output.layout)};
    const auto by_channel = [&](Use use) {
      use = use.as(Access::read);
      use.layout = {{use.numel()}, {1}, use.layout.offset};
      while (use.layout.ndim() + 1 < input.layout.ndim()) use.layout.push_back(1, 0);
      return use;
    };
    Step centering{&formulas::sub::def, nullptr, norm.dtype, {centered, input, by_channel(norm.uses[Op::mean])}};
    Step scaling{&formulas::mul::def, nullptr, norm.dtype, {output, centered.as(Access::read), by_channel(scale)}};
    if (norm.uses[Op::bias].is_view()) {
      scaling.op = &formulas::scale_and_shift::def;
      scaling.uses.push_back(by_channel(norm.uses[Op::bias]));
    }
    centering.label = "center";
    scaling.label = norm.label;
    centering.needs_chain = scaling.needs_chain = true;
    norm.op = &ops::BatchStatistics::def;
    norm.label = norm.name = norm.op->name;
    norm.output() = scale;
    steps.push_back(std::move(centering));
    steps.push_back(std::move(scaling));
  }
  program.steps = std::move(steps);
}

GRADWELL_LAZY void run_gpu_passes(Program& program, std::size_t reorder_window) {
  const auto is_on_cpu = [](const Buffer& buffer) { return buffer.backend->device().is_cpu(); };
  if (std::all_of(program.buffers.begin(), program.buffers.end(), is_on_cpu)) return;
  add_residuals_in_products(program, reorder_window);
  HalfActivations(program).run();
  share_casts(program);
  copy_weights_ahead(program);
  pad_ragged_rows(program);
  split_batch_norms(program, reorder_window);
}

}  // namespace gradwell::detail::compiler
