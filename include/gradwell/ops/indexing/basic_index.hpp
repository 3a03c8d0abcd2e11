// The part of Python's indexing that gives a view: integers, slices, None and the ellipsis.
#pragma once

#include <cstdint>

#include "gradwell/ops/creation/from_values.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell::detail {

/// Whether PyTorch treats the index as a plain integer.
inline bool is_single_integer(const Handle& index) {
  return index.defined() && index.ndim() == 0 && (index.dtype() == DType::int64 || index.dtype() == DType::int32);
}

/// A view, and the tensors that still index it. An undefined one stands for a whole dimension.
struct PartlyIndexed {
  AnyTensor view;
  List<AnyTensor> indices;
};

GRADWELL_LAZY AnyTensor listed_indices(const TensorIndex& list) {
  const std::int64_t count = std::ssize(list.integers);
  return from_host<std::int64_t>(count, {count}, Device::cpu(),
                                 [&](std::int64_t* to) { std::copy_n(list.integers.data(), count, to); });
}

/// As in PyTorch, and unlike NumPy, integers apply before the tensors, so they never move the tensors' dimensions.
GRADWELL_LAZY PartlyIndexed apply_basic_indices(const char* op, const AnyTensor& input, const IndexList& indices) {
  const auto dims_of = [](const TensorIndex& index) -> std::int64_t {
    if (index.kind == TensorIndex::tensor && index.places.dtype() == DType::boolean) return index.places.ndim();
    return index.kind == TensorIndex::new_axis || index.kind == TensorIndex::ellipsis ? 0 : 1;
  };
  std::int64_t unnamed = input.ndim();
  int ellipses = 0;
  for (const TensorIndex& index : indices) {
    unnamed -= dims_of(index);
    ellipses += index.kind == TensorIndex::ellipsis ? 1 : 0;
  }
  if (unnamed < 0) fail({op, ": there are too many indices for shape ", sizes_of(input)});
  if (ellipses > 1) fail({op, ": there may be only one Ellipsis"});

  PartlyIndexed result{input, {}};
  AnyTensor& view = result.view;
  std::int64_t dim = 0;
  std::int64_t given_dim = 0;
  std::int64_t covered = 0;  // by `result.indices`
  const auto pick = [&](std::int64_t place) {
    if (place < -view.size(dim) || place >= view.size(dim))
      fail({op, ": index ", place, " is out of range for dimension ", given_dim, " of shape ", sizes_of(input)});
    view = select_impl(view, dim, place);
  };
  for (const TensorIndex& index : indices) {
    const auto [start, stop, step] = index.bounds;
    if (index.kind == TensorIndex::integer) {
      pick(start);
    } else if (index.kind == TensorIndex::slice) {
      if (start != 0 || stop < view.size(dim) || step != 1) view = slice_impl(view, dim, start, stop, step);
      ++dim;
    } else if (index.kind == TensorIndex::new_axis) {
      view = unsqueeze_impl(view, dim++);
    } else if (index.kind == TensorIndex::ellipsis) {
      dim += unnamed;
      given_dim += unnamed;
    } else if (is_single_integer(index.places) && current_tracer == nullptr) {  // a trace cannot read it on the host
      const AnyTensor value = on_host(typed<AnyType>(index.places));
      pick(value.dtype() == DType::int64 ? *view_of(value).data<std::int64_t>() : *view_of(value).data<std::int32_t>());
    } else {
      for (; covered < dim; ++covered) result.indices.emplace_back();
      result.indices.push_back(index.kind == TensorIndex::list ? listed_indices(index) : typed<AnyType>(index.places));
      covered = dim += dims_of(index);
    }
    given_dim += dims_of(index);
  }
  if (view.is_same(input) && result.indices.empty()) view = reshaped(op, input, input.shape());
  return result;
}

}  // namespace gradwell::detail
