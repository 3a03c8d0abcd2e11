// Operators that make tensors, or rearrange their elements.
#pragma once

#include "gradwell/io/stored_tensor.hpp"
#include "gradwell/onnx/call.hpp"

namespace gradwell::detail::onnx {

/// Python's rule for the bounds of a slice.
inline std::int64_t clamped_bound(std::int64_t bound, std::int64_t size, std::int64_t lowest, std::int64_t highest) {
  return std::max(lowest, std::min(bound < 0 ? bound + size : bound, highest));
}

/// The given axes from the front, or with none given the first `count`.
inline Ints axes_or_first(Ints axes, std::size_t count, const Shape& shape) {
  if (axes.empty()) std::ranges::copy(dims_from(0, static_cast<std::int64_t>(count)), std::back_inserter(axes));
  if (axes.size() != count) fail({"it has ", axes.size(), " axes, but settings for ", count});
  (void)dim_set("axes", axes, shape);
  for (std::int64_t& axis : axes) axis = wrap_dim("axes", axis, shape);
  return axes;
}

inline void run_shape(Call& call) {
  const Shape shape = call.peek(0).shape();
  const std::int64_t ndim = shape.ndim();
  const std::int64_t first = clamped_bound(call.integer("start", 0), ndim, 0, ndim);
  const std::int64_t last = clamped_bound(call.integer("end", ndim), ndim, first, ndim);
  call.give(tensor(Ints(shape.begin() + first, shape.begin() + last), call.device));
}

inline void run_reshape(Call& call) {
  Shape shape(call.ints(1));
  for (int dim = 0; dim < shape.ndim() && !call.flag("allowzero"); ++dim) {
    if (shape[dim] == 0) shape[dim] = call[0].size(dim);
  }
  call.give(reshape(call[0], shape));
}

inline void run_flatten(Call& call) {
  const Shape shape = call[0].shape();
  const std::int64_t axis = call.integer("axis", 1) == shape.ndim() ? shape.ndim() : call.axis(1);
  call.give(reshape(call[0], {product_of(shape, 0, axis), product_of(shape, axis, shape.ndim())}));
}

inline void run_squeeze(Call& call) {
  const Ints axes = call.ints(1, "axes");
  for (const std::int64_t axis : axes) {
    if (call[0].size(axis) != 1) fail({"axis ", axis, " of shape ", call[0].shape(), " does not have size 1"});
  }
  call.give(axes.empty() ? squeeze(call[0]) : squeeze(call[0], axes));
}

inline void run_unsqueeze(Call& call) {
  const Dims axes(call.ints(1, "axes"));
  AnyTensor result = call[0];
  const Shape all = each_axis(static_cast<int>(result.ndim()) + axes.ndim(), 1);
  const DimSet added = dim_set("axes", axes, all);
  for (int dim = 0; dim < all.ndim(); ++dim) result = contains(added, dim) ? unsqueeze(result, dim) : result;
  call.give(result);
}

inline void run_transpose(Call& call) {
  Dims order = dims_from(0, call[0].ndim());
  std::ranges::reverse(order);
  call.give(permute(call[0], call.has("perm") ? Dims(call.integers("perm")) : order));
}

inline void run_slice(Call& call) {
  AnyTensor x = call[0];
  const Ints starts = call.ints(1, "starts");
  const Ints ends = call.ints(2, "ends");
  const Ints axes = axes_or_first(call.ints(3, "axes"), starts.size(), x.shape());
  const Ints steps = call.has(4) ? call.ints(4) : Ints(starts.size(), 1);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::int64_t size = x.size(axes[i]);
    const std::int64_t step = std::clamp(steps.at(i), -size - 1, size + 1);
    if (step >= 0) {
      x = slice(x, axes[i], clamped_bound(starts[i], size, 0, size), clamped_bound(ends.at(i), size, 0, size), step);
      continue;
    }
    const std::int64_t last = std::min(clamped_bound(starts[i], size, 0, size - 1), size - 1);
    const AnyTensor part = slice(x, axes[i], clamped_bound(ends.at(i), size, -1, size - 1) + 1, last + 1);
    x = slice(flip(part, {axes[i]}), axes[i], 0, size, -step);
  }
  call.give(x);
}

inline void run_split(Call& call) {
  const int axis = call.axis(0);
  Ints lengths = call.ints(1, "split");
  const std::int64_t size = call[0].size(axis);
  const auto parts = std::ssize(call.outputs);
  for (std::int64_t part = lengths.empty() ? 0 : parts; part < parts; ++part)
    lengths.push_back(std::clamp<std::int64_t>(size - part * divide_up(size, parts), 0, divide_up(size, parts)));
  if (std::ssize(lengths) != parts) fail({"it has ", parts, " outputs, but ", lengths.size(), " lengths"});
  for (std::size_t i = 0; const AnyTensor& part : split(call[0], lengths, axis)) call.set(i++, part);
}

