// Some ops return their result in a faster memory order than PyTorch's: a convolution uses channels-last, for example.
// Programs can observe the order through `data()`, and through whether `reshape` gives a view or a copy. So such a
// result remembers its "nominal layout", the one that PyTorch would have given it, and those calls either behave as
// they would with that layout or throw.
#pragma once

#include "gradwell/runtime/storage.hpp"

namespace gradwell::detail {

/// Whether the view's nominal layout may differ from its actual one. False inside a derivative, since users never see
/// its temporaries.
inline bool is_reordered(const View& view) {
  return view.storage->reordering && (this_thread.derivative_of == nullptr || *this_thread.derivative_of == '\0');
}

/// The view with the strides that it would have in PyTorch.
GRADWELL_FUNCTION Layout nominal_layout(const View& view) {
  Layout layout = view;
  if (!view.storage->reordering) return layout;
  const Reordering& whole = *view.storage->reordering;
  const Dims order = memory_order(whole.actual);
  // Each dimension of a view steps along one of the whole tensor's: the last whose stride is no larger.
  for (std::int64_t& stride : layout.strides) {
    const std::int64_t actual = stride;
    for (const std::int64_t dim : order) {
      const std::int64_t step = whole.actual.strides[dim];
      if (step <= actual) stride = actual / step * whole.nominal_strides[dim];
    }
  }
  return layout;
}

/// Records the nominal layout of `result`, which must be a new, dense tensor with the same sizes as `nominal`.
GRADWELL_FUNCTION void set_nominal_layout(const View& result, const Layout& nominal) {
  Ref<Reordering> reordering;
  if (result.numel > 0 && !same_steps(result, nominal)) {
    reordering = Ref<Reordering>(new Reordering);
    reordering->actual = result;
    reordering->nominal_strides = nominal.strides;
  }
  result.storage->reordering = std::move(reordering);
}

/// For a result whose order follows `model`'s in PyTorch too, as an elementwise op's does.
inline void inherit_nominal_layout(const View& result, const View& model) {
  if (is_reordered(model)) set_nominal_layout(result, packed_like(nominal_layout(model)));
}

/// For a result that is row-major in PyTorch.
inline void set_nominal_row_major(const View& result) {
  if (!result.contiguous || result.storage->reordering) set_nominal_layout(result, row_major(result.sizes));
}

/// Whether PyTorch would see these as images or volumes in its channels-last memory format.
GRADWELL_FUNCTION bool is_nominally_channels_last(const View& view) {
  return (view.ndim() == 4 || view.ndim() == 5) && !is_row_major(nominal_layout(view)) &&
         same_steps(packed_like(nominal_layout(view)), channels_last(view.sizes));
}

/// For the result of an op on images, which in PyTorch is channels-last if its input is, and otherwise row-major.
GRADWELL_FUNCTION void follow_memory_format(const View& result, const View& input) {
  if (result.ndim() != input.ndim() || !is_nominally_channels_last(input)) return set_nominal_row_major(result);
  set_nominal_layout(result, channels_last(result.sizes));
}

}  // namespace gradwell::detail
