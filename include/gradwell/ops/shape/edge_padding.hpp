// Reflected, replicated and circular padding. The input is copied once, and then each margin from beside it.
#pragma once

#include <cstdint>

#include "gradwell/ops/indexing/gather.hpp"
#include "gradwell/ops/shape/views.hpp"

namespace gradwell::detail {

enum class EdgeMode : std::uint8_t { reflect, replicate, circular };

/// A linear map from `inner` to `outer`, which is nowhere smaller, and its transpose.
template <class K>
struct EdgePadding {
  Shape inner, outer, before;
  EdgeMode mode;
  bool channels_come_last;

  [[nodiscard]] AnyTensor pad(const AnyTensor& input) const {
    const View& view = view_of(input);
    AnyTensor result = allocate_strided("pad", view.type(),
                                        channels_come_last ? channels_last(outer) : row_major(outer), view.backend());
    {
      const NoGrad no_grad;
      copy_into(unpadded(result, outer.ndim()), input);
      for (int dim = outer.ndim() - 1; dim >= 0; --dim) {
        for_each_margin(result, dim,
                        [&](const AnyTensor& margin, const AnyTensor& origin) { fill_margin(margin, origin, dim); });
      }
    }
    if (needs_grad(input))
      record("pad", result, {input}, {}, [map = *this](Backward& pass) { pass.set(0, map.fold(pass.grad())); });
    return result;
  }

  /// Adds each margin to where it came from.
  [[nodiscard]] AnyTensor fold(const AnyTensor& grad) const {
    AnyTensor result;
    {
      const NoGrad no_grad;
      const ElementOps& type = ops_of(grad);
      const AnyTensor sums = clone_of(grad);
      for (int dim = 0; dim < outer.ndim(); ++dim) {
        for_each_margin(sums, dim, [&](const AnyTensor& margin, const AnyTensor& origin) {
          type.add(origin,
                   sizes_of(margin) == sizes_of(origin) ? turned(margin, dim) : type.sum_to(margin, sizes_of(origin)),
                   true);
        });
      }
      result = clone_of(unpadded(sums, outer.ndim()));
    }
    if (needs_grad(grad))
      record("pad_backward", result, {grad}, {}, [map = *this](Backward& pass) { pass.set(0, map.pad(pass.grad())); });
    return result;
  }

 private:
  /// Without the margins of the dimensions below `end`.
  [[nodiscard]] AnyTensor unpadded(AnyTensor padded, int end) const {
    for (int dim = 0; dim < end; ++dim) {
      if (inner[dim] != outer[dim]) padded = sliced("pad", padded, {dim, before[dim], inner[dim], 1, false});
    }
    return padded;
  }

  [[nodiscard]] AnyTensor turned(const AnyTensor& part, int dim) const {
    if (mode != EdgeMode::reflect || part.size(dim) == 1) return part;
    return select_in_memory_order(typed<K>(part), dim, arange<std::int64_t>(part.size(dim) - 1, -1, -1, part.device()));
  }

  void fill_margin(const AnyTensor& margin, const AnyTensor& origin, int dim) const {
    // The CPU's copy is slow on rows of a few elements, so a narrow margin goes column by column.
    const std::int64_t width = margin.size(dim);
    if (width > 4 || view_of(margin).strides[dim] != 1 || !margin.device().is_cpu()) {
      copy_into(margin, turned(origin, dim));
      return;
    }
    for (std::int64_t i = 0; i < width; ++i) {
      const std::int64_t from = mode == EdgeMode::circular ? i : mode == EdgeMode::reflect ? width - 1 - i : 0;
      copy_into(sliced("pad", margin, {dim, i, 1, 1, false}), sliced("pad", origin, {dim, from, 1, 1, false}));
    }
  }

  /// Calls `body(margin, the part that it copies)` for both ends of `dim`.
  template <class Body>
  void for_each_margin(const AnyTensor& padded, int dim, const Body& body) const {
    for (const bool is_first : {true, false}) {
      const std::int64_t end = before[dim] + inner[dim];
      const std::int64_t amount = is_first ? before[dim] : outer[dim] - end;
      if (amount == 0) continue;
      const std::int64_t length = mode == EdgeMode::replicate ? 1 : amount;
      const std::int64_t skipped = mode == EdgeMode::reflect ? 1 : 0;
      const std::int64_t from =
          is_first != (mode == EdgeMode::circular) ? before[dim] + skipped : end - skipped - length;
      const AnyTensor band = unpadded(padded, dim);
      body(sliced("pad", band, {dim, is_first ? 0 : end, amount, 1, false}),
           sliced("pad", band, {dim, from, length, 1, false}));
    }
  }
};

}  // namespace gradwell::detail
