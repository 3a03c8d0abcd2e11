// Holds a GPU's activations in a half type under `Autocast`, though the recorded tensors are floats.
//
// A temporary is narrowed if every step that uses it can take a half type there, and either
// - it was cast from that type, or every reader would round it anyway, so that no result changes; or
// - it is "rough": the result of a product, a convolution or attention in that type, or made from such results by
//   activations, sums, batch norm or pooling. PyTorch's autocast holds the same values in the half type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

inline bool is_half_product(const Step& step) {
  return (step.is<ops::MatmulBFloat16>() || step.is<ops::MatmulFloat16>()) && !step.is_pinned;
}

/// A product with one more term, which `add_residuals_in_products` gives it.
inline bool has_addend(const Step& step) { return is_half_product(step) && step.uses.size() > ops::Matmul::addend; }

/// For each buffer, the half type that all its values are rough in, or else float.
GRADWELL_LAZY class Roughness {
 public:
  explicit Roughness(const Program& program) : program_(program), types_(program.buffers.size(), DType::float32) {
    std::vector<bool> is_written(types_.size());
    std::vector<int> sums(types_.size());
    for (const Step& step : program.steps) {
      const DType type = of_results(step);
      for (const Use& use : step.uses) {
        if (!use.is_written()) continue;
        const bool is_new = !is_written[use.buffer] && program.buffer_of(use).is_made_by_program();
        types_[use.buffer] = is_new || types_[use.buffer] == type ? type : DType::float32;
        is_written[use.buffer] = true;
        // A long sum in place, as of a gradient from many uses, would stall in a half type.
        if (!is_new && step.is<formulas::add>() && ++sums[use.buffer] > 1) types_[use.buffer] = DType::float32;
      }
    }
  }

  DType operator[](std::size_t buffer) const { return types_[buffer]; }

 private:
  template <class... Ops>
  static bool is_any(const Step& step) {
    return (step.is<Ops>() || ...);
  }

  [[nodiscard]] DType of(const Use& use) const { return use.is_view() ? types_[use.buffer] : DType::float32; }

  [[nodiscard]] DType of_results(const Step& step) const {
    namespace f = formulas;
    if (step.uses.empty() || program_.is_on_cpu(step)) return DType::float32;
    if (step.is<ops::Widen>()) return program_.dtype_of(step.uses[ops::Cast::input]);
    if (is_any<ops::FusedAttention, ops::FusedAttentionBackward>(step)) return step.dtype;
    if (is_half_product(step)) return of_product(step);
    if (is_any<ops::BatchNorm, ops::BatchNormBackward, ops::RowNormBackward>(step))
      return of(step.uses[ops::Norm::input]);
    if (step.is<ops::CrossEntropyBackward>()) return of(step.uses[ops::CrossEntropy::logits]);
    if (is_any<ops::Copy, ops::MaxPool, ops::MaxPoolBackward, ops::Resample>(step)) return of(step.uses.back());
    if (is_any<f::relu, f::leaky_relu, f::gelu, f::gelu_tanh, f::silu, f::elu, f::hardswish, f::mish>(step))
      return of(step.inputs()[0]);
    const bool joins_two =
        is_any<f::add, f::sub, f::relu_backward, f::leaky_relu_backward, f::gelu_backward, f::gelu_tanh_backward,
               f::silu_backward, f::elu_backward, f::hardswish_backward, f::mish_backward>(step);
    return joins_two && of(step.inputs()[0]) == of(step.inputs()[1]) ? of(step.inputs()[0]) : DType::float32;
  }

  /// A few rows cost nothing in float. A ragged depth is summed in two products, which must add in float.
  static DType of_product(const Step& step) {
    const auto how = step.parameters.as<MatmulParameters>();
    const std::int64_t depth = step.uses[ops::Matmul::input].layout.sizes[how.transpose_left ? -2 : -1];
    const bool pays = step.output().layout.sizes[-2] > row_alignment && depth % row_alignment == 0;
    return how.may_round_result && pays && !has_addend(step) ? step.dtype : DType::float32;
  }

  const Program& program_;
  std::vector<DType> types_;
};

