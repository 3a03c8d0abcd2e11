// Finds the layers that a module holds and `members()` leaves out, which would silently not be trained or saved.
//
// A layer that lies inside the module's own object, or in one of its vectors, is found when the members are listed.
// forgotten_parts.hpp looks for the rest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/base/pointer_index.hpp"
#include "gradwell/nn/members.hpp"

namespace gradwell::detail {

class MemberAudit {
  using Modules = std::vector<ModuleBase*>;
  using Kind = nn::Members::Kind;

 public:
  /// The unlisted members that are not an error.
  struct LeftOut {
    Modules stateless;
    Modules frozen;
  };

  /// Throws if `list` leaves out a member of `parent` that is not frozen, and that trains, has state or depends on the
  /// mode. `base_bytes` is the size of a module with no members.
  [[gnu::cold]] GRADWELL_MEMBER static LeftOut check_members(ModuleBase& parent, const nn::Members& list,
                                                             std::size_t base_bytes) {
    Modules left_out = note_listing(parent, list, base_bytes);
    const Modules held = held_on_heap(parent, list, left_out);
    left_out.insert(left_out.end(), held.begin(), held.end());
    const auto drop_all_within = [&left_out](const ModuleBase& outer) {
      std::erase_if(left_out, [extent = extent_of(outer)](const ModuleBase* each) { return extent.contains(each); });
    };
    for (const nn::Members::Entry& entry : list.entries_) {
      if (entry.module != nullptr && !left_out.empty()) drop_all_within(*entry.module);
    }
    for (const ModuleBase* wrapper : list.wrappers_) drop_all_within(*wrapper);
    for (ModuleBase* excluded : list.excluded_) {
      drop_all_within(*excluded);
      PointerIndex seen;
      const Parts parts(*excluded, seen);
      const std::lock_guard lock(live_modules().mutex);
      for (ModuleBase* each : parts.modules) each->record_.listed_at = ++live_modules().clock;
    }
    if (left_out.empty()) return {};

    // An unlisted layer is fine if its tensors are listed directly, or through another layer that shares them.
    PointerIndex listed;
    (void)Parts(parent, listed);
    LeftOut allowed;
    while (!left_out.empty()) {
      ModuleBase& member = *left_out.front();
      const Parts missing(member, listed);
      if (missing.has_frozen && missing.trainable.empty()) {
        allowed.frozen.push_back(&member);
        drop_all_within(member);
        continue;
      }
      if (!missing.trainable.empty() || missing.has_other_state) fail_unlisted(parent, member);
      allowed.stateless.insert(allowed.stateless.end(), missing.modules.begin(), missing.modules.end());
      left_out.erase(left_out.begin());
    }
    return allowed;
  }

 private:
  template <class>
  friend class Cloner;
  friend class ForgottenParts;

  /// The address range of a module's most derived object, up to its `EndOfModule` marker.
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;

    [[nodiscard]] bool contains(const void* address) const {
      return reinterpret_cast<std::uintptr_t>(address) - begin < end - begin;
    }
    [[nodiscard]] std::size_t object_bytes() const {
      return (end - begin) / sizeof(void*) * sizeof(void*) + sizeof(void*);
    }
  };

  /// The modules and tensors that a module lists, recursively, except those already in `seen`.
  struct Parts {
    Modules modules;
    std::vector<const TensorCore*> trainable;
    bool has_frozen = false;
    bool has_other_state = false;  ///< a buffer, or a layer such as dropout

    Parts(ModuleBase& root, PointerIndex& seen) {
      add(root, seen);
      for (std::size_t i = 0; i < modules.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows
        has_other_state = has_other_state || modules[i]->depends_on_mode();
        nn::Members list;
        modules[i]->members(list);
        for (ModuleBase* wrapper : list.wrappers_) seen.add(wrapper);
        for (const nn::Members::Entry& entry : list.entries_) {
          if (entry.module != nullptr) add(*entry.module, seen);
          const TensorCore* const core = core_if_defined(entry.tensor);
          if (core == nullptr || !seen.add(core)) continue;
          if (entry.kind == Kind::buffer) {
            has_other_state = true;
          } else if (core->is_frozen || (modules[i]->record_.is_frozen && !core->is_trainable_leaf)) {
            has_frozen = true;
          } else {
            trainable.push_back(core);
          }
        }
      }
    }

    void add(ModuleBase& module, PointerIndex& seen) {
      if (seen.add(&module.unwrapped())) modules.push_back(&module.unwrapped());
    }
  };

  static Extent extent_of(const ModuleBase& module) {
    const void* const whole = dynamic_cast<const void*>(&module);
    return {reinterpret_cast<std::uintptr_t>(whole), reinterpret_cast<std::uintptr_t>(&module.end_of_module_)};
  }

