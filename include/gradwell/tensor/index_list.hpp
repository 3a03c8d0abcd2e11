// What may stand between Python's square brackets.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>

#include "gradwell/tensor/handle.hpp"

namespace gradwell {

/// The type of `None`.
struct NoneType {};
/// The type of `Ellipsis`.
struct EllipsisType {};

/// As an index, a new dimension of size 1. As a part of a `Slice`, one that is left out.
inline constexpr NoneType None;
/// Python's `...`: as many whole dimensions as the other indices leave.
inline constexpr EllipsisType Ellipsis;

namespace detail {

/// An integer, or `None` for `absent`.
template <std::int64_t absent>
struct SliceBound {
  constexpr SliceBound(NoneType /*none*/ = {}) {}
  template <Integer Value>
  constexpr SliceBound(Value given) : value(static_cast<std::int64_t>(given)) {}

  std::int64_t value = absent;
};

}  // namespace detail

/// Python's `start:stop:step`. `Slice()` is `:`, `Slice(1)` is `1:`, and `Slice(None, -1)` is `:-1`.
struct Slice {
  /// Negative bounds count from the end, and bounds are clipped. The step must be positive.
  constexpr explicit Slice(detail::SliceBound<0> first = {},
                           detail::SliceBound<std::numeric_limits<std::int64_t>::max()> end = {},
                           detail::SliceBound<1> stride = {})
      : start(first.value), stop(end.value), step(stride.value) {}

  std::int64_t start;  ///< the first index
  std::int64_t stop;   ///< the index that it stops before
  std::int64_t step;   ///< between indices
};

namespace detail {

/// One index. `{}` is a whole dimension, and so is an undefined tensor.
struct TensorIndex {
  enum Kind : std::uint8_t { slice, integer, new_axis, ellipsis, tensor, list };

  TensorIndex() = default;
  TensorIndex(const Slice& given) : bounds(given) {}
  template <Integer Value>
  TensorIndex(Value given) : kind(integer), bounds(given) {}
  TensorIndex(NoneType /*none*/) : kind(new_axis) {}
  TensorIndex(EllipsisType /*ellipsis*/) : kind(ellipsis) {}
  TensorIndex(const Handle& given) : kind(given.defined() ? tensor : slice), places(given) {}
  /// It refers to the caller's integers, which last until the end of the expression.
  template <Integer Value>
  requires(sizeof(Value) == 4 || sizeof(Value) == 8) TensorIndex(std::initializer_list<Value> given)
      : kind(list), bounds(0, given.size(), sizeof(Value)), integers(std::data(given)) {}
  template <class Range, Integer Value = typename Range::value_type>
  requires(sizeof(Value) == 4 || sizeof(Value) == 8) && requires(const Range& range) { range.begin(); }
  TensorIndex(const Range& given) : kind(list), bounds(0, given.size(), sizeof(Value)), integers(given.data()) {}

  Kind kind = slice;
  Slice bounds;  ///< an integer is its start; a list has its length as the stop, and its items' size as the step
  Handle places;
  const void* integers = nullptr;
};

/// One index, several in braces, or a container of them or of tensors.
class IndexList {
 public:
  IndexList() = default;
  IndexList(std::initializer_list<TensorIndex> given) : items_(std::data(given)), count_(given.size()) {}
  template <class One>
  requires std::is_constructible_v<TensorIndex, const One&> && std::is_class_v<One> IndexList(const One& given)
      : owned_(1, given), count_(1) {}
  template <class Range, class Item = typename Range::value_type>
  requires std::derived_from<Item, Handle> || std::same_as<Item, TensorIndex> IndexList(const Range& given)
      : owned_(given.begin(), given.end()), count_(given.size()) {}

  [[nodiscard]] const TensorIndex* begin() const { return items_ != nullptr ? items_ : owned_.data(); }
  [[nodiscard]] const TensorIndex* end() const { return begin() + count_; }

 private:
  const TensorIndex* items_ = nullptr;  // the caller's, in braces
  List<TensorIndex> owned_;
  std::size_t count_ = 0;
};

}  // namespace detail

/// One index of any kind, for a `std::vector` of them that is built at run time. A list of integers is not copied.
using TensorIndex = detail::TensorIndex;

}  // namespace gradwell