GRADWELL_LAZY class HalfActivations {
 public:
  explicit HalfActivations(Program& program) : program_(program), rough_(program), users_(program.buffers.size()) {
    for (const Step& step : program.steps) {
      for (std::size_t i = 0; i < step.uses.size(); ++i) {
        if (step.uses[i].is_view()) users_[step.uses[i].buffer].emplace_back(&step, i);
      }
    }
  }

  void run() {
    // Backwards, since a copy rounds its input if its output is narrowed.
    std::vector<bool> is_narrowed(users_.size());
    for (std::size_t i = program_.steps.size(); i-- > 0;) {
      for (const Use& use : program_.steps[i].uses) {
        if (use.is_written() && narrow(use.buffer)) is_narrowed[use.buffer] = true;
      }
    }
    std::vector<Step> steps;
    for (Step& step : program_.steps) {
      const auto has_changed = [&](const Use& use) { return use.is_view() && is_narrowed[use.buffer]; };
      if (step.is_elementwise() && std::any_of(step.uses.begin(), step.uses.end(), has_changed)) retype(step);
      if (is_half_product(step) && !program_.is_on_cpu(step)) round_operands(step, steps);
      steps.push_back(std::move(step));
    }
    program_.steps = std::move(steps);
  }

 private:
  /// Only autograd needs a type's ops, and it never sees a temporary.
  static const ElementType& type_for(DType half) {
    static constexpr ElementType brain{DType::bfloat16, 2};
    static constexpr ElementType standard{DType::float16, 2};
    return half == DType::bfloat16 ? brain : standard;
  }

  bool narrow(std::size_t index) {
    Buffer& buffer = program_.buffers[index];
    if (buffer.kind != Buffer::temporary || buffer.type->dtype != DType::float32) return false;
    DType half = rough_[index];
    if (!is_half(half)) half = common_type(index, true);
    if (!is_half(half)) half = common_type(index, false);
    if (!is_half(half) || !buffer.backend->has_tensor_cores_for(half)) return false;
    for (const auto& [step, operand] : users_[index]) {
      if (!takes(*step, operand, half)) return false;
    }
    buffer.type = &type_for(half);
    return true;
  }

  [[nodiscard]] bool takes(const Step& step, std::size_t operand, DType half) const {
    if (step.is_pinned || step.output().numel() == 0) return false;
    if (step.is_elementwise()) return true;
    // A product's bias would be rounded with its output, and an addend has the output's type.
    if (is_half_product(step) && operand == 0 && !is_half(rough_[step.output().buffer])) return false;
    return step.op->may_be_half.contains(operand) && (step.dtype == DType::float32 || step.dtype == half);
  }

  /// The half type that each writer casts the buffer from, or that each reader rounds it to. Float if there is none.
  [[nodiscard]] DType common_type(std::size_t index, bool of_writers) const {
    DType common = DType::float32;
    for (const auto& [step, operand] : users_[index]) {
      if (step->uses[operand].is_written() != of_writers) continue;
      DType own = !of_writers && step->op->may_be_half.contains(operand) ? step->dtype : DType::float32;
      if (step->op->kind == OpKind::copy && step->inputs()[0].is_view())
        own = program_.dtype_of(of_writers ? step->inputs()[0] : step->output());
      if (!is_half(own) || (is_half(common) && own != common)) return DType::float32;
      common = own;
    }
    return common;
  }

  /// The built-in kernels take one floating type. Only a generated one mixes them.
  void retype(Step& step) const {
    if (step.op->kind == OpKind::copy && step.inputs()[0].is_view()) {
      if (step.is<ops::Copy>()) step.op = &ops::Cast::def;
      return;
    }
    const DType result = program_.dtype_of(step.output());
    const auto is_alike = [&](const Use& use) { return !use.is_view() || program_.dtype_of(use) == result; };
    if (step.op->kind == OpKind::formula && std::all_of(step.uses.begin(), step.uses.end(), is_alike)) {
      step.dtype = result;
    } else {
      step.needs_chain = true;
    }
  }

  /// Adds the casts that the product would do by itself, so that they can be shared, and join the chains before them.
  void round_operands(Step& product, std::vector<Step>& steps) {
    for (const std::size_t operand : {ops::Matmul::input, ops::Matmul::weight, ops::Matmul::bias}) {
      Use& use = product.uses[operand];
      if (!use.is_view() || program_.dtype_of(use) != DType::float32 ||
          !program_.backend_for(product).has_tensor_cores_for(product.dtype) ||
          (operand == ops::Matmul::bias ? !is_half(program_.dtype_of(product.output()))
                                        : use.numel() == 0 || !is_dense(use.layout)))
        continue;
      const Use copy{Access::write, program_.add_temporary(use.buffer, &type_for(product.dtype)),
                     padded_like(use.layout)};
      program_.buffers[copy.buffer].count = extent(copy.layout);
      steps.push_back({operand == ops::Matmul::bias ? &ops::WeightCopy::def : &ops::Cast::def,
                       nullptr,
                       product.dtype,
                       {copy, use}});
      use = copy.as(Access::read);
    }
  }

  Program& program_;
  Roughness<> rough_;
  std::vector<std::vector<std::pair<const Step*, std::size_t>>> users_;  // of each buffer: a step, and its operand
};

}  // namespace gradwell::detail::compiler
