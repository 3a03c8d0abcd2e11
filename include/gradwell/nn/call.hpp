// Calling a module, which runs its hooks around `forward`.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "gradwell/nn/module.hpp"

namespace gradwell::detail {

/// In the ABI of GCC and Clang, a pointer to a method is two words, and the lowest bit of one marks a virtual method.
template <class Method, class Class>
bool is_virtual(Method Class::*method) {
  const auto words = std::bit_cast<std::array<std::uintptr_t, 2>>(method);
#if defined(__x86_64__) || defined(__i386__)
  return (words[0] & 1) != 0;
#else
  return (words[1] & 1) != 0;
#endif
}

}  // namespace gradwell::detail

namespace gradwell::nn {

/// Runs `module.forward(input, rest...)` with the module's hooks, like Python's `module(input, ...)`. Hooks see the
/// first input and the output.
/// @throws Error if the module has hooks, but its first input or its result is not a tensor.
template <std::derived_from<Module> M, class Input, class... Rest>
auto call(M& module, const Input& input, const Rest&... rest)
    -> std::decay_t<decltype(module.forward(input, rest...))> {
  using namespace detail;
  const Ref<Hook>& hooks = hooks_of(module);
  if constexpr (is_tensor<Input> && is_tensor<decltype(module.forward(input, rest...))>) {
    Input replaced;
    if (hooks) run_hooks(hooks, before_forward, {}, replaced = input);
    const Input& used = replaced.defined() ? replaced : input;
    auto output = module.forward(used, rest...);
    if (hooks) run_hooks(hooks, after_forward, used, output);
    return output;
  } else {
    if (hooks) fail({module.name(), ": hooks need a forward that takes a tensor first, and returns one"});
    return module.forward(input, rest...);
  }
}

/// The type that `call` returns for a module `M` and these arguments.
template <class M, class... Arguments>
using CallResult = decltype(call(std::declval<M&>(), std::declval<const Arguments&>()...));

/// A base for a module that can be called like a function: `struct Net : nn::Callable<Net>`.
template <class Derived>
class Callable : public Module {
 public:
  /// Runs `Derived::forward` with the module's hooks, and returns its result.
  /// @throws Error if the object's class derives from `Derived` and `forward` is not virtual, since an override would
  /// be skipped.
  template <class... Arguments>
  CallResult<const Derived, Arguments...> operator()(const Arguments&... arguments) const {
    refuse_hidden_forward();
    return call(static_cast<const Derived&>(*this), arguments...);
  }

  template <class... Arguments>
  CallResult<Derived, Arguments...> operator()(const Arguments&... arguments) {
    refuse_hidden_forward();
    return call(static_cast<Derived&>(*this), arguments...);
  }

 private:
  /// A class that derives from `Derived` in turn may have its own `forward`, which only a virtual call would reach.
  void refuse_hidden_forward() const {
    if (typeid(*this) == typeid(Derived)) return;
    if constexpr (requires { detail::is_virtual(&Derived::forward); }) {
      if (detail::is_virtual(&Derived::forward)) return;
    }
    detail::fail({name(), ": calling it would run the forward of its base, ", detail::type_name(typeid(Derived)),
                  ", even if it has its own: declare the base's forward virtual, or use nn::call(module, x)"});
  }
};

}  // namespace gradwell::nn

namespace gradwell::detail {

// How `compile` recognizes a module, and calls it with its hooks.
void is_module(Method, const nn::Module*);

template <class M, class... Arguments>
auto call_module(Method /*tag*/, M& module, Arguments&... arguments) {
  return nn::call(module, arguments...);
}

}  // namespace gradwell::detail
