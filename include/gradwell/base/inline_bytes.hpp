// Type-erased storage for a small, plain value.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <type_traits>

namespace gradwell::detail {

/// Takes the place of a struct's padding, whose bytes are arbitrary. `compile` compares ops' parameters as bytes.
template <std::size_t bytes>
using Unused = std::array<std::byte, bytes>;

/// A few bytes that hold any small, plain value.
template <std::size_t capacity>
class InlineBytes {
 public:
  InlineBytes() = default;
  template <class T>
  InlineBytes(const T& value) {
    static_assert(sizeof(T) <= capacity && std::is_trivially_copyable_v<T>);
    if constexpr (!std::is_empty_v<T>) std::memcpy(bytes_.data(), &value, sizeof(T));
  }

  template <class T>
  [[nodiscard]] T as() const {
    T value;
    std::memcpy(&value, bytes_.data(), sizeof(T));
    return value;
  }
  [[nodiscard]] const std::byte* data() const { return bytes_.data(); }

 private:
  alignas(8) std::array<std::byte, capacity> bytes_{};
};

}  // namespace gradwell::detail
