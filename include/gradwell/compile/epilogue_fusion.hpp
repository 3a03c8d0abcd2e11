// Moves a bias, a scale, an inference batch norm or a ReLU into the matmul, convolution or batch norm before it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gradwell/compile/program.hpp"

namespace gradwell::detail::compiler {

/// Makes a step for an elementwise formula. The output must be float or double.
template <class Formula>
Step formula_step(const Program& program, std::vector<Use> uses) {
  const bool is_float = program.dtype_of(uses.front()) == DType::float32;
  return is_float ? make_step<Formula, float>(program, std::move(uses))
                  : make_step<Formula, double>(program, std::move(uses));
}

/// A scalar operand in the type of `model`, which must be float or double.
inline Use number_for(const Program& program, const Use& model, double value) {
  const bool is_float = program.dtype_of(model) == DType::float32;
  return {Access::immediate, none, {}, is_float ? InlineBytes<8>(static_cast<float>(value)) : InlineBytes<8>(value)};
}

/// All false unless it is a matmul or a convolution in float or double, with no empty operand.
inline ProductTraits product_traits(const Step& step) {
  if (step.is_removed() || step.is_pinned || step.op->epilogue.product == nullptr ||
      !float_types.contains(step.dtype) || step.output().numel() == 0 || step.uses[ProductOp::input].numel() == 0)
    return {};
  return step.op->epilogue.product(step.parameters, step.output().layout.ndim());
}

inline bool has_relu(const Step& step) { return step.op->epilogue.has_relu(step.parameters); }
inline void set_relu(Step& step, bool relu) { step.op->epilogue.set_relu(step.parameters, relu); }

GRADWELL_LAZY class EpilogueFusion {
 public:
  EpilogueFusion(Program& program, std::size_t reorder_window)
      : program_(program), reorder_window_(reorder_window), lives_(program.lifetimes()) {}

  void run() {
    for (std::size_t i = 0; i < program_.steps.size(); ++i) {
      Step& step = program_.steps[i];
      if (step.is_removed() || step.is_pinned || step.op->epilogue.set_relu == nullptr) continue;
      const bool is_product = step.op->epilogue.product != nullptr;
      if (is_product && !product_traits(step).takes_bias) continue;
      if (is_product && step.uses[bias].is_view()) step.note_fused("bias");
      while (!has_relu(step) && fuse_next(i)) {
      }
      if (has_relu(step)) step.note_fused("relu");
    }
    program_.erase_removed();
  }

 private:
  static constexpr std::size_t weight = ProductOp::weight;
  static constexpr std::size_t bias = ProductOp::bias;

  bool fuse_next(std::size_t index) {
    Step& step = program_.steps[index];
    const Use output = step.output();
    const std::size_t later = program_.next_user(output.buffer, index, reorder_window_);
    if (later == none) return false;
    Step& next = program_.steps[later];
    if (next.uses.empty() || next.is_pinned || !program_.can_cross(next, index, later)) return false;
    const Use target = next.output();
    if (!is_same_stretch(target, output)) {
      const bool ends_there = program_.is_temporary(output) && lives_[output.buffer].last == later;
      if (!ends_there || step.touches(target.buffer) || !is_dense(target.layout) || target.numel() != output.numel())
        return false;
    }

    if (next.is<formulas::relu>() && is_flat(next) && is_same_stretch(next.uses[FormulaOp::first_input], output)) {
      set_relu(step, true);
    } else if (!product_traits(step).takes_bias ||
               !(fuse_bias(step, next) || fold_scale(step, next) || fold_batch_norm(step, next, later))) {
      return false;
    }
    step.output().buffer = target.buffer;
    step.output().layout.offset = target.layout.offset;
    next.remove();
    return true;
  }

  /// The other operand of a binary step on the product, if that has one element for each channel. Otherwise no view.
  [[nodiscard]] static Use channel_operand(const Step& product, const Step& binary) {
    const Use& output = product.output();
    const Layout& result = binary.output().layout;
    const std::int64_t channels = output.layout.sizes[product_traits(product).channel_dim];
    const bool comes_first = binary.uses[FormulaOp::first_input].buffer == output.buffer;
    const Use& own = binary.uses[comes_first ? FormulaOp::first_input : FormulaOp::second_input];
    const Use other =
        broadcast_to(binary.uses[comes_first ? FormulaOp::second_input : FormulaOp::first_input], result.sizes);
    if (!other.is_view() || other.buffer == output.buffer || binary.writes(other.buffer) ||
        !is_same_stretch(own, output) || !same_steps(broadcast_to(own, result.sizes).layout, result)) {
      return {};
    }
    // The result may be a reshape of the product, so find its channel dimension by stride.
    const std::int64_t channel_step = output.layout.strides[product_traits(product).channel_dim];
    for (int dim = 0; dim < result.ndim(); ++dim) {
      const bool is_channel = result.sizes[dim] == channels && result.strides[dim] == channel_step;
      if (result.sizes[dim] > 1 && other.layout.strides[dim] != (is_channel ? 1 : 0)) return {};
    }
    if (extent(other.layout) != channels) return {};
    return {Access::read, other.buffer, {{channels}, {1}, other.layout.offset}};
  }

  static bool fuse_bias(Step& product, const Step& add) {
    if (!add.is<formulas::add>() || product.uses[bias].is_view()) return false;
    product.uses[bias] = channel_operand(product, add);
    if (product.uses[bias].is_view()) product.note_fused("bias");
    return product.uses[bias].is_view();
  }

  [[nodiscard]] bool is_stable(const Use& use) const { return !use.is_view() || program_.buffer_of(use).is_stable; }

  /// Room for a prepared tensor of the product's type.
  Use add_buffer(const Step& product, const Shape& sizes) {
    const std::size_t buffer = program_.add_owned(product.output().buffer, count_elements("compile", sizes));
    program_.buffers[buffer].is_stable = true;
    return {Access::read, buffer, row_major(sizes)};
  }

  void scale_weight(Step& product, Use scale) {
    Use scaled = add_buffer(product, product.uses[weight].layout.sizes);
    if (!program_.is_on_cpu(product)) scaled.layout = packed_like(product.uses[weight].layout);
    const int inner_dims = scaled.layout.ndim() - product_traits(product).weight_channel_dim;
    while (scale.layout.ndim() < inner_dims) scale.layout.push_back(1, 0);
    prepare<formulas::mul>(scaled, {product.uses[weight], scale});
    product.uses[weight] = scaled;
  }

  /// A layer scale. Only on the CPU, whose epilogues cannot broadcast.
  bool fold_scale(Step& product, const Step& mul) {
    if (!mul.is<formulas::mul>() || !program_.is_on_cpu(product) || product_traits(product).weight_channel_dim < 0)
      return false;
    const Use scale = channel_operand(product, mul);
    if (!scale.is_view() || !is_stable(scale) || !is_stable(product.uses[weight]) || !is_stable(product.uses[bias]))
      return false;
    scale_weight(product, scale);
    if (Use old = product.uses[bias]; old.is_view()) {
      if (old.layout.ndim() != 1) old.layout = {{old.numel()}, {1}, old.layout.offset};
      product.uses[bias] = add_buffer(product, scale.layout.sizes);
      prepare<formulas::mul>(product.uses[bias], {old, scale});
    }
    product.note_fused("scale");
    return true;
  }

  /// (product - mean) * scale + shift is a product with scaled weights and another bias.
  bool fold_batch_norm(Step& product, const Step& norm, std::size_t norm_index) {
    using Norm = ops::BatchNorm;
    if (!norm.is<Norm>() || product_traits(product).weight_channel_dim < 0) return false;
    const auto how = norm.parameters.as<BatchNormParameters>();
    const auto is_unread = [&](const Use& use) { return lives_[use.buffer].last == norm_index; };
    if (how.training || !norm.uses[Norm::input].matches(product.output()) || !is_unread(norm.uses[Norm::mean]) ||
        !is_unread(norm.uses[Norm::inverse_deviation]) || !is_stable(product.uses[weight]) ||
        !is_stable(product.uses[bias]) ||
        !std::all_of(norm.uses.begin() + Norm::weight, norm.uses.end(),
                     [&](const Use& use) { return is_stable(use); })) {
      return false;
    }

    const auto number = [&](double value) { return number_for(program_, norm.output(), value); };
    const auto or_zero = [&](const Use& use) { return use.is_view() ? use : number(0); };
    const Use scale = add_buffer(product, {how.axis.length});
    const Use new_bias = add_buffer(product, {how.axis.length});

    prepare<formulas::add>(scale, {norm.uses[Norm::running_var], number(how.eps)});
    prepare<formulas::rsqrt>(scale, {scale});
    if (norm.uses[Norm::weight].is_view()) prepare<formulas::mul>(scale, {scale, norm.uses[Norm::weight]});
    scale_weight(product, scale);
    prepare<formulas::sub>(new_bias, {or_zero(product.uses[bias]), norm.uses[Norm::running_mean]});
    prepare<formulas::mul>(new_bias, {new_bias, scale});
    prepare<formulas::add>(new_bias, {new_bias, or_zero(norm.uses[Norm::bias])});

    product.uses[bias] = new_bias;
    product.note_fused("batch_norm");
    product.has_folded_norm = true;
    set_relu(product, how.relu);
    return true;
  }

  template <class Formula>
  void prepare(const Use& output, std::vector<Use> inputs) {
    inputs.insert(inputs.begin(), output.as(Access::update));
    program_.preparation.push_back(formula_step<Formula>(program_, std::move(inputs)));
  }

  Program& program_;
  std::size_t reorder_window_;
  std::vector<Lifetime> lives_;
};

/// If a back end's kernel would need a separate pass for the bias and for the ReLU, splits them into steps of their
/// own, so that they can fuse with the elementwise chain that follows.
GRADWELL_LAZY void separate_unfused_epilogues(Program& program) {
  std::vector<Step> steps;
  for (Step& step : program.steps) {
    if (step.uses.empty() || step.is_pinned || program.backend_for(step).fuses_epilogue(*step.op)) {
      steps.push_back(std::move(step));
      continue;
    }
    const Use output = step.output();
    const int channel_dim = step.op->epilogue.product(step.parameters, output.layout.ndim()).channel_dim;
    Use bias = std::exchange(step.uses[ProductOp::bias], {});
    const bool relu = has_relu(step);
    set_relu(step, false);
    step.label = step.name;
    step.is_fused = false;
    if (step.has_folded_norm) step.note_fused("batch_norm");
    steps.push_back(std::move(step));
    if (bias.is_view()) {
      bias.layout = {{bias.numel()}, {1}, bias.layout.offset};
      for (int dim = channel_dim; dim >= 0 && dim + 1 < output.layout.ndim(); ++dim) bias.layout.push_back(1, 0);
      steps.push_back(formula_step<formulas::add>(program, {output.as(Access::update), output.as(Access::read), bias}));
      steps.back().label = "bias";
    }
    if (relu)
      steps.push_back(formula_step<formulas::relu>(program, {output.as(Access::update), output.as(Access::read)}));
  }
  program.steps = std::move(steps);
}

}  // namespace gradwell::detail::compiler
