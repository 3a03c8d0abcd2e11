// How a class tells `nn::clone` to build another module with its settings. C++ cannot copy the fields of a move-only
// class, so one with any fields but `options` must have a method `clone_structure`.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <new>
#include <typeinfo>
#include <utility>

#include "gradwell/nn/module_base.hpp"

namespace gradwell::detail {

/// An inherited `clone_structure` returns the base class, and so does not count.
template <class M>
concept ClonesStructure = requires(const M& module) {
  { module.clone_structure() } -> std::same_as<M>;
};

// Small fields can hide in a class's padding, so `check_structure` completes these two tests.
template <class M>
concept MayHaveOnlyOptions = requires(const M& module) {
  requires sizeof(M) <= sizeof(Lazy<nn::Module, M>) + sizeof(module.options);
  M(module.options);
};
template <class M>
concept MayHaveNoFields = sizeof(M) == sizeof(Lazy<nn::Module, M>) && std::default_initializable<M>;

template <class M>
concept Clonable = std::move_constructible<M> &&(ClonesStructure<M> || MayHaveOnlyOptions<M> || MayHaveNoFields<M>);

[[noreturn, gnu::cold]] GRADWELL_FUNCTION void fail_not_clonable(const ModuleBase& module) {
  const std::string name = type_name(typeid(module));
  fail({"clone: ", name, " has not opted in: give it a public method `", name, " clone_structure() const { return ",
        name, "(its constructor's arguments); }`, and hold it as a ", name, " or in an AnyModule, not as its base"});
}

/// A module of the same class and settings. Its tensors and submodules are still to be replaced.
template <class M>
M structure_of(const M& module) {
  if constexpr (!Clonable<M>) {
    fail_not_clonable(module);
  } else {
    if (typeid(module) != typeid(M)) fail_not_clonable(module);
    if constexpr (requires { check_not_sliced(module); }) check_not_sliced(module);
    if constexpr (ClonesStructure<M>) {
      return module.clone_structure();
    } else if constexpr (MayHaveOnlyOptions<M>) {
      if (!has_only_field(module, &module.options, sizeof(module.options))) fail_not_clonable(module);
      return M(module.options);
    } else {
      if (!has_only_field(module, nullptr, 0)) fail_not_clonable(module);
      return M();
    }
  }
}

/// Puts `structure_of(source)` in the place of `target`.
using Restructure = void (*)(ModuleBase& target, const ModuleBase& source);

/// Null if `M` cannot be cloned.
template <class M>
constexpr Restructure restructure_for() {
  if constexpr (Clonable<M> && requires(ModuleBase & base) { static_cast<M&>(base); }) {
    return [](ModuleBase& target, const ModuleBase& source) {
      M made = structure_of(static_cast<const M&>(source));
      // Not an assignment, which a class with a const or reference field lacks.
      M* const place = &static_cast<M&>(target);
      place->M::~M();
      ::new (static_cast<void*>(place)) M(std::move(made));
    };
  }
  return nullptr;
}

}  // namespace gradwell::detail
