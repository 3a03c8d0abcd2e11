// The compiler's intermediate representation: buffers, and the steps (launches) that use them. The passes rewrite it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/definitions.hpp"
#include "gradwell/runtime/fusion.hpp"

namespace gradwell::detail::compiler {

inline constexpr std::size_t none = ~std::size_t{0};

/// The storage of a tensor, and of its views.
struct Buffer {
  enum Kind : std::uint8_t {
    temporary,  ///< lies in the arena
    result,     ///< outlives the call, as a returned tensor or a gradient
    argument,
    gradient,  ///< a gradient that a leaf had before the call
    outside,   ///< made before the recording, such as a weight
    input,     ///< made before a list of deferred launches, and not an argument. Each call may bring another.
    owned,     ///< owned by the plan: a constant, a folded weight, or a staging copy on a GPU
  };

  Kind kind;
  const ElementType* type;
  Backend* backend;
  std::int64_t count;
  Storage* existing = nullptr;      ///< the storage of an `outside` buffer
  Ref<Storage> values = {};         ///< the values of a constant
  bool has_gaps = false;            ///< a non-dense argument, whose gaps may belong to other tensors
  bool is_stable = false;           ///< no step writes it, and any other write changes its version
  std::size_t offset = 0;           ///< in the arena
  Ref<Reordering> reordering = {};  ///< passed on to a result's storage
  bool is_versioned = false;        ///< it seldom changes between calls, and its version then shows that
  bool is_returned = false;         ///< a result that the function returns
  bool is_padded = false;           ///< one matrix, with gaps after its rows that nothing reads
  std::size_t slot = none;          ///< of a temporary that takes its memory from the pool, and not from an arena

  [[nodiscard]] bool is_made_by_program() const { return kind == temporary || kind == result; }
  [[nodiscard]] bool is_bound_at_each_call() const { return kind != temporary && kind != outside && kind != owned; }

  /// The size, rounded up to the pool's alignment.
  [[nodiscard]] std::size_t bytes() const {
    return static_cast<std::size_t>(
        round_up(count * type->bytes, static_cast<std::int64_t>(backend->pool().alignment())));
  }
};

/// An operand of a step: a view of a buffer, a scalar in `value`, or absent.
struct Use {
  Access access = Access::absent;
  std::size_t buffer = none;
  Layout layout = {};
  InlineBytes<8> value = {};
  std::size_t origin = none;  ///< if the scalar or the offset may change between calls: its place among their numbers

  [[nodiscard]] bool is_view() const { return buffer != none; }
  [[nodiscard]] bool is_read() const { return access == Access::read || access == Access::update; }
  [[nodiscard]] bool is_written() const { return access >= Access::write; }
  [[nodiscard]] std::int64_t numel() const { return count_elements("compile", layout.sizes); }
  [[nodiscard]] Use as(Access other) const { return {other, buffer, layout}; }

  /// Whether they name the same elements, in the same order.
  [[nodiscard]] bool matches(const Use& other) const {
    return buffer == other.buffer && layout.offset == other.layout.offset && same_steps(layout, other.layout);
  }
};

/// What a `Fusion` is made from.
struct FusedPart {
  std::vector<Link> links = {};
  Chain chain = {};  ///< without its links
  bool keeps_packed = false;
  bool is_prologue = false;
  ParameterBytes parameters = {};
  std::vector<std::array<std::size_t, 3>> origins = {};  ///< `Use::origin` for the scalar inputs of each link
};

struct Step {
  const OpDef* op = nullptr;  ///< null once the step is removed
  CpuKernel cpu_kernel = nullptr;
  DType dtype = {};
  std::vector<Use> uses = {};
  ParameterBytes parameters = {};
  void (*gpu_kernel)(const Launch&, void*) = nullptr;
  HostAction action = {};
  std::vector<FusedPart> parts = {};                 ///< one, or one for each dense layer
  std::string name = op != nullptr ? op->name : "";  ///< the op's, or that of a user's kernel
  std::string label = name;                          ///< for `explain`
  bool is_fused = false;                             ///< it does the work of several recorded ops
  bool has_folded_norm = false;                      ///< its weight and bias include a batch norm
  bool sets_constant = false;                        ///< it fills a whole temporary with values that host code wrote
  bool is_staging = false;    ///< it copies between the caller's tensor and one whose address is fixed
  bool needs_chain = false;   ///< it is elementwise on types that only a generated kernel can mix
  bool is_pinned = false;     ///< its offsets and parameters change between calls, so no pass may rely on them
  std::size_t origin = none;  ///< if its parameters may change between calls: their place among the numbers

