#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "gradwell/base/object_cache.hpp"

namespace gradwell::detail {

/// A hash table that numbers distinct pointers from 0, in the order they are inserted.
class PointerIndex {
 public:
  static constexpr std::size_t none = ~std::size_t{0};

  [[nodiscard]] std::size_t find(const void* key) const { return entries_[place_of(key)].number; }
  [[nodiscard]] bool contains(const void* key) const { return find(key) != none; }

  GRADWELL_MEMBER std::size_t insert(const void* key) {
    if (2 * count_ >= entries_.size()) {
      for (const Entry& entry : std::exchange(entries_, List<Entry>(4 * entries_.size()))) {
        if (entry.key != nullptr) entries_[place_of(entry.key)] = entry;
      }
    }
    Entry& entry = entries_[place_of(key)];
    if (entry.key == nullptr) entry = {key, count_++};
    return entry.number;
  }

  /// Inserts the pointer, and returns whether it was new.
  bool add(const void* key) {
    const std::size_t before = count_;
    return insert(key) == before;
  }

  void clear() {
    if (std::exchange(count_, 0) == 0) return;
    for (Entry& entry : entries_) entry = {};
  }

 private:
  struct Entry {
    const void* key = nullptr;
    std::size_t number = none;
  };

  [[nodiscard]] std::size_t place_of(const void* key) const {
    const std::uint64_t mixed = reinterpret_cast<std::uintptr_t>(key) * std::uint64_t{0x9E3779B97F4A7C15};
    std::size_t place = (mixed >> 32) & (entries_.size() - 1);
    while (entries_[place].key != nullptr && entries_[place].key != key) place = (place + 1) & (entries_.size() - 1);
    return place;
  }

  List<Entry> entries_ = List<Entry>(64);
  std::size_t count_ = 0;
};

}  // namespace gradwell::detail
