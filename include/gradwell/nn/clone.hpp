// Deep copies of modules. Each class builds a module with its own settings (structure.hpp), with no random draws.
// Then the original's and the copy's `members()` are walked side by side, and each part of the copy is replaced.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <typeinfo>
#include <vector>

#include "gradwell/nn/skip_init.hpp"

namespace gradwell {
namespace detail {

template <class Dummy>
class Cloner {
 public:
  using Entries = std::vector<nn::Members::Entry>;

  /// With `shares_tensors`, the copy's handles refer to the original's tensors.
  explicit Cloner(bool shares_tensors) : shares_tensors_(shares_tensors) {}

  template <class M>
  M copy(const M& module) {
    M made = nn::utils::skip_init([&] { return structure_of(module); });
    fill(made, module);
    return made;
  }

  /// Assigns `tensor` to the handle that `module` lists as the parameter `name`, and returns the one that it held.
  static AnyTensor exchange_parameter(const char* op, nn::Module& module, const std::string& name,
                                      const AnyTensor& tensor) {
    Entries entries = list_of(module).entries_;
    for (nn::Members::Entry& entry : entries) {
      if (entry.name != name || entry.kind != nn::Members::Kind::parameter) continue;
      AnyTensor old = std::exchange(entry.tensor, tensor);
      for (nn::Members::Entry& each : entries) each.handle = nullptr;
      (void)assign_tensors(op, module, entries);
      return old;
    }
    fail({op, ": ", module.name(), " has no parameter \"", name, "\" of its own"});
  }

 private:
  static nn::Module& unwrapped(const ModuleBase& module) {
    return static_cast<nn::Module&>(const_cast<ModuleBase&>(module).unwrapped());
  }

  static nn::Members list_of(nn::Module& owner, const Entries* replacements = nullptr) {
    nn::Members list;
    list.replacements_ = replacements;
    owner.members(list);
    return list;
  }

  /// Gives `target`'s handles the tensors of `wanted`, and returns what it then lists.
  static nn::Members assign_tensors(const char* op, nn::Module& target, const Entries& wanted) {
    (void)list_of(target, &wanted);
    nn::Members list = list_of(target);
    const Entries& found = list.entries_;
    for (std::size_t i = 0; i < std::max(found.size(), wanted.size()); ++i) {
      const auto name_in = [i](const Entries& entries) {
        return i < entries.size() ? join({"\"", entries[i].name, "\""}) : std::string("nothing more");
      };
      if (i >= found.size() || i >= wanted.size() || found[i].name != wanted[i].name ||
          found[i].kind != wanted[i].kind) {
        fail({op, ": ", target.name(), " lists ", name_in(wanted), " where the result of its clone_structure() lists ",
              name_in(found), ": the two must have the same members"});
      }
      if (!found[i].tensor.is_same(wanted[i].tensor)) {
        fail({op, ": ", target.name(), "'s tensor ", name_in(wanted),
              " cannot be replaced: members() must list the module's own handle, not a copy of it or a shared one"});
      }
    }
    return list;
  }

  void fill(const ModuleBase& target_or_wrapper, const ModuleBase& source_or_wrapper) {
    nn::Module& target = unwrapped(target_or_wrapper);
    nn::Module& source = unwrapped(source_or_wrapper);
    const std::size_t start = note_filled(source);
    if (&target == &source) return;
    if (typeid(target) != typeid(source)) fail_no_counterpart(source);
    if (!shares_tensors_) (void)source.list_members();  // checks for unlisted layers, and marks the parameters
    nn::Members original = list_of(source);
    for (nn::Members::Entry& entry : original.entries_) entry.tensor = copy_of(entry.tensor);
    const nn::Members own = assign_tensors("clone", target, original.entries_);

    for (std::size_t i = 0; i < own.entries_.size(); ++i) {
      const nn::Members::Entry& from = original.entries_[i];
      const nn::Members::Entry& to = own.entries_[i];
      // If it is a part of an earlier submodule, it has been replaced, and `to` may dangle.
      if (from.module == nullptr || was_filled_since(start, *from.module)) continue;
      if (to.holder == from.holder)
        fail({"clone: the result of ", source.name(), "'s clone_structure() shares the layer \"", from.name, "\""});
      if (from.restructure == nullptr) fail_not_clonable(*from.module);
      if (typeid(*to.holder) != typeid(*from.holder)) fail_no_counterpart(*from.module);
      nn::utils::skip_init([&] { from.restructure(*to.holder, *from.holder); });
      fill(*to.holder, *from.holder);
    }
    fill_unlisted(target, source, start);
    for (std::size_t i = 0; i < original.excluded_.size(); ++i) {
      if (i >= own.excluded_.size()) fail_no_counterpart(*original.excluded_[i]);
      if (!was_filled_since(start, *original.excluded_[i])) fill(*own.excluded_[i], *original.excluded_[i]);
    }
    copy_state(target, source);
  }

