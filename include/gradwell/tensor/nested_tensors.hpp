// Finds the tensors inside tuples, ranges and optionals.
#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

template <class T>
concept TupleLike = requires {
  // NOLINTNEXTLINE(modernize-type-traits): tuple_size_v would be a hard error
  std::tuple_size<T>::value;
};

/// Whether T is a tensor, or a tuple, range or optional with tensors somewhere inside.
template <class T>
constexpr bool holds_tensors() {
  if constexpr (std::derived_from<T, AnyTensor>) {
    return true;
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... i>(std::index_sequence<i...>) {
      return (holds_tensors<std::remove_cvref_t<std::tuple_element_t<i, T>>>() || ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>{});
  } else if constexpr (requires { requires !std::same_as<typename T::value_type, T>; }) {
    return holds_tensors<typename T::value_type>();
  } else {
    return false;
  }
}

/// Calls `action` on each tensor in `value`. An empty optional counts as an undefined one, so the others keep their
/// places.
template <class Value, class Action>
void for_each_tensor(Value& value, const Action& action) {
  using Plain = std::remove_const_t<Value>;
  if constexpr (std::derived_from<Plain, AnyTensor>) {
    action(value);
  } else if constexpr (!holds_tensors<Plain>()) {
    return;
  } else if constexpr (TupleLike<Plain>) {
    std::apply([&](auto&... parts) { (for_each_tensor(parts, action), ...); }, value);
  } else if constexpr (requires { value.has_value(); }) {
    static_assert(std::is_const_v<Value>, "gradwell: a Function's forward cannot return an optional");
    const auto content = value.value_or(typename Plain::value_type{});
    for_each_tensor(content, action);
  } else {
    for (auto& part : value) for_each_tensor(part, action);
  }
}

template <class Value>
std::vector<AnyTensor> tensors_in(const Value& value) {
  std::vector<AnyTensor> tensors;
  for_each_tensor(value, [&](const AnyTensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

}  // namespace gradwell::detail
