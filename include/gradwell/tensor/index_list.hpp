// What may stand between Python's square brackets.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>

#include "gradwell/tensor/handle.hpp"

// C++ takes `x[i, j]` as `x[j]`, and by default only warns.
#if defined(__clang__)
#pragma clang diagnostic error "-Wdeprecated-comma-subscript"
#elif !defined(__NVCC__)
#pragma GCC diagnostic error "-Wcomma-subscript"
#endif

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

/// An item of a list in braces. It also takes what a list must not hold, since C++ would otherwise find another meaning
/// for the braces.
struct ListedIndex {
  template <Integer Value>
  ListedIndex(Value given) : value(static_cast<std::int64_t>(given)) {}
  template <std::derived_from<Handle> Given>
  ListedIndex(const Given& /*tensor*/) {
    static_assert(sizeof(Given) == 0, "gradwell: a list of indices holds integers: stack these tensors into one");
  }
  template <class Item>
  ListedIndex(std::initializer_list<Item> /*list*/) {
    static_assert(sizeof(Item) == 0, "gradwell: a list of indices holds integers: for more dimensions, give a tensor");
  }

  std::int64_t value = 0;
};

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
  TensorIndex(std::initializer_list<ListedIndex> given) : kind(list) {
    for (const ListedIndex item : given) integers.push_back(item.value);
  }
  template <class Range, Integer Value = typename Range::value_type>
  requires(sizeof(Value) == 4 || sizeof(Value) == 8) && requires(const Range& range) { range.begin(); }
  TensorIndex(const Range& given) : kind(list), integers(given.begin(), given.end()) {}

  Kind kind = slice;
  Slice bounds;  ///< an integer is its start
  Handle places;
  List<std::int64_t> integers;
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

/// One index of any kind, for a `std::vector` of them that is built at run time.
using TensorIndex = detail::TensorIndex;

}  // namespace gradwell
