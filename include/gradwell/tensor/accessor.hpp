// Checked access to single elements, for loops on the host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gradwell/tensor/handle.hpp"

namespace gradwell {

/// Reads and writes the elements of a CPU tensor of `N` dimensions, as `a[i][j]` or `a(i, j)`, with no tensor made for
/// each. Like a pointer from `data()`, it is valid while the tensor's elements live, and autograd does not see its
/// writes.
template <class T, std::size_t N>
class Accessor {
 public:
  /// For the library's own use.
  Accessor(T* first, const std::int64_t* sizes, const std::int64_t* strides) : first_(first) {
    for (std::size_t dim = 0; dim < N; ++dim) {
      sizes_[dim] = sizes[dim];
      strides_[dim] = strides[dim];
    }
  }

  /// The size of a dimension, from 0 to N - 1.
  [[nodiscard]] std::int64_t size(std::size_t dim) const { return sizes_.at(dim); }

  /// The element, or an accessor of the other dimensions. A negative index counts from the end.
  /// @throws Error if it is out of range.
  std::conditional_t<N == 1, T&, Accessor<T, N - 1>> operator[](std::int64_t index) const {
    if constexpr (N == 1) {
      return first_[offset(0, index)];
    } else {
      return {first_ + offset(0, index), &sizes_[1], &strides_[1]};
    }
  }

  /// The element at one index for each dimension.
  /// @throws Error if one is out of range.
  template <detail::Integer... Indices>
  requires(sizeof...(Indices) == N) T& operator()(Indices... indices) const {
    std::size_t dim = 0;
    T* element = first_;
    ((element += offset(dim++, static_cast<std::int64_t>(indices))), ...);
    return *element;
  }

 private:
  [[nodiscard]] std::int64_t offset(std::size_t dim, std::int64_t index) const {
    const std::int64_t place = index < 0 ? index + sizes_[dim] : index;
    if (place < 0 || place >= sizes_[dim]) [[unlikely]]
      detail::fail({"accessor: index ", index, " is out of range for a dimension of size ", sizes_[dim]});
    return place * strides_[dim];
  }

  T* first_;
  std::array<std::int64_t, N> sizes_;
  std::array<std::int64_t, N> strides_;
};

}  // namespace gradwell
