// Plans the memory of temporary buffers. Two buffers share memory if their lifetimes do not overlap, or if a
// step can overwrite its input with its output.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gradwell/compile/chains.hpp"

namespace gradwell::detail::compiler {

struct ArenaSize {
  Backend* backend;
  std::size_t bytes;
  bool is_pooled;  ///< there is no arena: each slot comes from the pool, and `bytes` is the most that they hold at once
};

/// Where temporaries take their memory from the pool, for just the steps that use them. That holds nothing between
/// calls, and leaves room for results. An arena takes no lock, and has the fixed addresses that a CUDA graph needs.
enum class Pooling : std::uint8_t { nowhere, on_cpu, everywhere };

inline bool is_pooled(Pooling pooling, const Backend& backend) {
  return pooling == Pooling::everywhere || (pooling == Pooling::on_cpu && backend.device().is_cpu());
}

GRADWELL_LAZY class ArenaLayout {
 public:
  explicit ArenaLayout(Program& program)
      : program_(program), lives_(program.lifetimes()), slot_of_(lives_.size(), none) {}

  /// Sets each temporary's offset or slot, and returns the size of each device's arena.
  std::vector<ArenaSize> run(Pooling pooling) {
    for (std::size_t i = 0; i < program_.steps.size(); ++i) add_slots(i);
    std::vector<ArenaSize> arenas;
    for (const Slot& slot : slots_) {
      const auto is_its = [&](const ArenaSize& arena) { return arena.backend == slot.backend; };
      if (std::none_of(arenas.begin(), arenas.end(), is_its))
        arenas.push_back({slot.backend, 0, is_pooled(pooling, *slot.backend)});
    }
    for (ArenaSize& arena : arenas) arena.bytes = place_all(arena);
    for (std::size_t i = 0; i < slot_of_.size(); ++i) {
      if (slot_of_[i] == none) continue;
      Buffer& buffer = program_.buffers[i];
      buffer.offset = slots_[slot_of_[i]].offset;
      if (is_pooled(pooling, *buffer.backend)) buffer.slot = slot_of_[i];
    }
    return arenas;
  }

  /// Which buffers `run` would let their last reader overwrite. It is for a copy of the program, which it changes.
  std::vector<bool> find_overwritten() {
    for (std::size_t i = 0; i < program_.steps.size(); ++i) add_slots(i);
    std::vector<bool> is_overwritten(lives_.size());
    for (std::size_t i = 0; i < lives_.size(); ++i)
      is_overwritten[i] = slot_of_[i] != none && slots_[slot_of_[i]].life.last > lives_[i].last;
    return is_overwritten;
  }

 private:
  /// A range of the arena, which holds one buffer and then any that overwrite it in place.
  struct Slot {
    Backend* backend;
    std::size_t bytes;
    Lifetime life;
    std::size_t offset = 0;
    std::size_t taken_over_at = none;  ///< the last step that wrote a new buffer over it
  };

  void add_slots(std::size_t index) {
    Step& step = program_.steps[index];
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      Use& use = step.uses[i];
      if (!use.is_view() || !program_.is_temporary(use) || slot_of_[use.buffer] != none) continue;
      std::size_t& slot = slot_of_[use.buffer] = dying_input(step, i, index);
      if (slot == none) {
        slot = slots_.size();
        slots_.push_back({program_.buffer_of(use).backend, program_.buffer_of(use).bytes(), lives_[use.buffer]});
      } else {
        slots_[slot].life.last = lives_[use.buffer].last;
        slots_[slot].taken_over_at = index;
        use.access = Access::update;  // an in-place write needs no streaming stores: the memory was just read
      }
    }
  }

  /// The slot of an input that is last used by step `index`, and that operand `written` can overwrite element by
  /// element. Returns `none` if there is no such input.
  [[nodiscard]] std::size_t dying_input(const Step& step, std::size_t written, std::size_t index) const {
    const Use& output = step.uses[written];
    if (!output.is_written() || !program_.covers_buffer(output)) return none;
    for (std::size_t i = 0; i < step.uses.size(); ++i) {
      const Use& input = step.uses[i];
      if (input.access != Access::read || slot_of_[input.buffer] == none || !can_overwrite(step, written, i) ||
          step.writes(input.buffer))
        continue;
      const std::size_t slot = slot_of_[input.buffer];
      if (slots_[slot].taken_over_at != index && lives_[input.buffer].last == index && program_.covers_buffer(input) &&
          same_steps(input.layout, output.layout) &&
          program_.buffer_of(input).type->bytes == program_.buffer_of(output).type->bytes) {
        return slot;
      }
    }
    return none;
  }

