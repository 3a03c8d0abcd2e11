// The text of `explain`.
#pragma once

#include <cstddef>
#include <string>

#include "gradwell/compile/passes.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY std::string describe_arguments(const Call& call, const Dependencies& dependencies) {
  std::string text;
  for (const AnyTensor* tensor : call.tensors) {
    if (!text.empty()) text += ", ";
    text += tensor->defined() ? join({tensor->dtype(), " ", tensor->shape(), " on ", tensor->device()}) : "undefined";
  }
  text = join({"plan for (", text, "), grad mode ", is_grad_enabled() ? "on" : "off"});
  const auto has_mode = [&](bool training) {
    return std::any_of(dependencies.flags.begin(), dependencies.flags.end(),
                       [&](const TrainingFlag& each) { return each.before == training; });
  };
  if (has_mode(true)) text += has_mode(false) ? ", partly in train mode" : ", train mode";
  return has_mode(false) && !has_mode(true) ? text + ", eval mode" : text;
}

GRADWELL_LAZY std::string describe_program(const Optimized& optimized, std::size_t eager_peak) {
  const Program& program = optimized.program;
  std::string text;
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    const std::string number = join({i + 1});
    text += join({std::string(5 - std::min<std::size_t>(number.size(), 5), ' '), number, "  ", step.label});
    if (step.uses.empty()) {
      text += ", on the host";
    } else if (step.op->kind == OpKind::update) {
      text += join({" of ", step.uses.size() / ops::Update::operand_count, " parameters"});
    } else {
      text += join({" -> ", program.dtype_of(step.output()), " ", step.output().layout.sizes});
    }
    if (step.is_fused || step.parts.size() > 1) text += ", fused";
    text += !step.parts.empty() && step.parts[0].keeps_packed ? ", weights prepared once\n" : "\n";
  }
  return text + join({"  launches: ", optimized.recorded_steps, " recorded, ", optimized.dead_steps, " dead, ",
                      program.steps.size(), " in the plan\n  arena: ", optimized.arena_bytes(),
                      " bytes; eager mode's peak was ", eager_peak, "\n"});
}

}  // namespace gradwell::detail::compiler
