#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <ostream>
#include <string>

#include "gradwell/base/error.hpp"

namespace gradwell {
namespace detail {

inline constexpr int max_dims = 12;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// A list of up to 12 integers, stored without allocating: sizes, strides or dimensions.
class Shape {
 public:
  using value_type = std::int64_t;             ///< the type of an entry
  using iterator = std::int64_t*;              ///< a mutable iterator
  using const_iterator = const std::int64_t*;  ///< a read-only iterator

  /// An empty list, which is the shape of a 0-d tensor.
  Shape() {}  // NOLINT(modernize-use-equals-default): `Shape{}` would then clear the unused places

  /// From any mix of integer types, so `{items.size(), 3}` needs no cast.
  /// @throws Error if there are more than 12 values.
  template <detail::Integer... Values>
  Shape(Values... values) {
    (push_back(static_cast<std::int64_t>(values)), ...);
  }

  /// Copies a range of integers.
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<std::int64_t>(*first));
  }

  /// Copies a contiguous container of integers, such as a `std::vector`.
  template <class Range>
  requires detail::Integer<typename Range::value_type> && requires(const Range& range) { range.data(); }
  Shape(const Range& values) : Shape(values.begin(), values.end()) {}

  /// The number of entries.
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(size_); }
  /// `size()`, as an `int`.
  [[nodiscard]] int ndim() const { return size_; }
  /// Whether there are no entries.
  [[nodiscard]] bool empty() const { return size_ == 0; }
  /// The address of the first entry.
  [[nodiscard]] const std::int64_t* data() const { return values_.data(); }
  /// An iterator to the first entry.
  [[nodiscard]] const_iterator begin() const { return values_.data(); }
  /// An iterator past the last entry.
  [[nodiscard]] const_iterator end() const { return values_.data() + size_; }
  /// A mutable iterator to the first entry.
  iterator begin() { return values_.data(); }
  /// A mutable iterator past the last entry.
  iterator end() { return values_.data() + size_; }
  /// The first entry.
  /// @throws Error if the list is empty.
  [[nodiscard]] std::int64_t front() const { return (*this)[0]; }
  /// The last entry.
  /// @throws Error if the list is empty.
  [[nodiscard]] std::int64_t back() const { return (*this)[-1]; }

  /// The entry at `index`. A negative index counts from the end.
  /// @throws Error if `index` is out of range.
  std::int64_t operator[](std::int64_t index) const { return values_[position(index)]; }
  std::int64_t& operator[](std::int64_t index) { return values_[position(index)]; }

  /// Appends an entry.
  /// @throws Error if there are 12 already.
  void push_back(std::int64_t value) {
    if (size_ == detail::max_dims) fail_full();
    values_[static_cast<std::size_t>(size_++)] = value;
  }

  /// Inserts `value` at `index`, from 0 to `size()`. A negative index counts from the end, as in Python.
  /// @throws Error if `index` is out of range, or there are 12 entries already.
  void insert(int index, std::int64_t value) {
    if (index != size_) index = static_cast<int>(position(index));
    push_back(0);
    for (int i = size_ - 1; i > index; --i) (*this)[i] = (*this)[i - 1];
    (*this)[index] = value;
  }

  /// Removes the entry at `index`. A negative index counts from the end.
  /// @throws Error if `index` is out of range.
  void erase(int index) {
    for (auto i = static_cast<int>(position(index)) + 1; i < size_; ++i) (*this)[i - 1] = (*this)[i];
    --size_;
  }

  /// Whether both have the same entries in the same order.
  friend bool operator==(const Shape& left, const Shape& right) {
    if (left.size_ != right.size_) return false;
    for (std::size_t i = 0; i < left.size(); ++i) {
      if (left.values_[i] != right.values_[i]) return false;
    }
    return true;
  }

  /// The entries in brackets, such as "[2, 3]".
  [[gnu::cold]] friend std::string to_string(const Shape& shape) {
    std::string text = "[";
    for (const std::int64_t value : shape) text += detail::join({text.size() > 1 ? ", " : "", value});
    return text + "]";
  }

  /// Prints what `to_string` gives.
  friend std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

 private:
  [[nodiscard]] std::size_t position(std::int64_t index) const {
    const auto wrapped = static_cast<std::size_t>(index < 0 ? index + size_ : index);
    if (wrapped >= size()) fail_index(index);
    return wrapped;
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void fail_full() {
    detail::fail({"a tensor has at most ", detail::max_dims, " dimensions"});
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_index(std::int64_t index) const {
    detail::fail({"Shape: index ", index, " is out of range for ", *this});
  }

  int size_ = 0;
  // The unused entries stay uninitialized, because zeroing them would be a fifth of a small op's cost. The union makes
  // it legal to copy them in that state.
  union {
    std::array<std::int64_t, detail::max_dims> values_;  ///< only the first `size_` are set
  };
};

/// One dimension or a list of them. Negative ones count from the end.
using Dims = Shape;

namespace detail {

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) { return divide_up(value, step) * step; }

/// The block size that splits `count` into the fewest equal blocks of at most about `limit`. If there are several
/// blocks, it is rounded up to a multiple of `step`.
inline std::int64_t even_block(std::int64_t count, std::int64_t limit, std::int64_t step) {
  return count <= limit ? count : round_up(divide_up(count, divide_up(count, limit)), step);
}

/// The product of the sizes. Throws on a negative size or on overflow, even if another size is 0: the strides of an
/// empty tensor are still products of its other sizes.
GRADWELL_FUNCTION std::int64_t count_elements(const char* op, const Shape& shape) {
  constexpr std::int64_t limit = std::int64_t{1} << 59;  // leaves room for 8-byte elements and for rounding
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail({op, ": shape ", shape, " has a negative size"});
    empty = empty || size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > limit)) {
      fail({op, ": shape ", shape, " has too many elements: its size in bytes overflows"});
    }
  }
  return empty ? 0 : count;
}

