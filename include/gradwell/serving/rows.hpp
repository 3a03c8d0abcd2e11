// Concatenates requests into a batch and splits its outputs, for any element type. Grad mode must be off.
#pragma once

#include <cstdint>
#include <span>

#include "gradwell/ops/elementwise/copy.hpp"

namespace gradwell::detail {

inline AnyTensor view_of_rows(const AnyTensor& tensor, std::int64_t first, std::int64_t count) {
  const View& view = view_of(tensor);
  Layout layout = view;
  layout.offset += first * layout.strides[0];
  layout.sizes[0] = count;
  return alias(make_view("Batcher", view.storage, layout));
}

inline AnyTensor view_of_only_row(const AnyTensor& tensor) {
  Layout layout = view_of(tensor);
  layout.erase(0);
  return alias(make_view("Batcher", view_of(tensor).storage, layout));
}

/// Concatenates along dimension 0. The result is a new tensor, even for a single part.
inline AnyTensor join_rows(std::span<const AnyTensor> parts) {
  const View& like = view_of(parts[0]);
  Shape sizes = like.sizes;
  sizes[0] = 0;
  for (const AnyTensor& part : parts) sizes[0] += part.size(0);
  AnyTensor whole = allocate("Batcher", like.type(), sizes, like.backend());
  for (std::int64_t first = 0; const AnyTensor& part : parts) {
    const AnyTensor place = view_of_rows(whole, first, part.size(0));
    if (part.shape() != place.shape())
      fail({"Batcher: the model gave ", parts[0].shape(), " for one part of a request, and ", part.shape(),
            " for another"});
    copy_into(place, part);
    first += part.size(0);
  }
  return whole;
}

}  // namespace gradwell::detail
