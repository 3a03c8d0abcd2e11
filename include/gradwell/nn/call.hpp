// Calling a module, which runs its hooks around `forward`.
#pragma once

#include <concepts>
#include <utility>

#include "gradwell/nn/module.hpp"

namespace gradwell::nn {

/// Python's `module(input, ...)`, for any module. Hooks see the first input, and the output.
template <std::derived_from<Module> M, class Input, class... Rest>
auto call(M& module, const Input& input, const Rest&... rest) {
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

/// A base for a module that can be called like a function: `struct Net : nn::Callable<Net>`.
template <class Derived>
class Callable : public Module {
 public:
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    return call(static_cast<const Derived&>(*this), arguments...);
  }

  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return call(static_cast<Derived&>(*this), arguments...);
  }
};

}  // namespace gradwell::nn
