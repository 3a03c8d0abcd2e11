// The list in which a module names its parts.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/nn/structure.hpp"
#include "gradwell/tensor/handle.hpp"

namespace gradwell::nn {

class Module;
template <class T>
class AnyModule;

/// Options of `Members::buffer`.
struct BufferOptions {
  bool persistent = true;  ///< if false, `state_dict` leaves the buffer out
};

/// The list that a module's `members()` fills in to name its submodules, parameters and buffers. Undefined tensors are
/// skipped.
class Members {
 public:
  /// A submodule: it is trained, saved, moved and switched by `train` and `eval` with its parent.
  void module(std::string_view name, detail::ModuleBase& module) { add_module(name, module, module, nullptr); }
  template <std::derived_from<detail::ModuleBase> M>
  void module(std::string_view name, M& module) {
    add_module(name, module, module, detail::restructure_for<M>());
  }
  template <class T>
  void module(std::string_view name, AnyModule<T>& wrapper) {
    add_module(name, wrapper.get(), wrapper, detail::restructure_for<AnyModule<T>>());
    wrappers_.push_back(&wrapper);
  }
  /// A tensor to train. Listing it turns its gradient on, unless it was frozen by `requires_grad_(false)` or `freeze`.
  void parameter(std::string_view name, const AnyTensor& tensor) { add(name, tensor, Kind::parameter); }
  /// A tensor that is moved with the module and not trained. It is saved too, unless `persistent` is off.
  void buffer(std::string_view name, const AnyTensor& tensor, const BufferOptions& options = {}) {
    add(name, tensor, Kind::buffer).is_persistent = options.persistent;
  }
  /// Says that a member module is left out on purpose. Without this, leaving out one that trains, has state or depends
  /// on the mode is an error.
  void exclude(const detail::ModuleBase& module) { excluded_.push_back(const_cast<detail::ModuleBase*>(&module)); }

 private:
  friend class Module;
  template <class>
  friend class detail::Cloner;
  friend class detail::ForgottenParts;
  friend class detail::MemberAudit;

  enum class Kind : std::uint8_t { module, parameter, buffer };

  struct Entry {
    std::string name;
    AnyTensor tensor;
    Kind kind;
    const AnyTensor* handle;  ///< where `tensor` was listed from; it may dangle, so it is only compared
    bool is_persistent = true;
    detail::ModuleBase* module = nullptr;
    detail::ModuleBase* holder = nullptr;  ///< `module`, or the `AnyModule` around it
    detail::Restructure restructure = nullptr;
  };

  GRADWELL_MEMBER Entry& add(std::string_view name, const AnyTensor& tensor, Kind kind) {
    // A handle can be assigned only now, since it may be a temporary. One that the original has too is left alone.
    if (const std::size_t at = entries_.size();
        replacements_ != nullptr && at < replacements_->size() && (*replacements_)[at].handle != &tensor)
      const_cast<AnyTensor&>(tensor) = (*replacements_)[at].tensor;
    entries_.push_back({std::string(name), tensor, kind, &tensor});
    return entries_.back();
  }

  GRADWELL_MEMBER void add_module(std::string_view name, detail::ModuleBase& module, detail::ModuleBase& holder,
                                  detail::Restructure restructure) {
    Entry& entry = add(name, {}, Kind::module);
    entry.module = &module;
    entry.holder = &holder;
    entry.restructure = restructure;
  }

  std::vector<Entry> entries_;
  const std::vector<Entry>* replacements_ = nullptr;  ///< set by `clone`: what to assign to each listed handle
  std::vector<detail::ModuleBase*> wrappers_;
  std::vector<detail::ModuleBase*> excluded_;
};

}  // namespace gradwell::nn
