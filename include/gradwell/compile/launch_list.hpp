// Deferred launches, written down in two parts.
//
// The "key" has what a plan is built on: the ops, their operands' shapes, and which operands share a storage. The
// "numbers" have what a plan can take anew at each call: scalars, parameters and offsets.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "gradwell/base/pointer_index.hpp"
#include "gradwell/compile/overhead.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class LaunchList {
 public:
  /// What the list knows of one storage. Its index is that of its buffer in the program.
  struct Slot {
    Storage* storage;  ///< null once the list no longer has to give it values
    const ElementType* type;
    Backend* backend;
    Ref<Storage> held = {};  ///< set if the storage is from outside the list
    // The elements that the launches use. The buffer has just these, so a slice from elsewhere fits the same plan.
    std::int64_t begin = std::numeric_limits<std::int64_t>::max();
    std::int64_t end = 0;
    bool has_many_offsets = false;
    bool is_used = false;
    bool is_written = false;
    bool is_given = false;  ///< it is one of the function's arguments or results

    [[nodiscard]] std::byte* address() const {
      return storage->count() == 0 ? nullptr : storage->unsettled_data() + begin * type->bytes;
    }
  };

  /// A launch's numbers are its parameters, and then one for each operand.
  struct Entry {
    Launch launch;  ///< without its operands
    std::size_t operands;
    std::size_t first_word;
    std::size_t first_number;
  };
  static constexpr std::size_t parameter_words = sizeof(ParameterBytes) / 8;

  std::vector<Slot> slots;
  std::vector<Entry> entries;
  std::vector<std::uint64_t> key;
  std::vector<std::uint64_t> numbers;
  std::size_t eager_peak = 0;  ///< the most bytes that the adopted storages would have held at once
  double nanoseconds = 0;      ///< an estimate of the launches' time

  /// The storage stays the user's, so that it is destroyed when it would be in eager mode.
  void adopt(Storage& storage) {
    storage.recorded_as = static_cast<std::uint32_t>(slots.size());
    slots.push_back({&storage, &storage.type(), &storage.backend(), {}, 0, storage.count()});
    storage.awaits.store(this, std::memory_order_relaxed);
    eager_peak = std::max(eager_peak, bytes_in_use_ += pooled_bytes(storage));
  }
  /// The storage is destroyed, or has got memory before any launch used it.
  void release(Storage& storage) {
    storage.awaits.store(nullptr, std::memory_order_release);
    slots[storage.recorded_as].storage = nullptr;
    bytes_in_use_ -= pooled_bytes(storage);
  }
  [[nodiscard]] bool has_adopted(const Storage& storage) const {
    return storage.awaits.load(std::memory_order_relaxed) == this && storage.unsettled_data() == nullptr;
  }
  [[nodiscard]] bool holds(const Storage& storage) const { return outside_.contains(&storage); }

  /// Marks the slot of a storage that may no longer exist.
  void note_given(const Storage* storage) {
    const std::size_t known = outside_.find(storage);
    if (known != PointerIndex::none) slots[outside_slots_[known]].is_given = true;
  }

  void add(const Launch& launch) {
    nanoseconds += nanoseconds_in(launch);
    key.push_back(reinterpret_cast<std::uintptr_t>(launch.op));
    key.push_back(reinterpret_cast<std::uintptr_t>(launch.cpu_kernel));
    key.push_back(launch.operands.size() << 8 | static_cast<std::uint64_t>(launch.dtype));
    if (launch.user_name != nullptr) key.push_back(reinterpret_cast<std::uintptr_t>(launch.user_name));
    entries.push_back({with_operands(launch, {}), launch.operands.size(), key.size(), numbers.size()});
    const auto parameters = std::bit_cast<std::array<std::uint64_t, parameter_words>>(launch.parameters);
    numbers.insert(numbers.end(), parameters.begin(), parameters.end());
    for (const Operand& operand : launch.operands) {
      if (operand.view != nullptr) {
        add_view(*operand.view, operand.access);
      } else {
        key.push_back(static_cast<std::uint64_t>(operand.access));
        numbers.push_back(operand.value.as<std::uint64_t>());
      }
    }
  }

  /// Completes the key and the numbers. Nothing more may be added.
  void seal() {
    for (Slot& slot : slots) {
      // Parts of a captured tensor may move apart between calls, which must not change the buffer's size.
      if (!slot.has_many_offsets || slot.is_given) continue;
      slot.begin = 0;
      slot.end = slot.storage->count();
    }
    for (const auto& [number, slot] : outside_offsets_)
      numbers[number] -= static_cast<std::uint64_t>(slots[slot].begin);
    for (const Slot& slot : slots) {
      key.push_back(reinterpret_cast<std::uintptr_t>(slot.type));
      key.push_back(reinterpret_cast<std::uintptr_t>(slot.backend));
      key.push_back(static_cast<std::uint64_t>(slot.end - slot.begin) << 4 | (is_versioned(slot) ? 8U : 0U) |
                    kind_of(slot));
    }
    key.push_back(gpu_settings());
  }

  /// The launches as a program. One that is `pinned` takes all its numbers at each call. The others take those that
  /// the passes never look at; the rest are added to `guards`, and must stay as they are.
  Program to_program(const std::vector<bool>& pinned, std::vector<std::size_t>& guards) const {
    Program program;
    program.eager_peak = eager_peak;
    program.eager_nanoseconds = nanoseconds;
    for (const Slot& slot : slots) {
      Buffer& buffer =
          program.buffers.emplace_back(Buffer{kind_of(slot), slot.type, slot.backend, slot.end - slot.begin});
      buffer.has_gaps = static_cast<bool>(slot.held);
      buffer.is_versioned = is_versioned(slot);
      buffer.is_returned = slot.is_given;
    }
    for (std::size_t i = 0; i < entries.size(); ++i) program.steps.push_back(to_step(entries[i], pinned[i], guards));
    return program;
  }

  /// The index of the launch that a number belongs to.
  [[nodiscard]] std::size_t entry_of(std::size_t number) const {
    const auto starts_before = [&](const Entry& entry) { return entry.first_number <= number; };
    return static_cast<std::size_t>(std::partition_point(entries.begin(), entries.end(), starts_before) -
                                    entries.begin()) -
           1;
  }

  /// Gives memory to the adopted storages, for a list with no launches.
  void allocate_all() const {
    try {
      for (const Slot& slot : slots) {
        if (slot.storage != nullptr) slot.storage->take(slot.backend->pool().allocate(slot.storage->bytes()));
      }
    } catch (...) {
      lose_all();
      throw;
    }
  }

  /// Whether its storage has no usable values unless the launches run.
  static bool depends_on_run(const Slot& slot) {
    return kind_of(slot) == Buffer::result || (slot.held && slot.is_written && slot.storage->needs_every_write);
  }

  /// Marks those storages as having no values.
  void lose_all() const {
    for (const Slot& slot : slots) {
      if (depends_on_run(slot)) slot.storage->awaits = slot.storage;
    }
  }

  /// Lets go of the storages. Each must have its values, unless it has been marked as lost.
  void clear() {
    for (const Slot& slot : slots) {
      if (slot.storage == nullptr) continue;
      if (slot.held) slot.storage->deferred_uses.fetch_sub(1, std::memory_order_release);
      if (const void* own = this; !slot.held || slot.is_written)
        slot.storage->awaits.compare_exchange_strong(own, nullptr);
    }
    slots.clear();
    entries.clear();
    key.clear();
    numbers.clear();
    outside_.clear();
    outside_slots_.clear();
    outside_offsets_.clear();
    eager_peak = bytes_in_use_ = 0;
    nanoseconds = 0;
  }

 private:
  static std::size_t pooled_bytes(const Storage& storage) {
    const std::size_t mask = storage.backend().pool().alignment() - 1;
    return (static_cast<std::size_t>(storage.count() * storage.type().bytes) + mask) & ~mask;
  }

  static bool passes_read_parameters(const OpDef& op) {
    return op.epilogue.set_relu != nullptr || op.norm != NormRole::none || &op == &ops::Dropout::def ||
           &op == &ops::MatmulBFloat16::def || &op == &ops::MatmulFloat16::def || op.kind == OpKind::user_code;
  }

  static Buffer::Kind kind_of(const Slot& slot) {
    if (slot.held) return slot.is_given ? Buffer::argument : Buffer::input;
    return slot.storage != nullptr ? Buffer::result : Buffer::temporary;
  }
  static bool is_versioned(const Slot& slot) { return kind_of(slot) == Buffer::input && !slot.storage->is_exposed(); }

  std::size_t slot_outside(Storage& storage) {
    const std::size_t known = outside_.insert(&storage);
    if (known < outside_slots_.size()) return outside_slots_[known];
    slots.push_back({&storage, &storage.type(), &storage.backend(), Ref<Storage>::share(storage)});
    storage.deferred_uses.fetch_add(1, std::memory_order_relaxed);
    return outside_slots_.emplace_back(slots.size() - 1);
  }

  void add_view(const View& view, Access access) {
    Storage& storage = *view.storage;
    const bool is_adopted = has_adopted(storage);
    const std::size_t index = is_adopted ? storage.recorded_as : slot_outside(storage);
    Slot& slot = slots[index];
    slot.is_used = true;
    if (!is_adopted) {
      slot.has_many_offsets |= slot.begin <= slot.end && slot.begin != view.offset;
      slot.begin = std::min(slot.begin, view.offset);
      slot.end = std::max(slot.end, view.offset + (view.contiguous ? view.numel : extent(view)));
      outside_offsets_.emplace_back(numbers.size(), index);
    }
    if (access >= Access::write) {
      slot.is_written = true;
      if (storage.count() > 0) storage.awaits.store(this, std::memory_order_relaxed);
      storage.note_write();
    }
    numbers.push_back(static_cast<std::uint64_t>(view.offset));
    key.push_back(index << 16 | view.sizes.size() << 8 | static_cast<std::uint64_t>(access));
    for (std::size_t dim = 0; dim < view.sizes.size(); ++dim) {
      key.push_back(static_cast<std::uint64_t>(view.sizes.data()[dim]));
      key.push_back(static_cast<std::uint64_t>(view.strides.data()[dim]));
    }
  }

  Step to_step(const Entry& entry, bool is_pinned, std::vector<std::size_t>& guards) const {
    const Launch& launch = entry.launch;
    Step step{.op = launch.op,
              .cpu_kernel = launch.cpu_kernel,
              .dtype = launch.dtype,
              .parameters = launch.parameters,
              .gpu_kernel = launch.gpu_kernel,
              .name = launch.name(),
              .is_pinned = is_pinned};
    std::size_t number = entry.first_number;
    const bool may_be_rewritten = !is_pinned && passes_read_parameters(*launch.op);
    if (!may_be_rewritten) step.origin = number;
    for (; number < entry.first_number + parameter_words; ++number) {
      if (may_be_rewritten) guards.push_back(number);
    }
    for (const std::uint64_t* word = &key[entry.first_word]; step.uses.size() < entry.operands; ++number) {
      const std::uint64_t head = *word++;
      Use& use = step.uses.emplace_back(Use{static_cast<Access>(head & 255)});
      if (use.access == Access::absent) continue;
      if (use.access == Access::immediate || is_pinned) use.origin = number;
      if (use.access == Access::immediate) {
        use.value = numbers[number];
        continue;
      }
      if (!is_pinned) guards.push_back(number);
      use.buffer = head >> 16;
      use.layout.offset = static_cast<std::int64_t>(numbers[number]);
      for (std::uint64_t dims = head >> 8 & 255; dims > 0; --dims, word += 2)
        use.layout.push_back(static_cast<std::int64_t>(word[0]), static_cast<std::int64_t>(word[1]));
    }
    return step;
  }

  PointerIndex outside_;
  std::vector<std::size_t> outside_slots_;                            // indexed as `outside_` is
  std::vector<std::pair<std::size_t, std::size_t>> outside_offsets_;  // a number, and the slot that it is an offset in
  std::size_t bytes_in_use_ = 0;
};

}  // namespace gradwell::detail::compiler
