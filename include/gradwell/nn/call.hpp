// Calling a module, which runs its hooks around `forward`.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <tuple>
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

template <class Result, class Class, class... Parameters>
std::tuple<Parameters...>* parameters_if_const(Result (Class::*method)(Parameters...) const);
template <class Result, class Class, class... Parameters>
std::tuple<Parameters...>* parameters_if_plain(Result (Class::*method)(Parameters...));

/// A null pointer to a tuple of the parameter types of `M::forward`, or void if they cannot be found.
template <class M>
auto forward_parameters() {
  if constexpr (requires { parameters_if_const(&M::forward); }) {
    return decltype(parameters_if_const(&M::forward)){};
  } else if constexpr (requires { parameters_if_plain(&M::forward); }) {
    return decltype(parameters_if_plain(&M::forward)){};
  } else if constexpr (requires { parameters_if_const(&M::template forward<float>); }) {
    return decltype(parameters_if_const(&M::template forward<float>)){};
  } else if constexpr (requires { parameters_if_plain(&M::template forward<float>); }) {
    return decltype(parameters_if_plain(&M::template forward<float>)){};
  } else if constexpr (requires { typename M::ForwardParameters; }) {
    return static_cast<typename M::ForwardParameters*>(nullptr);
  }
}

/// The type of a parameter of `M::forward`. A braced argument has no type to deduce, so it takes this one by default.
template <class M, std::size_t index, class Parameters = std::remove_pointer_t<decltype(forward_parameters<M>())>>
requires(index < std::tuple_size<Parameters>::value)  // NOLINT(modernize-type-traits): _v would be a hard error
    using Braced = std::remove_cvref_t<std::tuple_element_t<index, Parameters>>;

template <class M, class... Arguments>
using ResultOfForward = std::decay_t<decltype(std::declval<M&>().forward(std::declval<Arguments>()...))>;

template <class M, class Input, class... Rest>
ResultOfForward<M, Input, Rest...> call_with_hooks(M& module, Input&& input, Rest&&... rest) {
  using Plain = std::remove_cvref_t<Input>;
  const Ref<Hook>& hooks = hooks_of(module);
  if constexpr (is_tensor<Plain> && is_tensor<ResultOfForward<M, Input, Rest...>>) {
    Plain replaced;
    if (hooks) run_hooks(hooks, before_forward, {}, replaced = input);
    std::remove_reference_t<Input>& used = replaced.defined() ? replaced : input;
    // A temporary is copied, since `forward` may move from it while the hooks still need it.
    using Passed = std::conditional_t<std::is_lvalue_reference_v<Input>, Input, Plain>;
    auto output = module.forward(static_cast<Passed>(used), std::forward<Rest>(rest)...);
    if (hooks) run_hooks(hooks, after_forward, used, output);
    return output;
  } else {
    if (hooks) fail({module.name(), ": hooks need a forward that takes a tensor first, and returns one"});
    return module.forward(std::forward<Input>(input), std::forward<Rest>(rest)...);
  }
}

}  // namespace gradwell::detail

