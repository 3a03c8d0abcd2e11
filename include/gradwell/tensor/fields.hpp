// The fields of a pair, a tuple or a plain struct.
#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gradwell/tensor/nested_tensors.hpp"

namespace gradwell::detail {

struct AnyField {
  template <class T>
  operator T() const;
};

template <class Struct, class... Fields>
constexpr std::size_t count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

struct TensorField {
  template <std::derived_from<AnyTensor> T>
  operator T() const;
};

/// Whether a plain struct has a tensor among its first eight fields, or at the start of one of them.
template <class Struct, class... Fields>
constexpr bool has_tensor_field() {
  if constexpr (!std::is_aggregate_v<Struct> || sizeof...(Fields) == 8) {
    return false;
  } else {
    return requires { Struct{Fields{}..., TensorField{}}; }
    || has_tensor_field<Struct, Fields..., AnyField>();
  }
}

template <class T>
concept HasFields = TupleLike<T> ||(std::is_class_v<T>&& std::is_aggregate_v<T>);

/// A tuple of references. A class that is no aggregate is taken to have two public fields.
template <class Item>
auto fields_of(Item& item) {
  using Plain = std::remove_const_t<Item>;
  if constexpr (TupleLike<Plain>) {
    return std::apply([](auto&... fields) { return std::tie(fields...); }, item);
  } else {
    constexpr std::size_t count = [] {
      if constexpr (std::is_aggregate_v<Plain>) return count_fields<Plain>();
      return std::size_t{2};
    }();
    static_assert(count >= 1 && count <= 8, "gradwell: a struct in a batch has 1 to 8 fields; use a tuple for more");
#define GRADWELL_FIELDS(n, ...)   \
  if constexpr (count == n) {     \
    auto& [__VA_ARGS__] = item;   \
    return std::tie(__VA_ARGS__); \
  }
    GRADWELL_FIELDS(1, a)
    GRADWELL_FIELDS(2, a, b)
    GRADWELL_FIELDS(3, a, b, c)
    GRADWELL_FIELDS(4, a, b, c, d)
    GRADWELL_FIELDS(5, a, b, c, d, e)
    GRADWELL_FIELDS(6, a, b, c, d, e, f)
    GRADWELL_FIELDS(7, a, b, c, d, e, f, g)
    GRADWELL_FIELDS(8, a, b, c, d, e, f, g, h)
#undef GRADWELL_FIELDS
  }
}

}  // namespace gradwell::detail
