// Finds the omissions from `members()` that member_audit.hpp cannot: tensors, and layers held through pointers. The
// check is a heuristic. It runs at an optimizer's first step, and looks for parts of a module that have a gradient but
// no optimizer. A "stray" is a module that was constructed along with its suspected owner and has never been listed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "gradwell/nn/member_audit.hpp"

namespace gradwell::detail {

class ForgottenParts {
 public:
  /// Throws if a module with a parameter in `optimized` appears to hold an unlisted tensor or layer that has a
  /// gradient.
  [[gnu::cold]] GRADWELL_MEMBER static void check(const PointerIndex& optimized) {
    const Untraced untraced;
    for (const Suspect& suspect : suspects()) {
      ModuleBase& owner = *suspect.owner;
      if (!trains_any(owner, [&](const TensorCore* core) { return optimized.contains(core); })) continue;
      nn::Members list;
      owner.members(list);
      const Words words = MemberAudit::unlisted_words(
          owner, list, MemberAudit::note_listing(owner, list, owner.record_.fields_begin + sizeof(void*)));
      check_tensors(owner, words);
      for (const auto& [layer, is_on_stack] : suspect.strays) {
        if (!is_on_stack && points_near(owner, list, words, layer) && trains_any(*layer, is_neglected) &&
            !is_part_of_any(*layer, suspect.strays)) {
          MemberAudit::fail_unlisted(owner, *layer,
                                     ". If it is no part of that module, freeze() it or give it an optimizer");
        }
      }
    }
  }

 private:
  using Words = std::vector<const void*>;

  struct Stray {
    ModuleBase* module;
    bool is_on_stack;
  };
  struct Suspect {
    ModuleBase* owner;
    std::vector<Stray> strays;
  };

  static bool is_neglected(const TensorCore* core) { return core->grad && !core->has_optimizer; }

  /// Whether `word` is the address of a leaf that autograd saw without an optimizer. No other word is safe to treat as
  /// a pointer to a tensor.
  static bool is_neglected_leaf(const void* word) {
    const auto& leaves = this_thread.leaves_without_optimizer;
    return word != nullptr && std::find(leaves.begin(), leaves.end(), word) != leaves.end();
  }

  /// The modules first listed on this thread that have strays, or that hold a leaf without an optimizer. It calls none
  /// of their methods, since other threads may be destroying them.
  static std::vector<Suspect> suspects() {
    const std::lock_guard lock(live_modules().mutex);
    std::vector<ModuleBase*> never_listed;
    for (ModuleBase* each : live_modules().all) {
      if (each->record_.listed_at == 0) never_listed.push_back(each);
    }
    std::vector<Suspect> found;
    for (ModuleBase* owner : live_modules().all) {
      const ModuleBase::Record& own = owner->record_;
      if (!own.may_hide_modules || own.is_moved_from || own.listed_by != &this_thread) continue;
      std::vector<Stray> strays;
      for (ModuleBase* each : never_listed) {
        if (MemberAudit::is_stray_of(*owner, *each)) strays.push_back({each, each->record_.is_on_stack});
      }
      bool holds_leaf = false;
      const std::size_t end = this_thread.leaves_noted > 0 ? own.fields_end : 0;
      for (std::size_t at = own.fields_begin; at < end && !holds_leaf; at += sizeof(void*))
        holds_leaf = is_neglected_leaf(MemberAudit::word_at(*owner, at));
      if (holds_leaf || !strays.empty()) found.push_back({owner, std::move(strays)});
    }
    return found;
  }

  static void check_tensors(ModuleBase& owner, const Words& words) {
    PointerIndex listed;
    (void)MemberAudit::Parts(owner, listed);
    for (const void* word : words) {
      if (!is_neglected_leaf(word) || listed.contains(word)) continue;
      const auto* const leaf = static_cast<const TensorCore*>(word);
      if (!leaf->is_trainable_leaf || !is_neglected(leaf)) continue;
      fail({owner.name(), ": members() leaves out its tensor of shape ", leaf->view.sizes, ", which has a gradient ",
            "and would not be trained or saved: list it with list.parameter(name, tensor), or with list.buffer if it ",
            "must not train"});
    }
  }

  /// Whether one of `words` is within a factor of two of `address`. A pointer into the same heap is, and a field such
  /// as a size or a learning rate is not.
  static bool points_near(const ModuleBase& owner, const nn::Members& list, const Words& words, const void* address) {
    const auto target = reinterpret_cast<std::uintptr_t>(address);
    return std::any_of(words.begin(), words.end(), [&](const void* word) {
      const auto value = reinterpret_cast<std::uintptr_t>(word);
      const auto is_listed = [&](const nn::Members::Entry& entry) { return entry.module == word; };
      return value / 2 < target && target / 2 < value && !MemberAudit::extent_of(owner).contains(word) &&
             std::none_of(list.entries_.begin(), list.entries_.end(), is_listed);
    });
  }

  template <class Test>
  static bool trains_any(ModuleBase& module, const Test& test) {
    PointerIndex seen;
    const MemberAudit::Parts parts(module, seen);
    return std::any_of(parts.trainable.begin(), parts.trainable.end(), test);
  }

  /// Whether another of `strays` contains or lists `part`. If so, the result for that outer module covers both.
  static bool is_part_of_any(ModuleBase& part, const std::vector<Stray>& strays) {
    return std::any_of(strays.begin(), strays.end(), [&](const Stray& other) {
      if (other.module == &part) return false;
      PointerIndex seen;
      (void)MemberAudit::Parts(*other.module, seen);
      return MemberAudit::extent_of(*other.module).contains(&part) || seen.contains(&part);
    });
  }
};

}  // namespace gradwell::detail