/// Negative amounts crop. `fill` is 0-d, or undefined for zeros.
inline AnyTensor padded_along(AnyTensor x, std::int64_t axis, std::int64_t before, std::int64_t after,
                              std::string_view mode = "constant", const AnyTensor& fill = {}) {
  if (std::max(before, after) > 1LL << 40 || std::min(before, after) < -(1LL << 40) || before + after < -x.size(axis))
    fail({"the padding ", before, ", ", after, " does not fit shape ", x.shape()});
  // A crop past the data goes on into the other side's padding.
  if (before < -x.size(axis)) after += before + x.size(axis), before = -x.size(axis);
  if (after < -x.size(axis)) before += after + x.size(axis), after = -x.size(axis);
  const std::int64_t cut = std::max<std::int64_t>(-before, 0);
  if (before < 0 || after < 0) x = narrow(x, axis, cut, x.size(axis) - cut + std::min<std::int64_t>(after, 0));
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  if (before == 0 && after == 0) return x;
  const std::int64_t size = x.size(axis);
  if (mode == "constant") {
    const auto border = [&](std::int64_t length) {
      Shape shape = x.shape();
      shape[axis] = length;
      return expand(fill.defined() ? fill : x.new_zeros({}), shape);
    };
    return cat({border(before), x, border(after)}, axis);
  }
  if (size == 0) fail({"there is nothing to pad with in shape ", x.shape()});
  const Indices places = arange<std::int64_t>(-before, size + after, x.device());
  if (mode == "edge" || size == 1) return index_select(x, axis, clamp(places, 0, size - 1));
  return index_select(x, axis, mode == "wrap" ? places % size : size - 1 - abs(places % (2 * size - 2) - (size - 1)));
}

/// With a constant, in one pass. `pads` has the start of each of the last dimensions, and then the end of each.
inline AnyTensor padded(const AnyTensor& x, const Ints& pads, double value) {
  if (std::ranges::all_of(pads, [](std::int64_t amount) { return amount == 0; })) return x;
  const std::size_t count = pads.size() / 2;
  Shape sides;
  for (std::size_t i = count; i-- > 0;) {
    sides.push_back(pads[i]);
    sides.push_back(pads[count + i]);
  }
  return pad(x, sides, {.value = value});
}

inline void run_pad(Call& call) {
  AnyTensor x = call[0];
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Ints pads = call.ints(1, "pads");
  const std::size_t count = pads.size() / 2;
  const Ints axes = axes_or_first(call.has(3) ? call.ints(3) : Ints(), count, x.shape());
  if (pads.size() % 2 != 0 || (!call.has(3) && std::ssize(axes) != x.ndim()))
    fail({"it has ", pads.size(), " pads for shape ", x.shape()});
  const bool has_fill = call.has(2) && call.peek(2).numel() > 0;
  const double value = has_fill ? call.scalar(2) : call.number("value", 0);
  const bool crops = std::ranges::any_of(pads, [](std::int64_t amount) { return amount < 0; });
  if (mode == "constant" && !crops && !call.has(3) && x.is_floating_point() && !std::isnan(value) &&
      pads.size() <= max_dims)
    return call.give(padded(x, pads, value));
  const AnyTensor fill = has_fill ? reshape(call[2], {}) : filled({}, value, x.dtype(), call.device);
  for (std::size_t i = 0; i < count; ++i) x = padded_along(x, axes[i], pads[i], pads[count + i], mode, fill);
  call.give(x);
}

inline void run_center_crop_pad(Call& call) {
  AnyTensor x = call[0];
  const Ints sizes = call.ints(1);
  for (std::size_t i = 0; const std::int64_t axis : axes_or_first(call.integers("axes"), sizes.size(), x.shape())) {
    const std::int64_t more = std::clamp<std::int64_t>(sizes[i++], 0, 1LL << 50) - x.size(axis);
    x = padded_along(x, axis, more / 2, more - more / 2);
  }
  call.give(x);
}

inline void run_depth_to_space(Call& call) {
  const std::int64_t side = call.positive("blocksize");
  const AnyTensor& x = call[0];
  const Shape n = x.shape();
  const bool has_depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const AnyTensor blocks = has_depth_first
                               ? permute(unflatten(x, 1, {side, side, n[1] / side / side}), {0, 3, 4, 1, 5, 2})
                               : permute(unflatten(x, 1, {n[1] / side / side, side, side}), {0, 1, 4, 2, 5, 3});
  call.give(flatten(flatten(blocks, 4, 5), 2, 3));
}