/// Checks `dim` against `ndim` dimensions and makes it non-negative. A 0-d tensor takes 0 and -1, as in PyTorch.
GRADWELL_FUNCTION int wrap_dim(const char* op, std::int64_t dim, int ndim, const Shape& shape) {
  const int count = ndim == 0 ? 1 : ndim;
  if (dim < -count || dim >= count) {
    fail({op, ": dimension ", dim, " is out of range for shape ", shape, ": expected ", -count, " to ", count - 1});
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

inline int wrap_dim(const char* op, std::int64_t dim, const Shape& shape) {
  return wrap_dim(op, dim, shape.ndim(), shape);
}

/// A set of dimensions: bit `d` stands for dimension `d`.
using DimSet = unsigned;

constexpr bool contains(DimSet dims, int dim) { return ((dims >> dim) & 1U) != 0; }
constexpr DimSet first_dims(int count) { return (1U << count) - 1; }

GRADWELL_FUNCTION DimSet dim_set(const char* op, const Dims& dims, const Shape& shape) {
  DimSet set = 0;
  for (const std::int64_t given : dims) {
    const int dim = wrap_dim(op, given, shape);
    if (contains(set, dim)) fail({op, ": dimension ", dim, " appears twice in ", dims});
    set |= 1U << dim;
  }
  return set & first_dims(shape.ndim());
}

GRADWELL_FUNCTION Shape broadcast_shapes(const char* op, const Shape& left, const Shape& right) {
  Shape result = left.ndim() >= right.ndim() ? left : right;
  for (int dim = -1; dim >= -left.ndim() && dim >= -right.ndim(); --dim) {
    if (left[dim] != right[dim] && left[dim] != 1 && right[dim] != 1) {
      fail({op, ": ", left, " and ", right, " do not broadcast: size ", left[dim], " against ", right[dim],
            " in dimension ", dim});
    }
    result[dim] = left[dim] == 1 ? right[dim] : left[dim];
  }
  return result;
}

GRADWELL_FUNCTION bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.ndim() > to.ndim()) return false;
  for (int dim = -1; dim >= -from.ndim(); --dim) {
    if (from[dim] != 1 && from[dim] != to[dim]) return false;
  }
  return true;
}

}  // namespace detail
}  // namespace gradwell
