// Finds the layers that a module holds and `members()` leaves out, which would silently not be trained or saved.
//
// A layer that lies inside the module's own object is found exactly, whenever the members are listed. One that the
// module holds on the heap, as in a `std::vector`, is found by an optimizer's first step, from circumstantial evidence.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "gradwell/core/pointer_index.hpp"
#include "gradwell/nn/members.hpp"

namespace gradwell::detail {

class MemberAudit {
  using Modules = std::vector<ModuleBase*>;
  using Kind = nn::Members::Kind;

 public:
  /// Throws if `list` leaves out a member of `parent` that trains, has state or depends on the mode. A frozen one may
  /// be left out. Returns the others that it leaves out, which should still follow the parent's mode. `base_bytes` is
  /// the size of a module with no members.
  [[gnu::cold]] static Modules check_members(ModuleBase& parent, const nn::Members& list, std::size_t base_bytes) {
    Modules left_out = note_listing(parent, list, base_bytes);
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

    // A layer's parts may be listed without it, or under another layer that shares them.
    PointerIndex listed;
    (void)Parts(parent, listed);
    Modules harmless;
    while (!left_out.empty()) {
      ModuleBase& member = *left_out.front();
      const Parts missing(member, listed);
      if (missing.has_frozen && missing.trainable.empty()) {
        drop_all_within(member);
        continue;
      }
      if (!missing.trainable.empty() || missing.has_other_state) fail_unlisted(parent, member);
      harmless.insert(harmless.end(), missing.modules.begin(), missing.modules.end());
      left_out.erase(left_out.begin());
    }
    return harmless;
  }

  /// Throws if a layer has a gradient that no optimizer will apply, and all points to its being a forgotten part of a
  /// module whose parameters are among `optimized`: it lies on the heap, it was made after that module and before the
  /// module was first listed, nothing has ever listed it, and the module has room for a pointer to it.
  [[gnu::cold]] static void check_none_forgotten(const PointerIndex& optimized) {
    const Unrecorded unrecorded;
    Modules owners;
    Modules never_listed;
    {
      const std::lock_guard lock(live_modules().mutex);
      for (ModuleBase* each : live_modules().all) {
        const ModuleBase::Record& record = each->record_;
        if (record.thread != &this_thread || record.is_moved_from) continue;
        if (record.listed_at == 0) never_listed.push_back(each);
        if (record.may_hide_modules) owners.push_back(each);
      }
    }
    for (ModuleBase* owner : owners) {
      for (ModuleBase* layer : never_listed) {
        const ModuleBase::Record& record = layer->record_;
        if (record.is_on_stack || record.made_at < owner->record_.made_at || record.made_at > owner->record_.listed_at)
          continue;
        const auto is_neglected = [](const TensorCore* core) { return core->grad && !core->has_optimizer; };
        const auto is_optimized = [&](const TensorCore* core) { return optimized.contains(core); };
        if (trains_any(*layer, is_neglected) && trains_any(*owner, is_optimized) &&
            !is_part_of_any(*layer, never_listed))
          fail_unlisted(*owner, *layer, ". If it is no part of that module, freeze() it or give it an optimizer");
      }
    }
  }

 private:
  /// The bytes of a module's whole object, up to the marker at its end.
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

  /// What a module lists, at any depth, less what is in `seen` already.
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
          } else if (core->is_frozen) {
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
    return {reinterpret_cast<std::uintptr_t>(dynamic_cast<const void*>(&module)),
            reinterpret_cast<std::uintptr_t>(&module.end_of_module_)};
  }

  /// Returns the live modules inside `parent`, at any depth, in the order of their addresses.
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
    if (parent.record_.listed_at != 0) return inside;
    parent.record_.listed_at = ++registry.clock;
    for (const nn::Members::Entry& entry : list.entries_)
      known_bytes += entry.module == nullptr ? sizeof(AnyTensor) : 0;
    const bool is_ours = std::string_view(typeid(parent).name()).starts_with("N8gradwell");
    parent.record_.may_hide_modules = !is_ours && extent.object_bytes() > known_bytes;
    return inside;
  }

  template <class Test>
  static bool trains_any(ModuleBase& module, const Test& test) {
    PointerIndex seen;
    const Parts parts(module, seen);
    return std::any_of(parts.trainable.begin(), parts.trainable.end(), test);
  }

  /// Whether another of `modules` holds it or lists it, so that the other decides for both.
  static bool is_part_of_any(ModuleBase& part, const Modules& modules) {
    return std::any_of(modules.begin(), modules.end(), [&](ModuleBase* other) {
      if (other == &part) return false;
      PointerIndex seen;
      (void)Parts(*other, seen);
      return extent_of(*other).contains(&part) || seen.contains(&part);
    });
  }

  [[noreturn]] static void fail_unlisted(const ModuleBase& parent, const ModuleBase& member, const char* more = "") {
    fail({parent.name(), ": members() leaves out its ", member.name(), "(", member.extra_repr(),
          "), which would not be trained, saved or switched by eval(): list it with list.module(name, layer), or ",
          "call list.exclude(layer) if that is intended", more});
  }
};

}  // namespace gradwell::detail
