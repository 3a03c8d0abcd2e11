// Fuses elementwise steps that feed each other into chains. On the CPU, a chain also becomes the epilogue of the
// matmul, convolution or norm (the "product") that feeds it, or the prologue of the norm's backward pass that it feeds.
//
// Within a chain, every access to a written buffer uses the same layout. So no element depends on another, and running
// the elements in any order gives the same result as running the steps one after another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/compile/epilogue_fusion.hpp"
#include "gradwell/compile/norm_prologue.hpp"
#include "gradwell/ops/elementwise/cpu/chain.hpp"

namespace gradwell::detail::compiler {

/// The index of the last link that reads an operand.
GRADWELL_LAZY std::size_t last_link_reading(const FusedPart& part, std::size_t operand) {
  std::size_t last = 0;
  for (std::size_t i = 0; i < part.links.size(); ++i) {
    for (const Link::Input& input : part.links[i].inputs) {
      if (input.source == Link::Input::operand && input.index == operand) last = i;
    }
  }
  return last;
}

/// The index of the link that writes an operand.
GRADWELL_LAZY std::size_t link_writing(const FusedPart& part, std::size_t operand) {
  const auto writes = [&](const Link& link) { return link.store == static_cast<int>(operand); };
  return static_cast<std::size_t>(std::find_if(part.links.begin(), part.links.end(), writes) - part.links.begin());
}

GRADWELL_LAZY class ChainFusion {
 public:
  /// Fusion moves a step past fewer than `reorder_window` others.
  ChainFusion(Program& program, std::size_t reorder_window)
      : program_(program), steps_(program.steps), reorder_window_(reorder_window), groups_(steps_.size()) {}

  void run() {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (can_fuse(steps_[i])) gather_producers(i);
    }
    lives_ = program_.lifetimes();
    // Prologues come first, since each frees a norm's output for the epilogue to overwrite.
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].is_norm(NormRole::chained_backward)) take_prologue(i);
    }
    lives_ = program_.lifetimes();
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (groups_[i].empty()) continue;
      Step fused = as_one_step(groups_[i], i);
      if (!follow_product(fused, i) && (groups_[i].size() > 1 || groups_[i][0].needs_chain))
        steps_[i] = std::move(fused);
    }
    program_.erase_removed();
  }

 private:
  /// Elementwise steps, whose operands all have one shape.
  using Group = std::vector<Step>;

  [[nodiscard]] bool can_fuse(const Step& step) const {
    if (!step.is_elementwise() || step.output().numel() == 0) return false;
    const DType result = program_.dtype_of(step.output());
    return std::all_of(step.uses.begin(), step.uses.end(), [&](const Use& use) {
      return !use.is_view() || program_.backend_for(step).can_chain(*step.op, program_.dtype_of(use), result);
    });
  }

  void gather_producers(std::size_t index) {
    Step member = steps_[index];
    for (Use& use : member.uses) use = broadcast_to(use, steps_[index].output().layout.sizes);
    groups_[index] = {member};

    std::size_t left = reorder_window_;
    for (std::size_t earlier = index; earlier-- > 0 && left > 0;) {
      if (steps_[earlier].is_removed()) continue;
      std::optional<Group> group = joined(groups_[earlier], groups_[index]);
      if (group && program_.can_cross(steps_[earlier], earlier, index)) {
        settle(std::move(*group), index, earlier);
      } else if (group && program_.can_cross(steps_[index], earlier, index)) {
        settle(std::move(*group), earlier, index);
        index = earlier;
      } else {
        --left;
      }
    }
  }

  /// Puts the group at step `place`, and removes step `vacated`. Until the chain is built, the step at `place` lists
  /// all the group's operands, so that dependency checks see them.
  void settle(Group group, std::size_t place, std::size_t vacated) {
    steps_[place] = {&ops::Fused::def};
    for (const Step& member : group)
      steps_[place].uses.insert(steps_[place].uses.end(), member.uses.begin(), member.uses.end());
    groups_[place] = std::move(group);
    groups_[vacated].clear();
    steps_[vacated].remove();
  }

  /// The first operand of `second` that reads an output of `first`, and that output. Both are null if there is none.
  static std::pair<const Use*, const Use*> find_feed(const Group& first, const Group& second) {
    for (const Step& reader : second) {
      for (const Use& use : reader.uses) {
        for (const Step& writer : first) {
          if (use.is_read() && use.buffer == writer.output().buffer) return {&use, &writer.output()};
        }
      }
    }
    return {};
  }

  static bool is_all_flat(const Group& group) {
    return std::all_of(group.begin(), group.end(), [&](const Step& step) {
      return is_flat(step) && same_steps(step.output().layout, group[0].output().layout);
    });
  }

  static std::optional<Group> joined(const Group& first, const Group& second) {
    const auto [read, written] = find_feed(first, second);
    if (read == nullptr || first.size() + second.size() > Chain::max_links) return std::nullopt;
    Group group = first;
    group.insert(group.end(), second.begin(), second.end());
    if (!read->matches(*written)) {
      // A reshape or a transpose lies between the groups. A flat group (see `is_flat`) can adopt the other's layout.
      const bool first_adapts = is_all_flat(first);
      if (!is_same_stretch(*read, *written) || (!first_adapts && !is_all_flat(second))) return std::nullopt;
      for (std::size_t i = 0; i < group.size(); ++i) {
        if ((i < first.size()) != first_adapts) continue;
        for (Use& use : group[i].uses) lay_out_as(use, (first_adapts ? read : written)->layout);
      }
    }
    if (!is_sound(group)) return std::nullopt;
    return group;
  }

  /// Whether every access to a written buffer has the same layout, and the inputs fit in a chain.
  static bool is_sound(const Group& group) {
    std::vector<Use> inputs;
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (const Use& use : group[i].uses) {
        bool is_input = use.access == Access::read;
        for (std::size_t k = 0; k < group.size(); ++k) {
          if (group[k].output().buffer != use.buffer) continue;
          if (!group[k].output().matches(use)) return false;
          is_input = is_input && k >= i;
        }
        if (is_input) (void)place_among(inputs, use);
      }
    }
    return inputs.size() <= Chain::max_inputs;
  }

  /// The index of `input` in `uses`, to which it is appended if it is missing.
  static std::size_t place_among(std::vector<Use>& uses, const Use& input) {
    for (std::size_t i = 0; i < uses.size(); ++i) {
      if (uses[i].access == Access::read && uses[i].matches(input)) return i;
    }
    uses.push_back(input);
    return uses.size() - 1;
  }

  /// The type of a step's scalar operands: that of the output, or in a comparison that of the tensor operand. A GPU's
  /// chain takes a float for a formula on halves, and for a step whose output was narrowed.
  [[nodiscard]] const ElementType& type_of_numbers(const Step& step) const {
    static constexpr ElementType floats{DType::float32, sizeof(float)};
    if (!program_.is_on_cpu(step) && (step.needs_chain || step.op->kind == OpKind::formula) &&
        (is_half(step.dtype) || step.dtype == DType::float32))
      return floats;
    if (step.op->kind == OpKind::formula && program_.dtype_of(step.output()) == DType::boolean) {
      for (const Use& input : step.inputs()) {
        if (input.is_view()) return *program_.buffer_of(input).type;
      }
    }
    return *program_.buffer_of(step.output()).type;
  }

  [[nodiscard]] Step as_one_step(const Group& group, std::size_t index) const {
    Step fused{&ops::Fused::def, &cpu::chain_kernel<>, group.back().dtype};
    FusedPart& part = fused.parts.emplace_back();
    part.links.resize(group.size());
    part.origins.resize(group.size(), {none, none, none});
    for (std::size_t i = 0; i < group.size(); ++i) {
      const Use& output = group[i].output();
      const auto overwrites = [&](const Step& later) { return later.writes(output.buffer); };
      if (std::any_of(group.begin() + static_cast<std::ptrdiff_t>(i) + 1, group.end(), overwrites)) continue;
      if (program_.is_temporary(output) && lives_[output.buffer].last <= index && i + 1 < group.size()) continue;
      part.links[i].store = static_cast<int>(fused.uses.size());
      fused.uses.push_back(output);
    }

    std::map<std::size_t, std::size_t> last_writer;
    std::vector<CpuKernel> kernels;
    for (std::size_t i = 0; i < group.size(); ++i) {
      const Step& member = group[i];
      Link& link = part.links[i];
      link.op = member.op;
      link.dtype = program_.dtype_of(member.output());
      link.bytes = static_cast<std::uint8_t>(program_.buffer_of(member.output()).type->bytes);
      link.arity = member.inputs().size();
      for (std::size_t k = 0; k < link.arity; ++k) {
        const Use& use = member.inputs()[k];
        const ElementType& type = use.is_view() ? *program_.buffer_of(use).type : type_of_numbers(member);
        Link::Input& input =
            link.inputs[k] = {Link::Input::number, 0, static_cast<std::uint8_t>(type.bytes), type.dtype, use.value};
        part.origins[i][k] = use.origin;
        if (!use.is_view()) continue;
        const auto writer = last_writer.find(use.buffer);
        input.source = writer != last_writer.end() ? Link::Input::link : Link::Input::operand;
        input.index =
            static_cast<std::uint8_t>(writer != last_writer.end() ? writer->second : place_among(fused.uses, use));
        if (writer != last_writer.end()) part.links[writer->second].is_read_later = true;
      }
      last_writer[member.output().buffer] = i;
      kernels.push_back(member.cpu_kernel);
      if (i == 0) fused.label = member.label;
      if (i > 0) fused.note_fused(member.label);
    }

    // The steps that only a GPU gets have no CPU kernel.
    if (std::count(kernels.begin(), kernels.end(), nullptr) == 0)
      part.chain.grain = cpu::prepare_links(part.links, kernels);
    part.chain.is_flat = is_flat(fused);
    for (std::size_t i = 0; i < fused.uses.size(); ++i) {
      if (!fused.uses[i].is_written() && is_one_element(fused.uses[i])) part.chain.repeated |= std::uint64_t{1} << i;
    }
    return fused;
  }

  void take_prologue(std::size_t index) {
    const Use& gradient = steps_[index].uses[ops::NormBackward::grad_output];
    std::size_t writer = index;
    while (writer > 0 && index - writer < reorder_window_ + Chain::max_links && !steps_[writer].writes(gradient.buffer))
      --writer;
    if (reorder_window_ == 0 || groups_[writer].empty()) return;
    if (!fuse_into_norm_backward(program_, lives_, as_one_step(groups_[writer], writer), writer, index)) return;
    groups_[writer].clear();
    steps_[writer].remove();
  }

  /// Moves the nearest product that feeds the chain down to step `index` and fuses the two, so that the chain runs on
  /// each block of the product's output as it is finished. Returns false if there is no such product.
  bool follow_product(Step& fused, std::size_t index) {
    if (!program_.is_on_cpu(fused) || !fused.parts[0].chain.is_flat) return false;
    std::size_t left = reorder_window_;
    for (std::size_t earlier = index; earlier-- > 0 && left > 0;) {
      Step& product = steps_[earlier];
      if (product.is_removed()) continue;
      --left;
      if (!can_follow(fused, product) || !program_.can_cross(product, earlier, index)) continue;
      write_in_place(product, fused, {earlier, index});
      fused.parts[0].chain.first_operand = product.uses.size();
      product.uses.insert(product.uses.end(), fused.uses.begin(), fused.uses.end());
      product.parts = std::move(fused.parts);
      product.note_fused(fused.label);
      steps_[index] = std::exchange(product, {});
      return true;
    }
    return false;
  }

  /// The chain must not write the product's inputs, nor its own if the product may finish an output twice.
  [[nodiscard]] bool can_follow(const Step& fused, const Step& product) const {
    const bool is_norm = product.is_norm(NormRole::chained_forward);
    const ProductTraits traits = product_traits(product);
    if ((!traits.is_forward && !is_norm) || !product.parts.empty()) return false;
    const bool finishes_once = is_norm || traits.finishes_once;
    const Use& output = product.output();
    if (output.numel() != fused.output().numel()) return false;
    bool is_fed = false;
    for (const Use& use : fused.uses) {
      if (use.buffer == output.buffer) {
        if (!is_same_stretch(use, output)) return false;
        is_fed = is_fed || use.access == Access::read;
      } else if (use.is_written() ? product.touches(use.buffer)
                                  : product.writes(use.buffer) || (!finishes_once && fused.writes(use.buffer))) {
        return false;
      }
    }
    return is_fed;
  }

  /// If only the chain reads the product's output, stores that output in one of the chain's result buffers.
  void write_in_place(Step& product, Step& fused, Lifetime own) const {
    Use& output = product.output();
    const Lifetime life = lives_[output.buffer];
    if (!program_.is_temporary(output) || life.first != own.first || life.last != own.last ||
        fused.writes(output.buffer))
      return;
    const auto is_fed = [&](const Use& use) { return use.buffer == output.buffer; };
    const auto fed = std::find_if(fused.uses.begin(), fused.uses.end(), is_fed);
    const std::size_t last_read = last_link_reading(fused.parts[0], static_cast<std::size_t>(fed - fused.uses.begin()));
    for (std::size_t i = 0; fused.uses[i].is_written(); ++i) {
      const Use& result = fused.uses[i];
      const auto reads_it = [&](const Use& use) { return use.buffer == result.buffer && use.access == Access::read; };
      if (std::any_of(fused.uses.begin(), fused.uses.end(), reads_it) ||
          program_.dtype_of(result) != program_.dtype_of(output) || link_writing(fused.parts[0], i) < last_read)
        continue;
      output.buffer = fed->buffer = result.buffer;
      output.layout.offset = fed->layout.offset = result.layout.offset;
      return;
    }
  }

  Program& program_;
  std::vector<Step>& steps_;
  std::size_t reorder_window_;
  std::vector<Group> groups_;  // one per step; empty where the step is not elementwise
  std::vector<Lifetime> lives_;
};

}  // namespace gradwell::detail::compiler
