// The list in which a module names its parts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/nn/module_base.hpp"
#include "gradwell/tensor/handle.hpp"

namespace gradwell::nn {

class Module;
template <class T>
class AnyModule;

/// The list that a module's `members()` fills in to name its submodules, parameters and buffers. Undefined tensors are
/// skipped.
class Members {
 public:
  /// A submodule: it is trained, saved, moved and switched by `train` and `eval` with its parent.
  void module(std::string_view name, detail::ModuleBase& module) { add(name, &module, {}, Kind::module); }
  template <class T>
  void module(std::string_view name, AnyModule<T>& wrapper) {
    add(name, &wrapper.get(), {}, Kind::module);
    wrappers_.push_back(&wrapper);
  }
  /// A tensor to train. Listing it turns its gradient on, unless it was frozen by `requires_grad_(false)` or `freeze`.
  void parameter(std::string_view name, const AnyTensor& tensor) { add(name, nullptr, tensor, Kind::parameter); }
  /// A tensor that is saved and moved with the module, and not trained.
  void buffer(std::string_view name, const AnyTensor& tensor) { add(name, nullptr, tensor, Kind::buffer); }
  /// Says that a member module is left out on purpose. Without this, leaving out one that trains, has state or depends
  /// on the mode is an error.
  void exclude(const detail::ModuleBase& module) { excluded_.push_back(const_cast<detail::ModuleBase*>(&module)); }

 private:
  friend class Module;
  friend class detail::ForgottenParts;
  friend class detail::MemberAudit;

  enum class Kind : std::uint8_t { module, parameter, buffer };

  struct Entry {
    std::string name;
    detail::ModuleBase* module;
    AnyTensor tensor;
    Kind kind;
  };

  GRADWELL_MEMBER void add(std::string_view name, detail::ModuleBase* module, const AnyTensor& tensor, Kind kind) {
    entries_.push_back({std::string(name), module, tensor, kind});
  }

  std::vector<Entry> entries_;
  std::vector<detail::ModuleBase*> wrappers_;
  std::vector<detail::ModuleBase*> excluded_;
};

}  // namespace gradwell::nn