inline void run_space_to_depth(Call& call) {
  const std::int64_t side = call.positive("blocksize");
  const Shape n = call[0].shape();
  const AnyTensor blocks = reshape(call[0], {n[0], n[1], n[2] / side, side, n[3] / side, side});
  const bool has_depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  call.give(flatten(permute(blocks, has_depth_first ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4}), 1, 3));
}

inline void run_constant_of_shape(Call& call) {
  const Shape shape(call.ints(0));
  (void)count_elements("shape", shape);
  const AnyTensor value = call.has("value") ? call.required("value").tensor.at(0).tensor : zeros({});
  call.give(expand(reshape(value, {}).to(call.device), shape));
}

inline void run_range(Call& call) {
  const DType dtype = call.peek(0).dtype();
  if (!is_floating(dtype)) {
    const std::int64_t start = call.one_int(0);
    const std::int64_t limit = call.one_int(1);
    const std::int64_t step = call.one_int(2);
    return call.give(
        in(dtype, arange<std::int64_t>(start, (limit < start) == (step < 0) ? limit : start, step, call.device)));
  }
  const double steps = (call.one_real(1) - call.one_real(0)) / call.one_real(2);
  // The count is rounded as the inputs' type would round it, or 0.3 / 0.1 in float would give 4 values.
  const double count = std::ceil(dtype == DType::float64 ? steps : static_cast<float>(steps));
  if (!(count < 0x1p59)) fail({"it would have ", count, " elements"});
  const auto places = arange<double>(std::max(count, 0.0), call.device);
  call.give(cast(places * call.one_real(2) + call.one_real(0), dtype));
}

inline void run_eye_like(Call& call) {
  const AnyTensor& model = call.peek(0);
  const Indices rows = unsqueeze(arange<std::int64_t>(model.size(0), call.device), 1);
  const AnyTensor ones = arange<std::int64_t>(model.size(1), call.device) - rows == call.integer("k", 0);
  call.give(in(call.dtype("dtype", model.dtype()), ones));
}

inline void run_trilu(Call& call) {
  const std::int64_t diagonal = call.has(1) ? call.one_int(1) : 0;
  call.give(call.flag("upper", true) ? triu(call[0], diagonal) : tril(call[0], diagonal));
}

inline void run_expand(Call& call) {
  const Shape shape(call.ints(1));
  (void)count_elements("shape", shape);
  call.give(expand(call[0], broadcast_shapes("shape", call[0].shape(), shape)));
}

inline void run_bit_cast(Call& call) {
  const DType dtype = call.dtype("to", call[0].dtype());
  const AnyTensor source = on_host(call[0]);
  const AnyTensor result = allocate("BitCast", element_ops<AnyType>(dtype), source.shape(), host_backend());
  if (result.element_size() != source.element_size()) fail({source.dtype(), " and ", dtype, " differ in size"});
  bytes_of(source).copy(view_of(result).data<char>(), bytes_of(source).size());
  decode_elements("BitCast", stored_type(dtype), result);
  call.reads_elements = true;
  call.give(result.to(call.device));
}

inline Operators shape_operators() {
  return {
      {"BitCast", {&run_bit_cast, "to"}},
      {"CenterCropPad", {&run_center_crop_pad, "axes"}},
      {"Concat", {[](Call& call) { call.give(cat(call.all(), call.required("axis").integer)); }, "axis"}},
      {"ConstantOfShape", {&run_constant_of_shape, "value"}},
      {"DepthToSpace", {&run_depth_to_space, "blocksize mode"}},
      {"Expand", {&run_expand}},
      {"EyeLike", {&run_eye_like, "dtype k", inputs<0>}},
      {"Flatten", {&run_flatten, "axis"}},
      {"Pad", {&run_pad, "mode pads value", 0, inputs<2>}},
      {"Range", {&run_range, "stash_type", 0, inputs<0, 1, 2>}},
      {"Reshape", {&run_reshape, "allowzero"}},
      {"Shape", {&run_shape, "start end", inputs<0>}},
      {"Size",
       {[](Call& call) { call.give(full<std::int64_t>({}, call.peek(0).numel(), call.device)); }, "", inputs<0>}},
      {"Slice", {&run_slice, "starts ends axes"}},
      {"SpaceToDepth", {&run_space_to_depth, "blocksize mode"}},
      {"Split", {&run_split, "axis split num_outputs"}},
      {"Squeeze", {&run_squeeze, "axes"}},
      {"Tile", {[](Call& call) { call.give(repeat(call[0], call.ints(1))); }}},
      {"Transpose", {&run_transpose, "perm"}},
      {"Trilu", {&run_trilu, "upper"}},
      {"Unsqueeze", {&run_unsqueeze, "axes"}},
  };
}

}  // namespace gradwell::detail::onnx
