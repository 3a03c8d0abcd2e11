// The text of `explain`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "gradwell/compile/passes.hpp"
#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail::compiler {

/// What `explain` says of a tensor argument.
struct ArgumentSummary {
  const Storage* storage = nullptr;  ///< only to compare with; null if the tensor is undefined
  DType dtype = {};
  Device device = {};
  Shape shape = {};

  static ArgumentSummary of(const AnyTensor& tensor) {
    if (!tensor.defined()) return {};
    const View& view = view_of(tensor);
    return {view.storage.get(), view.type().dtype, view.backend().device(), view.sizes};
  }
};

GRADWELL_LAZY std::string describe_arguments(const std::vector<ArgumentSummary>& arguments, bool has_grad_mode) {
  std::string text;
  for (const ArgumentSummary& each : arguments) {
    if (!text.empty()) text += ", ";
    text += each.storage != nullptr ? join({each.dtype, " ", each.shape, " on ", each.device}) : "undefined";
  }
  return join({"plan for (", text, "), grad mode ", has_grad_mode ? "on" : "off"});
}

inline std::string describe_replays(std::int64_t replays) {
  return join({"; replayed ", replays, replays == 1 ? " time\n" : " times\n"});
}

GRADWELL_LAZY std::string describe_program(const Optimized& optimized) {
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
                      " bytes; eager mode's peak was ", program.eager_peak, "\n"});
}

}  // namespace gradwell::detail::compiler
