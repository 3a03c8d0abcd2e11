// Copies of weights in the type and layout that a GPU's tensor cores want. Each is kept with its weight until that
// changes, so a step makes it once, and inference once in all.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>

#include "gradwell/ops/element_type.hpp"

namespace gradwell::detail {

class WeightCopies final : public MemoryOwner {
 public:
  /// Whether the storage has been used as a weight.
  static bool belong_to(const Storage& storage) {
    const std::lock_guard lock(all_lock);
    return static_cast<bool>(storage.weight_copies);
  }

  /// It lives as long as the storage.
  static WeightCopies& of(Storage& storage) {
    const std::lock_guard lock(all_lock);
    if (!storage.weight_copies) storage.weight_copies = Ref<MemoryOwner>(new WeightCopies);
    return static_cast<WeightCopies&>(*storage.weight_copies);
  }

  /// The copy, or a view with no storage. It drops the copies of any other version.
  View find(const View& weight, std::uint64_t version, const ElementType& type, const Layout& layout) {
    const std::lock_guard lock(lock_);
    if (std::exchange(version_, version) != version) entries_ = {};
    for (const auto& [source, copy] : entries_) {
      if (copy.storage && source.offset == weight.offset && same_steps(source, weight) &&
          copy.type().dtype == type.dtype && same_steps(copy, layout))
        return copy;
    }
    return {};
  }

  void keep(const View& weight, std::uint64_t version, const View& copy) {
    const std::lock_guard lock(lock_);
    if (version == version_) entries_[turn_++ % entries_.size()] = {weight, copy};
  }

 private:
  struct Entry {
    Layout source;
    View copy;
  };

  GRADWELL_SHARED static inline constinit SpinLock all_lock;

  SpinLock lock_;
  std::array<Entry, 4> entries_;  // a storage may hold several weights, as attention's projections do
  std::size_t turn_ = 0;
  std::uint64_t version_ = 0;
};

/// Off the tape, and only for a GPU. A compiled function keeps no copy: its plan shares equal ones, and makes those of
/// unchanged weights ahead of time.
GRADWELL_FUNCTION AnyTensor weight_copy(const AnyTensor& weight, const ElementType& type, const Layout& layout) {
  const View& view = view_of(weight);
  WeightCopies& copies = WeightCopies::of(*view.storage);
  const std::uint64_t version = view.storage->version();
  const bool trusts_version = !view.storage->is_exposed() && current_tracer == nullptr;
  if (const View kept = copies.find(view, version, type, layout); kept.storage && trusts_version) return alias(kept);
  const Ref<Storage> storage(new Storage(type, extent(layout), view.backend()));
  const View copy = make_view("cast", storage, layout);
  const std::array<Operand, ops::Cast::operand_count> operands{writes(copy), reads(view)};
  run({&ops::WeightCopy::def, nullptr, type.dtype, operands});
  if (trusts_version && current_deferral == nullptr) copies.keep(view, version, copy);
  return alias(copy);
}

}  // namespace gradwell::detail