  [[nodiscard]] bool is_removed() const { return op == nullptr; }
  void remove() { *this = {}; }

  template <class Op>
  [[nodiscard]] bool is() const {
    return op == &Op::def;
  }
  [[nodiscard]] bool is_norm(NormRole role) const { return op != nullptr && op->norm == role && !is_pinned; }
  [[nodiscard]] bool is_transfer() const { return is<ops::Transfer>(); }
  [[nodiscard]] bool is_elementwise() const { return op != nullptr && op->is_elementwise() && !is_pinned; }

  /// The first operand, which every op writes.
  [[nodiscard]] const Use& output() const { return uses.front(); }
  Use& output() { return uses.front(); }
  /// The operands after the output.
  [[nodiscard]] std::span<const Use> inputs() const { return std::span(uses).subspan(1); }

  /// Records, for `explain`, that the work of `other` is now part of this step.
  void note_fused(const std::string& other) {
    label += " + " + other;
    is_fused = true;
  }

  void replace_buffer(std::size_t old, std::size_t replacement, std::int64_t shift = 0) {
    for (Use& use : uses) {
      if (use.buffer != old) continue;
      use.buffer = replacement;
      use.layout.offset += shift;
    }
  }

  [[nodiscard]] bool touches(std::size_t buffer) const {
    return std::any_of(uses.begin(), uses.end(), [&](const Use& use) { return use.buffer == buffer; });
  }
  [[nodiscard]] bool writes(std::size_t buffer) const {
    return std::any_of(uses.begin(), uses.end(),
                       [&](const Use& use) { return use.buffer == buffer && use.is_written(); });
  }

  /// Whether the two steps must keep their order. No step may move past one with side effects beyond its operands.
  [[nodiscard]] bool conflicts_with(const Step& other) const {
    if (has_unseen_effects() || other.has_unseen_effects()) return true;
    return std::any_of(uses.begin(), uses.end(), [&](const Use& use) {
      return use.is_view() && (use.is_written() ? other.touches(use.buffer) : other.writes(use.buffer));
    });
  }
  [[nodiscard]] bool may_throw() const { return op->checks_values || op->valid_indices != nullptr; }
  [[nodiscard]] bool has_unseen_effects() const { return is<ops::UserCode>(); }
};

/// The first and last steps that use a buffer.
struct Lifetime {
  std::size_t first = none;
  std::size_t last = 0;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Step> preparation;  ///< runs when a weight that it reads has changed
  std::size_t eager_peak = 0;     ///< the most bytes that the tensors made in it held at once, in eager mode
  double eager_nanoseconds = 0;   ///< an estimate

  [[nodiscard]] const Buffer& buffer_of(const Use& use) const { return buffers[use.buffer]; }
  [[nodiscard]] DType dtype_of(const Use& use) const { return buffer_of(use).type->dtype; }
  [[nodiscard]] Backend& backend_for(const Step& step) const { return *buffer_of(step.output()).backend; }
  [[nodiscard]] bool is_on_cpu(const Step& step) const { return backend_for(step).device().is_cpu(); }
  [[nodiscard]] bool is_temporary(const Use& use) const { return buffer_of(use).kind == Buffer::temporary; }
  [[nodiscard]] bool covers_buffer(const Use& use) const {
    return buffer_of(use).is_padded || (use.numel() == buffer_of(use).count && is_dense(use.layout));
  }

  /// A buffer of the plan's own, with the type and device of `model`.
  std::size_t add_owned(std::size_t model, std::int64_t count) {
    const ElementType& type = *buffers[model].type;
    Backend& backend = *buffers[model].backend;
    buffers.push_back({Buffer::owned, &type, &backend, count});
    return buffers.size() - 1;
  }

  /// A temporary with the size and device of `model`, and its type unless one is given.
  std::size_t add_temporary(std::size_t model, const ElementType* type = nullptr) {
    buffers.push_back({Buffer::temporary, type != nullptr ? type : buffers[model].type, buffers[model].backend,
                       buffers[model].count});
    return buffers.size() - 1;
  }

  /// Whether a step after `from` and before `to` writes the buffer.
  [[nodiscard]] bool is_written_between(std::size_t buffer, std::size_t from, std::size_t to) const {
    for (std::size_t i = from + 1; i < to; ++i) {
      if (steps[i].writes(buffer)) return true;
    }
    return false;
  }

