// Adapts a user's forward hook, whatever tensor types it takes, to the type-erased hook list of a module.
#pragma once

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gradwell/autograd/hooks.hpp"

namespace gradwell {

namespace nn {
class Module;
}

namespace detail {

inline constexpr int before_forward = 0;
inline constexpr int after_forward = 1;

inline const Ref<Hook>& hooks_of(const nn::Module& module);

template <class Result, class... Arguments>
std::tuple<std::remove_cvref_t<Arguments>...> arguments_of(std::function<Result(Arguments...)>);

/// Converts `tensor` to the type of the hook's parameter `index`. A generic lambda gets float tensors.
template <class Function, std::size_t index>
auto hook_argument(const AnyTensor& tensor) {
  if constexpr (requires(Function function) { std::function{function}; }) {
    using Wanted = std::tuple_element_t<index, decltype(arguments_of(std::function{std::declval<Function>()}))>;
    if constexpr (std::same_as<Wanted, AnyTensor>) {
      return tensor;
    } else {
      return tensor.as<typename Wanted::value_type>();
    }
  } else {
    return tensor.as<float>();
  }
}

template <std::size_t count, class Function>
auto forward_hook(Function hook) {
  return [hook = std::move(hook)]([[maybe_unused]] const AnyTensor& input, const AnyTensor& value) mutable {
    AnyTensor result;
    if constexpr (count == 1) {
      result = result_or(value, hook, hook_argument<Function, 0>(value));
    } else {
      result = result_or(value, hook, hook_argument<Function, 0>(input), hook_argument<Function, 1>(value));
    }
    if (result.dtype() != value.dtype())
      fail({"a forward hook returned ", result.dtype(), " in place of ", value.dtype()});
    return result;
  };
}

}  // namespace detail
}  // namespace gradwell