  /// Members that may be left out of the list, such as a frozen teacher, lie at the same offset in both objects.
  void fill_unlisted(nn::Module& target, nn::Module& source, std::size_t start) {
    const auto offset = [](const ModuleBase* member, const nn::Module& owner) {
      return reinterpret_cast<std::uintptr_t>(member) - MemberAudit::extent_of(owner).begin;
    };
    for (const ModuleBase* member : modules_inside(source)) {
      if (was_filled_since(start, *member)) continue;
      const ModuleBase* counterpart = nullptr;
      for (const ModuleBase* each : modules_inside(target))
        counterpart = offset(each, target) == offset(member, source) ? each : counterpart;
      if (counterpart == nullptr) fail_no_counterpart(*member);
      fill(*counterpart, *member);
    }
  }

  static std::vector<ModuleBase*> modules_inside(nn::Module& owner) {
    const MemberAudit::Extent extent = MemberAudit::extent_of(owner);
    LiveModules& registry = live_modules();
    const std::lock_guard lock(registry.mutex);
    std::vector<ModuleBase*> inside;
    for (auto each = registry.all.lower_bound(dynamic_cast<void*>(&owner));
         each != registry.all.end() && extent.contains(*each); ++each) {
      if (*each != &owner && !(*each)->record_.is_moved_from) inside.push_back(*each);
    }
    return inside;
  }

  static void copy_state(nn::Module& target, const nn::Module& source) {
    source.note_training_flag(false);
    target.training_ = source.training_;
    target.is_evaluated_with_parent_ = source.is_evaluated_with_parent_;
    target.steps_before_eval_ = source.steps_before_eval_;
    target.record_.is_frozen = source.record_.is_frozen;
    target.hooks_ = {};
    for (Ref<Hook> hook = hooks_of(source); hook; hook = hook->next) {
      (void)add_hook(target.hooks_, hook->slot, [hook](const AnyTensor& input, const AnyTensor& value) {
        depend_on(hook->revision);
        return hook->is_removed() ? value : hook->call(input, value);
      });
    }
  }

  /// Each tensor and each storage is copied once, so that what is shared stays shared.
  AnyTensor copy_of(const AnyTensor& tensor) {
    if (shares_tensors_ || !tensor.defined()) return tensor;
    const TensorCore& core = core_of(tensor);
    if (const std::size_t known = tensor_index_.find(&core); known != PointerIndex::none) return tensors_[known].second;
    const Ref<Storage>& storage = core.view.storage;
    if (storage_index_.add(storage.get())) {
      const AnyTensor whole = clone_of(alias(make_view("clone", storage, row_major({storage->count()}))));
      view_of(whole).storage->reordering = storage->reordering;
      storages_.push_back(whole);
    }
    const AnyTensor& whole = storages_[storage_index_.find(storage.get())];
    AnyTensor result = alias(make_view("clone", view_of(whole).storage, core.view));
    if (!tensor.is_leaf() && tensor.requires_grad())
      fail({"clone: the listed tensor of shape ", tensor.shape(), " is the result of an op, not a leaf: detach() it"});
    core_of(result).is_trainable_leaf = core.is_trainable_leaf;
    core_of(result).is_frozen = core.is_frozen;
    (void)tensor_index_.add(&core);
    tensors_.emplace_back(tensor, result);
    return result;
  }

  std::size_t note_filled(const nn::Module& source) {
    const std::size_t index = module_index_.insert(static_cast<const ModuleBase*>(&source));
    filled_at_.resize(std::max(filled_at_.size(), index + 1));
    return filled_at_[index] = ++clock_;
  }

  [[nodiscard]] bool was_filled_since(std::size_t time, const ModuleBase& source) const {
    const std::size_t index = module_index_.find(static_cast<const ModuleBase*>(&unwrapped(source)));
    return index != PointerIndex::none && filled_at_[index] > time;
  }

  [[noreturn]] static void fail_no_counterpart(const ModuleBase& member) {
    fail({"clone: the result of a clone_structure() has no ", member.name(), " where the original has one"});
  }

  bool shares_tensors_;
  PointerIndex tensor_index_;
  std::vector<std::pair<AnyTensor, Lazy<AnyTensor, Dummy>>> tensors_;  ///< each original, kept alive, and its copy
  PointerIndex storage_index_;
  std::vector<AnyTensor> storages_;
  PointerIndex module_index_;
  std::vector<std::size_t> filled_at_;
  std::size_t clock_ = 0;
};

}  // namespace detail

namespace nn {

/// A deep copy, like Python's `copy.deepcopy(module)`. It has its own parameters and buffers, on the same devices, and
/// the same modes, frozen flags and forward hooks. Tied weights stay tied. Gradients and tensors' hooks are not copied,
/// and no random numbers are drawn. A field that `members()` does not list is as `clone_structure()` made it.
///
/// A class of your own opts in with a method that builds another with the same settings:
/// `Net clone_structure() const { return Net(width); }`. One with no fields, or only `options`, needs none.
/// @throws Error if the class of the module or of a submodule has not opted in. A base class's method does not count.
template <std::derived_from<Module> M>
[[nodiscard]] M clone(const M& module) {
  return detail::Cloner<detail::Lazy<void, M>>(false).copy(module);
}

}  // namespace nn
}  // namespace gradwell