  /// Records that `parent`'s members were listed, and where its fields lie. Returns the live modules inside its object,
  /// at any depth, in address order.
  static Modules note_listing(ModuleBase& parent, const nn::Members& list, std::size_t base_bytes) {
    const Extent extent = extent_of(parent);
    LiveModules& registry = live_modules();
    const std::lock_guard lock(registry.mutex);
    Modules inside;
    std::size_t known_bytes = base_bytes;
    Extent last_member{};
    for (auto each = registry.all.lower_bound(dynamic_cast<void*>(&parent));
         each != registry.all.end() && extent.contains(*each); ++each) {
      if (extent_of(**each).end == extent.end) continue;  // the parent itself
      if (!last_member.contains(*each)) known_bytes += (last_member = extent_of(**each)).object_bytes();
      if (!(*each)->record_.is_moved_from) inside.push_back(*each);
    }
    // The end marker takes the last word, both of a module with no members and of this one.
    parent.record_.fields_begin = base_bytes - sizeof(void*);
    parent.record_.fields_end =
        (extent.end - reinterpret_cast<std::uintptr_t>(&parent)) / sizeof(void*) * sizeof(void*);
    if (parent.record_.listed_at != 0) return inside;
    parent.record_.listed_at = ++registry.clock;
    parent.record_.listed_by = &this_thread;
    for (const nn::Members::Entry& entry : list.entries_)
      known_bytes += entry.module == nullptr ? sizeof(AnyTensor) : 0;
    const bool is_ours = std::string_view(typeid(parent).name()).starts_with("N8gradwell");
    parent.record_.may_hide_modules = !is_ours && extent.object_bytes() > known_bytes;
    return inside;
  }

  /// The pointer-sized words of `owner`'s own fields, except those of its member modules and of the tensors in `list`.
  static std::vector<const void*> unlisted_words(ModuleBase& owner, const nn::Members& list, const Modules& inside) {
    std::vector<const void*> words;
    for (std::size_t at = owner.record_.fields_begin; at < owner.record_.fields_end; at += sizeof(void*)) {
      const void* const word = word_at(owner, at);
      const void* const field = reinterpret_cast<const std::byte*>(&owner) + at;
      // A member's last word is its end marker and padding, which may hold what is left of any old pointer.
      const auto is_here = [&](const ModuleBase* member) {
        const Extent extent = extent_of(*member);
        return reinterpret_cast<std::uintptr_t>(field) - extent.begin < extent.object_bytes();
      };
      const auto is_listed = [&](const nn::Members::Entry& entry) { return core_if_defined(entry.tensor) == word; };
      if (std::none_of(inside.begin(), inside.end(), is_here) &&
          std::none_of(list.entries_.begin(), list.entries_.end(), is_listed))
        words.push_back(word);
    }
    return words;
  }

  static const void* word_at(const ModuleBase& owner, std::size_t offset) {
    const void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), reinterpret_cast<const std::byte*>(&owner) + offset, sizeof(word));
    return word;
  }

  /// Whether `part` is a stray of `owner`: never listed, and constructed on the same thread between `owner`'s
  /// construction and its first listing. The caller holds the registry's lock.
  static bool is_stray_of(const ModuleBase& owner, const ModuleBase& part) {
    const ModuleBase::Record& own = owner.record_;
    const ModuleBase::Record& record = part.record_;
    return record.listed_at == 0 && !record.is_moved_from && record.made_by == own.made_by &&
           record.made_at > own.made_at && record.made_at < own.listed_at;
  }

  /// The strays stored in `parent`'s vectors. A vector is recognized by two adjacent words, its begin and end pointers.
  /// A single pointer may refer to a separate network, so it counts only if it points to a mode-dependent layer such as
  /// dropout.
  static Modules held_on_heap(ModuleBase& parent, const nn::Members& list, const Modules& inside) {
    const Extent whole = extent_of(parent);
    const std::lock_guard lock(live_modules().mutex);
    if (!parent.record_.may_hide_modules || parent.record_.is_audited) return {};
    Modules strays;
    for (ModuleBase* each : live_modules().all) {
      if (is_stray_of(parent, *each) && !each->record_.is_on_stack && !whole.contains(each)) strays.push_back(each);
    }
    Modules held;
    const auto words = strays.empty() ? std::vector<const void*>() : unlisted_words(parent, list, inside);
    for (std::size_t i = 0; i < words.size(); ++i) {
      auto stray = std::lower_bound(strays.begin(), strays.end(), words[i], std::less<>());
      if (stray == strays.end() || *stray != words[i]) continue;
      if ((*stray)->depends_on_mode()) held.push_back(*stray);
      if (i + 1 == words.size()) break;
      const auto end = reinterpret_cast<std::uintptr_t>(words[i + 1]);
      const std::size_t stride = extent_of(**stray).object_bytes();
      Modules row;
      for (auto next = reinterpret_cast<std::uintptr_t>(*stray); next < end && stray != strays.end(); ++stray) {
        if (reinterpret_cast<std::uintptr_t>(*stray) != next) continue;
        row.push_back(*stray);
        next += stride;
        if (next == end) held.insert(held.end(), row.begin(), row.end());
      }
    }
    parent.record_.is_audited = held.empty();
    return held;
  }

  [[noreturn]] static void fail_unlisted(const ModuleBase& parent, const ModuleBase& member, const char* more = "") {
    fail({parent.name(), ": members() leaves out its ", member.name(), "(", member.extra_repr(),
          "), which would not be trained, saved or switched by eval(): list it with list.module(name, layer), or ",
          "call list.exclude(layer) if that is intended", more});
  }
};

}  // namespace gradwell::detail