namespace gradwell::nn {

/// The type that `call` returns for a module `M` and these arguments.
template <class M, class... Arguments>
using CallResult = detail::ResultOfForward<M, Arguments...>;

/// Runs `module.forward(input, rest...)` with the module's hooks, like Python's `module(input, ...)`. The arguments are
/// forwarded, so `forward` may take references, and the second to fourth may be in braces. Hooks see the first input
/// and the output.
/// @throws Error if the module has hooks, but its first input or its result is not a tensor.
template <std::derived_from<Module> M, class Input, class... Rest>
CallResult<M, Input, Rest...> call(M& module, Input&& input, Rest&&... rest) {
  return detail::call_with_hooks(module, std::forward<Input>(input), std::forward<Rest>(rest)...);
}

template <std::derived_from<Module> M, class A, class B = detail::Braced<M, 1>>
CallResult<M, A, B> call(M& module, A&& a, B&& b) {
  return detail::call_with_hooks(module, std::forward<A>(a), std::forward<B>(b));
}

template <std::derived_from<Module> M, class A, class B = detail::Braced<M, 1>, class C = detail::Braced<M, 2>>
CallResult<M, A, B, C> call(M& module, A&& a, B&& b, C&& c) {
  return detail::call_with_hooks(module, std::forward<A>(a), std::forward<B>(b), std::forward<C>(c));
}

template <std::derived_from<Module> M, class A, class B = detail::Braced<M, 1>, class C = detail::Braced<M, 2>,
          class D = detail::Braced<M, 3>>
CallResult<M, A, B, C, D> call(M& module, A&& a, B&& b, C&& c, D&& d) {
  return detail::call_with_hooks(module, std::forward<A>(a), std::forward<B>(b), std::forward<C>(c),
                                 std::forward<D>(d));
}

/// A base for a module that can be called like a function: `struct Net : nn::Callable<Net>`.
template <class Derived>
class Callable : public Module {
 public:
  /// Runs `Derived::forward` with the module's hooks, and returns its result. It forwards the arguments as `call` does.
  /// @throws Error if the object's class derives from `Derived` and `forward` is not virtual, since an override would
  /// be skipped.
  template <class... Arguments, class Self = Derived>
  CallResult<const Self, Arguments...> operator()(Arguments&&... arguments) const {
    return detail::call_with_hooks(checked_self(), std::forward<Arguments>(arguments)...);
  }
  template <class... Arguments, class Self = Derived>
  CallResult<Self, Arguments...> operator()(Arguments&&... arguments) {
    return detail::call_with_hooks(checked_self(), std::forward<Arguments>(arguments)...);
  }

#define GRADWELL_BRACED_CALLS(qualifier)                                                                          \
  /** The same, for arguments that may be in braces. */                                                           \
  template <class A, class M = qualifier Derived, class B = detail::Braced<M, 1>>                                 \
  CallResult<M, A, B> operator()(A&& a, B&& b) qualifier {                                                        \
    return call(checked_self(), std::forward<A>(a), std::forward<B>(b));                                          \
  }                                                                                                               \
  /** The same, for arguments that may be in braces. */                                                           \
  template <class A, class M = qualifier Derived, class B = detail::Braced<M, 1>, class C = detail::Braced<M, 2>> \
  CallResult<M, A, B, C> operator()(A&& a, B&& b, C&& c) qualifier {                                              \
    return call(checked_self(), std::forward<A>(a), std::forward<B>(b), std::forward<C>(c));                      \
  }                                                                                                               \
  /** The same, for arguments that may be in braces. */                                                           \
  template <class A, class M = qualifier Derived, class B = detail::Braced<M, 1>, class C = detail::Braced<M, 2>, \
            class D = detail::Braced<M, 3>>                                                                       \
  CallResult<M, A, B, C, D> operator()(A&& a, B&& b, C&& c, D&& d) qualifier {                                    \
    return call(checked_self(), std::forward<A>(a), std::forward<B>(b), std::forward<C>(c), std::forward<D>(d));  \
  }
  GRADWELL_BRACED_CALLS(const)
  GRADWELL_BRACED_CALLS()
#undef GRADWELL_BRACED_CALLS

 private:
  Derived& checked_self() { return const_cast<Derived&>(std::as_const(*this).checked_self()); }

  /// A class that derives from `Derived` in turn may have its own `forward`, which only a virtual call would reach.
  [[nodiscard]] const Derived& checked_self() const {
    const auto& derived = static_cast<const Derived&>(*this);
    if (typeid(*this) == typeid(Derived)) return derived;
    if constexpr (requires { detail::is_virtual(&Derived::forward); }) {
      if (detail::is_virtual(&Derived::forward)) return derived;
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