  /// Whether the step's kernel reads each element of an input before it writes the same element of an output.
  [[nodiscard]] bool can_overwrite(const Step& step, std::size_t written, std::size_t read) const {
    if (step.is<ops::Fused>() || step.is_elementwise()) {
      const auto is_alike = [&](const Use& use) {
        return use.buffer != step.uses[read].buffer || use.matches(step.uses[read]);
      };
      return std::all_of(step.uses.begin(), step.uses.end(), is_alike) &&
             (!step.is<ops::Fused>() || last_link_reading(step.parts[0], read) <= link_writing(step.parts[0], written));
    }
    const auto is_declared = [&](const Overwrite& pair) { return pair.output == written && pair.input == read; };
    const bool is_in_prologue = !step.parts.empty() && step.parts[0].is_prologue &&
                                written == ops::NormBackward::grad_input && read >= step.parts[0].chain.first_operand;
    if (!is_in_prologue && std::none_of(step.op->overwrites.begin(), step.op->overwrites.end(), is_declared))
      return false;
    const auto has_it = [&](const Use& use) { return use.buffer == step.uses[read].buffer; };
    return (program_.is_on_cpu(step) || step.is<ops::CrossEntropyBackward>()) &&
           std::count_if(step.uses.begin(), step.uses.end(), has_it) == 1;
  }

  /// First-fit placement: each slot takes the lowest gap that holds it. No one order is always best, so this tries up
  /// to four, and returns the smallest arena size.
  std::size_t place_all(const ArenaSize& arena) {
    std::vector<Slot*> order;
    for (Slot& slot : slots_) {
      if (slot.backend == arena.backend) order.push_back(&slot);
    }
    const std::size_t least = most_in_use(order);
    if (arena.is_pooled) return least;
    std::size_t best = none;
    std::vector<Slot> best_places;
    for (int rule = 0; rule < 4 && best > least; ++rule) {
      const auto rank = [rule](const Slot* slot) {
        const std::size_t span = slot->life.last - slot->life.first + 1;
        return rule == 0   ? slot->bytes
               : rule == 1 ? slot->life.last
               : rule == 2 ? slot->bytes * span
                           : none - slot->life.first;
      };
      std::stable_sort(order.begin(), order.end(), [&](const Slot* a, const Slot* b) { return rank(a) > rank(b); });
      if (const std::size_t bytes = place_in_order(order); bytes < best) {
        best = bytes;
        best_places = slots_;
      }
    }
    slots_ = std::move(best_places);
    return best;
  }

  /// The peak of live bytes, which is a lower bound on the arena's size.
  [[nodiscard]] std::size_t most_in_use(const std::vector<Slot*>& slots) const {
    std::vector<std::size_t> change(program_.steps.size() + 1);
    for (const Slot* slot : slots) {
      change[slot->life.first] += slot->bytes;
      change[slot->life.last + 1] -= slot->bytes;
    }
    std::size_t in_use = 0;
    std::size_t most = 0;
    for (const std::size_t bytes : change) most = std::max(most, in_use += bytes);
    return most;
  }

  static std::size_t place_in_order(const std::vector<Slot*>& order) {
    std::vector<const Slot*> placed;  // by offset
    std::size_t end = 0;
    for (Slot* slot : order) {
      slot->offset = 0;
      for (const Slot* other : placed) {
        if (other->offset >= slot->offset + slot->bytes) break;
        if (other->life.first <= slot->life.last && slot->life.first <= other->life.last)
          slot->offset = std::max(slot->offset, other->offset + other->bytes);
      }
      const auto lies_before = [](const Slot* a, const Slot* b) { return a->offset < b->offset; };
      placed.insert(std::upper_bound(placed.begin(), placed.end(), slot, lies_before), slot);
      end = std::max(end, slot->offset + slot->bytes);
    }
    return end;
  }

  Program& program_;
  std::vector<Lifetime> lives_;
  std::vector<std::size_t> slot_of_;
  std::vector<Slot> slots_;
};

}  // namespace gradwell::detail::compiler
