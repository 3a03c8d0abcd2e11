// Flattens a compiled function's arguments and results into tensors and 64-bit words.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "gradwell/tensor/fields.hpp"

namespace gradwell::detail::compiler {

/// Calls `on_tensor(const AnyTensor&)` and `on_word(std::uint64_t)` on the parts of `value`, in order.
template <class T, class OnTensor, class OnWord>
void take_apart(const T& value, const OnTensor& on_tensor, const OnWord& on_word) {
  const auto go_into = [&](const auto& part) { take_apart(part, on_tensor, on_word); };
  if constexpr (std::derived_from<T, AnyTensor>) {
    on_tensor(value);
  } else if constexpr (std::same_as<T, long double>) {
    go_into(std::tuple(static_cast<double>(value), static_cast<double>(value - static_cast<double>(value))));
  } else if constexpr (Scalar<T> || std::is_enum_v<T> || std::same_as<T, Device>) {
    std::uint64_t word = 0;
    std::memcpy(&word, &value, sizeof(T));
    on_word(word);
  } else if constexpr (std::same_as<std::decay_t<const T>, const char*>) {
    go_into(std::string_view(value));
  } else if constexpr (requires { value.has_value(); }) {
    on_word(value.has_value() ? 1 : 0);
    if (value.has_value()) go_into(*value);
  } else if constexpr (requires {
                         value.begin() != value.end();
                         value.size();
                       }) {
    static_assert(
        !std::is_trivially_copyable_v<T> || std::is_trivially_copyable_v<std::remove_cvref_t<decltype(*value.begin())>>,
        "gradwell: a compiled function takes containers of tensors, not spans of them");
    on_word(value.size());
    for (const auto& item : value) go_into(item);
  } else if constexpr (HasFields<T>) {
    std::apply([&](const auto&... fields) { (go_into(fields), ...); }, fields_of(value));
  } else {
    static_assert(sizeof(T) == 0,
                  "gradwell: a compiled function takes and returns tensors, numbers and strings, also in containers, "
                  "tuples and plain structs; capture anything else");
  }
}

/// Calls `action(AnyTensor&)` on each tensor in `value`. The caller must own `value`, since this casts away the const
/// that its containers may add.
template <class T, class Action>
void for_each_handle(T& value, const Action& action) {
  take_apart(
      value, [&](const AnyTensor& tensor) { action(const_cast<AnyTensor&>(tensor)); }, [](std::uint64_t /*word*/) {});
}

}  // namespace gradwell::detail::compiler
