// Where a tensor's elements lie in its storage: arithmetic on sizes and strides, with no data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gradwell/base/shape.hpp"

namespace gradwell::detail {

/// Strides and the offset are in elements. Strides are never negative, and that of a size-1 dimension is arbitrary.
struct Layout {
  Shape sizes;
  Shape strides;
  std::int64_t offset = 0;

  [[nodiscard]] int ndim() const { return sizes.ndim(); }

  void push_back(std::int64_t size, std::int64_t stride) {
    sizes.push_back(size);
    strides.push_back(stride);
  }

  void erase(int dim) {
    sizes.erase(dim);
    strides.erase(dim);
  }
};

inline void set_row_major_strides(const Shape& sizes, Shape& strides) {
  strides = sizes;
  std::int64_t stride = 1;
  for (std::int64_t* slot = strides.end(); slot != strides.begin();) {
    --slot;
    stride *= std::max<std::int64_t>(std::exchange(*slot, stride), 1);
  }
}

GRADWELL_FUNCTION Layout row_major(const Shape& sizes) {
  Layout layout{sizes, {}, 0};
  set_row_major_strides(sizes, layout.strides);
  return layout;
}

/// For [images, channels, ...], with any number of spatial axes.
GRADWELL_FUNCTION Layout channels_last(const Shape& sizes) {
  Layout layout{sizes, sizes, 0};
  std::int64_t stride = std::max<std::int64_t>(std::exchange(layout.strides[1], 1), 1);
  for (int dim = sizes.ndim() - 1; dim > 1; --dim)
    stride *= std::max<std::int64_t>(std::exchange(layout.strides[dim], stride), 1);
  layout.strides[0] = stride;
  return layout;
}

GRADWELL_FUNCTION bool is_row_major(const Layout& layout) {
  std::int64_t expected = 1;
  bool matches = true;
  for (int dim = layout.ndim() - 1; dim >= 0; --dim) {
    matches = matches && (layout.sizes[dim] == 1 || layout.strides[dim] == expected);
    expected *= layout.sizes[dim];
  }
  return matches || expected == 0;
}

/// The dimensions longer than 1, from the smallest stride to the largest.
GRADWELL_FUNCTION Dims memory_order(const Layout& layout) {
  Dims order;
  for (int dim = layout.ndim() - 1; dim >= 0; --dim) {
    if (layout.sizes[dim] == 1) continue;
    int place = order.ndim();
    while (place > 0 && layout.strides[order[place - 1]] > layout.strides[dim]) --place;
    order.insert(place, dim);
  }
  return order;
}

/// The number of storage elements that the layout spans, gaps included.
GRADWELL_FUNCTION std::int64_t extent(const Layout& layout) {
  std::int64_t last = 0;
  for (int dim = 0; dim < layout.ndim(); ++dim) {
    if (layout.sizes[dim] == 0) return 0;
    last += (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  return last + 1;
}

/// Whether two indices may name one element, as after `expand`.
GRADWELL_FUNCTION bool overlaps_itself(const Layout& layout) {
  if (extent(layout) == 0) return false;
  std::int64_t covered = 1;
  for (const std::int64_t dim : memory_order(layout)) {
    if (layout.strides[dim] < covered) return true;
    covered += (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  return false;
}

/// A layout with no gaps that keeps the dimensions' order in memory.
GRADWELL_FUNCTION Layout packed_like(const Layout& layout) {
  Layout packed = row_major(layout.sizes);
  if (is_row_major(layout) || overlaps_itself(layout)) return packed;
  std::int64_t stride = 1;
  for (const std::int64_t dim : memory_order(layout)) {
    packed.strides[dim] = stride;
    stride *= layout.sizes[dim];
  }
  return packed;
}

/// Whether the layouts have the same sizes and strides, ignoring the strides of size-1 dimensions.
GRADWELL_FUNCTION bool same_steps(const Layout& left, const Layout& right) {
  if (left.sizes != right.sizes) return false;
  for (int dim = 0; dim < left.ndim(); ++dim) {
    if (left.sizes[dim] > 1 && left.strides[dim] != right.strides[dim]) return false;
  }
  return true;
}

/// Whether the elements fill one stretch of memory, in any order.
GRADWELL_FUNCTION bool is_dense(const Layout& layout) {
  return is_row_major(layout) || same_steps(layout, packed_like(layout));
}

/// The stride of `layout` along `dim` of a shape with `ndim` dimensions that it is broadcast to.
inline std::int64_t broadcast_stride(const Layout& layout, int dim, int ndim) {
  const int own = dim - (ndim - layout.ndim());
  return own < 0 || layout.sizes[own] == 1 ? 0 : layout.strides[own];
}

/// Finds the strides that make `reshaped`, whose sizes are set, a view of `layout`. Returns false if there are none.
GRADWELL_FUNCTION bool find_strides(const Layout& layout, Layout& reshaped) {
  reshaped.offset = layout.offset;
  set_row_major_strides(reshaped.sizes, reshaped.strides);
  if (is_row_major(layout)) return true;

  int source = layout.ndim() - 1;
  std::int64_t remaining = 1;  // the part of the current evenly strided run that no dimension covers yet
  std::int64_t stride = 1;
  for (int dim = reshaped.ndim() - 1; dim >= 0; --dim) {
    const std::int64_t size = reshaped.sizes[dim];
    for (; remaining % size != 0; --source) {
      if (layout.sizes[source] == 1) continue;
      if (remaining == 1) stride = layout.strides[source];
      if (layout.strides[source] != stride * remaining) return false;
      remaining *= layout.sizes[source];
    }
    reshaped.strides[dim] = stride;
    stride *= size;
    remaining /= size;
  }
  return true;
}

}  // namespace gradwell::detail