  void replace_buffer(std::size_t old, std::size_t replacement, std::int64_t shift = 0) {
    for (Step& step : steps) step.replace_buffer(old, replacement, shift);
  }

  void erase_removed() {
    std::erase_if(steps, [](const Step& step) { return step.is_removed(); });
  }

  [[nodiscard]] std::vector<Lifetime> lifetimes() const {
    std::vector<Lifetime> lives(buffers.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const Use& use : steps[i].uses) {
        if (use.is_view()) lives[use.buffer] = {std::min(lives[use.buffer].first, i), i};
      }
    }
    return lives;
  }

  /// How many steps write each buffer.
  [[nodiscard]] std::vector<int> write_counts() const {
    std::vector<int> counts(buffers.size());
    for (const Step& step : steps) {
      for (const Use& use : step.uses) {
        if (use.is_written()) ++counts[use.buffer];
      }
    }
    return counts;
  }

  /// Whether `step` may trade places with every step after `from` and before `to`. If the caller can see its result, it
  /// stays on its side of a step that may throw.
  [[nodiscard]] bool can_cross(const Step& step, std::size_t from, std::size_t to) const {
    const auto is_seen = [&](const Use& use) { return use.is_written() && !is_temporary(use); };
    const bool has_effect = std::any_of(step.uses.begin(), step.uses.end(), is_seen);
    for (std::size_t i = from + 1; i < to; ++i) {
      if (!steps[i].is_removed() && (step.conflicts_with(steps[i]) || (has_effect && steps[i].may_throw())))
        return false;
    }
    return true;
  }

  /// The next step to use the buffer, among the `reorder_window` steps that follow `after`; or `none`.
  [[nodiscard]] std::size_t next_user(std::size_t buffer, std::size_t after, std::size_t reorder_window) const {
    for (std::size_t i = after + 1; i < steps.size() && reorder_window > 0; ++i) {
      if (steps[i].touches(buffer)) return i;
      reorder_window -= steps[i].is_removed() ? 0 : 1;
    }
    return none;
  }
};

/// A step with the op's kernel for the type of its output.
template <class Op, class K = AnyType>
Step make_step(const Program& program, std::vector<Use> uses) {
  const DType dtype = program.dtype_of(uses.front());
  if (std::same_as<Op, ops::Copy> && is_complex(dtype))
    return {complex_kernels->copy, complex_kernels->copy_kernel, part_type(dtype), std::move(uses)};
  return {&Op::def, cpu_kernel<Op, Kernels<K>>(dtype), dtype, std::move(uses)};
}

/// An operand that views a whole buffer as one dimension.
GRADWELL_LAZY Use whole(const Program& program, std::size_t buffer, Access access) {
  return {access, buffer, row_major({program.buffers[buffer].count})};
}

/// The operand, broadcast to the shape `sizes`.
GRADWELL_LAZY Use broadcast_to(Use use, const Shape& sizes) {
  if (!use.is_view()) return use;
  Layout layout{sizes, sizes, use.layout.offset};
  for (int dim = 0; dim < sizes.ndim(); ++dim) layout.strides[dim] = broadcast_stride(use.layout, dim, sizes.ndim());
  use.layout = layout;
  return use;
}

GRADWELL_LAZY bool is_one_element(const Use& use) { return !use.is_view() || extent(use.layout) == 1; }

/// Whether an elementwise step can run as one flat loop: each operand is a single element, or has the output's dense
/// layout. The shape then does not matter.
GRADWELL_LAZY bool is_flat(const Step& step) {
  const Layout& output = step.output().layout;
  return is_dense(output) && std::all_of(step.uses.begin(), step.uses.end(), [&](const Use& use) {
           return (is_one_element(use) && !use.is_written()) ||
                  same_steps(broadcast_to(use, output.sizes).layout, output);
         });
}

/// Whether two operands cover the same dense range of memory, whatever their shapes.
GRADWELL_LAZY bool is_same_stretch(const Use& left, const Use& right) {
  return left.buffer == right.buffer && left.layout.offset == right.layout.offset && left.numel() == right.numel() &&
         is_dense(left.layout) && is_dense(right.layout);
}

/// Gives an operand of a flat step the shape and strides of `model`.
GRADWELL_LAZY void lay_out_as(Use& use, const Layout& model) {
  if (!use.is_view()) return;
  const bool repeats = is_one_element(use);
  use.layout = {model.sizes, model.strides, use.layout.offset};
  if (repeats) std::fill(use.layout.strides.begin(), use.layout.strides.end(), 0);
}

}  // namespace gradwell::detail::compiler
