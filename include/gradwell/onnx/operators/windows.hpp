// Convolution and pooling. ONNX's padding may differ on the two sides, and our kernels' may not: the rest is explicit.
#pragma once

#include "gradwell/onnx/operators/reductions.hpp"

namespace gradwell::detail::onnx {

/// A node's window over the spatial axes of `sizes`.
struct Sliding {
  Shape sizes, kernel, stride, dilation, before, after;

  Sliding(const Call& call, const Shape& input, const Shape& its_kernel) : kernel(its_kernel) {
    if (kernel.empty() || 2 * kernel.ndim() > max_dims || kernel.ndim() != input.ndim() - 2)
      fail({"the input ", input, " must have 1 to ", max_dims / 2, " spatial axes, as many as the kernel ", kernel});
    sizes = last_sizes(input, axes());
    const auto list = [&](const char* name, int each, std::int64_t least) {
      const Shape given = call.has(name) ? Shape(call.integers(name)) : each_axis(each * axes(), least);
      if (given.ndim() != each * axes()) fail({name, " ", given, " do not fit the input ", input});
      check_each_at_least("window", name, given, least);
      return given;
    };
    check_each_at_least("window", "kernel_shape", kernel, 1);
    stride = list("strides", 1, 1);
    dilation = list("dilations", 1, 1);
    const Shape pads = list("pads", 2, 0);
    before = Shape(pads.begin(), pads.begin() + axes());
    after = last_sizes(pads, axes());
    automatic = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    for (int i = 0; i < axes() && automatic != "NOTSET"; ++i) {
      const std::int64_t reach = (divide_up(sizes[i], stride[i]) - 1) * stride[i] + extent(i);
      share(i, automatic == "VALID" ? 0 : std::max<std::int64_t>(reach - sizes[i], 0), automatic == "SAME_UPPER");
    }
  }

  [[nodiscard]] int axes() const { return kernel.ndim(); }
  [[nodiscard]] std::int64_t extent(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  /// Splits a total padding between the two sides.
  void share(int axis, std::int64_t total, bool has_more_after) {
    (has_more_after ? before : after)[axis] = total >> 1;
    (has_more_after ? after : before)[axis] = total - (total >> 1);
  }

  /// What `padded` takes to add `first` and `last` to the spatial axes.
  static Ints both_sides(const Shape& first, const Shape& last) {
    Ints pads(first.begin(), first.end());
    pads.insert(pads.end(), last.begin(), last.end());
    return pads;
  }

  std::string_view automatic;
};

inline Sliding convolution_window(const Call& call, const AnyTensor& x, const AnyTensor& weight) {
  if (weight.ndim() < 3 || weight.ndim() > 5) fail({"the weight ", weight.shape(), " must have 1 to 3 spatial axes"});
  return {call, x.shape(), last_sizes(weight.shape(), static_cast<int>(weight.ndim()) - 2)};
}

inline AnyTensor convolved(const Call& call, const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias) {
  Sliding window = convolution_window(call, x, weight);
  ConvSettings how{convolution_name(window.axes(), false), window.stride, window.before, window.dilation,
                   call.integer("group", 1)};
  for (int i = 0; i < window.axes(); ++i) {
    how.padding[i] = std::min(window.before[i], window.after[i]);
    window.before[i] -= how.padding[i];
    window.after[i] -= how.padding[i];
  }
  check_floating(how.op, x);
  check_same_type(how.op, x, weight, bias);
  return convolve_impl<AnyType>(padded(x, Sliding::both_sides(window.before, window.after), 0), weight, bias, how,
                                false);
}

inline void run_conv_transpose(Call& call) {
  const AnyTensor& x = call[0];
  const AnyTensor bias = call.optional(2);
  Sliding window = convolution_window(call, x, call[1]);
  const Shape none = each_axis(window.axes(), 0);
  const Shape extra = call.has("output_padding") ? Shape(call.integers("output_padding")) : none;
  const Shape wanted(call.integers("output_shape"));
  check_each_at_least("window", "output_padding", extra, 0);
  check_each_at_least("window", "output_shape", wanted, 0);
  ConvSettings how{convolution_name(window.axes(), true),
                   window.stride,
                   none,
                   window.dilation,
                   call.integer("group", 1),
                   false,
                   none};
  bool fits_kernel = true;
  for (int i = 0; i < window.axes(); ++i) {
    const std::int64_t whole = (window.sizes[i] - 1) * window.stride[i] + window.extent(i) + extra[i];
    if (!wanted.empty() || window.automatic.starts_with("SAME")) {
      const std::int64_t size = wanted.empty() ? window.sizes[i] * window.stride[i] : wanted[i - window.axes()];
      window.share(i, whole - size, window.automatic == "SAME_UPPER");
    }
    window.after[i] -= extra[i];
    const std::int64_t uneven = window.before[i] - window.after[i];
    fits_kernel = fits_kernel && window.before[i] >= 0 && uneven >= 0 && uneven < window.stride[i];
  }
  check_floating(how.op, x);
  check_same_type(how.op, x, call[1], bias);
  if (fits_kernel) {
    how.padding = window.before;
    for (int i = 0; i < window.axes(); ++i) how.output_padding[i] = window.before[i] - window.after[i];
    return call.give(convolve_transposed_impl<AnyType>(x, call[1], bias, how, false));
  }
  AnyTensor result = convolve_transposed_impl<AnyType>(x, call[1], {}, how, false);
  for (int i = 0; i < window.axes(); ++i) result = padded_along(result, 2 + i, -window.before[i], -window.after[i]);
  call.give(bias.defined() ? result + along(bias, 1, x.ndim()) : result);
}

class Pooling : public Sliding {
 public:
  explicit Pooling(const Call& call)
      : Sliding(call, call[0].shape(), call.required("kernel_shape").integers),
        rounds_up_(call.flag("ceil_mode") && automatic == "NOTSET") {}

  /// Whether PyTorch's pooling has this window.
  [[nodiscard]] bool fits_kernel(const AnyTensor& x, bool may_dilate) const {
    bool fits =
        axes() <= 3 && x.is_floating_point() && before == after && (may_dilate || dilation == each_axis(axes(), 1));
    for (int i = 0; i < axes(); ++i) fits = fits && before[i] <= kernel[i] / 2;
    return fits;
  }

  [[nodiscard]] AnyTensor largest(const AnyTensor& x) const {
    if (axes() == 3) return max_pool3d(x, three(kernel), {three(stride), three(before), three(dilation), rounds_up_});
    const MaxPoolOptions options{two(stride), two(before), two(dilation), rounds_up_};
    return axes() == 2 ? max_pool2d(x, two(kernel), options) : max_pool1d(x, two(kernel), options);
  }

  [[nodiscard]] AnyTensor average(const AnyTensor& x, bool counts_padding) const {
    if (axes() == 3) return avg_pool3d(x, three(kernel), {three(stride), three(before), rounds_up_, counts_padding});
    const AvgPoolOptions options{two(stride), two(before), rounds_up_, counts_padding};
    return axes() == 2 ? avg_pool2d(x, two(kernel), options) : avg_pool1d(x, two(kernel), options);
  }

  /// [..., each axis's windows, taps]. The padding holds `fill`, and `beyond` where a last window passes even that.
  [[nodiscard]] AnyTensor windows(AnyTensor x, const AnyTensor& fill, const AnyTensor& beyond) const {
    const std::int64_t first = x.ndim() - axes();
    for (int i = 0; i < axes(); ++i) x = padded_along(x, first + i, before[i], after[i], "constant", fill);
    for (int i = 0; i < axes(); ++i) {
      const std::int64_t room = x.size(first + i) - extent(i);
      std::int64_t last = (room + (rounds_up_ ? stride[i] - 1 : 0)) / stride[i];
      if (rounds_up_ && last * stride[i] >= sizes[i] + before[i]) --last;
      x = padded_along(x, first + i, 0, last * stride[i] - room, "constant", beyond);
    }
    for (int i = 0; i < axes(); ++i)
      x = slice(unfold(x, first + i, extent(i), stride[i]), -1, 0, extent(i), dilation[i]);
    return flatten(x, -axes());
  }

 private:
  static Size2 two(const Shape& each) { return {each[0], each[-1]}; }
  static Size3 three(const Shape& each) { return {each[0], each[1], each[2]}; }

  bool rounds_up_;
};

inline void run_max_pool(Call& call) {
  const AnyTensor& x = call[0];
  const Pooling pool(call);
  if (!call.wants(1) && pool.fits_kernel(x, true)) return call.give(pool.largest(x));
  const AnyTensor lowest = extreme_of(x, {}, false);
  const auto [values, taps] = max(pool.windows(x, lowest, lowest), -1);
  call.give(values);
  if (!call.wants(1)) return;
  Shape shape = x.shape();
  Dims order = dims_from(0, x.ndim());
  if (call.flag("storage_order")) {
    std::reverse(shape.begin() + 2, shape.end());
    std::reverse(order.begin() + 2, order.end());
  }
  const AnyTensor places = permute(reshape(arange<std::int64_t>(x.numel(), call.device), shape), order);
  // Where the largest is the type's lowest, the first tap may be in the padding.
  const AnyTensor all = pool.windows(places, places.new_full({}, x.numel()), places.new_full({}, x.numel()));
  const AnyTensor found = squeeze(gather(all, -1, unsqueeze(taps, -1)), {-1});
  call.set(1, where(found == x.numel(), amin(all, {-1}), found));
}

inline void run_average_pool(Call& call) {
  const AnyTensor& x = call[0];
  const Pooling pool(call);
  const bool counts_padding = call.flag("count_include_pad");
  if (pool.fits_kernel(x, false)) return call.give(pool.average(x, counts_padding));
  const AnyTensor padding = x.new_full({}, counts_padding ? 1 : 0);
  // ONNX's reference counts what a dilated window reaches past the padding, and not what a dense one does.
  const bool is_dense = pool.dilation == each_axis(pool.axes(), 1);
  const AnyTensor counts = pool.windows(x.new_ones(pool.sizes), padding, is_dense ? AnyTensor() : padding);
  call.give(sum(pool.windows(x, {}, {}), {-1}) / sum(counts, {-1}));
}

inline AnyTensor lp_norm(const Call& call, const AnyTensor& x, const Dims& dims, bool keeps) {
  return norm(x, dims, {.p = static_cast<double>(call.integer("p", 2)), .keepdim = keeps});
}

inline void run_max_unpool(Call& call) {
  const Sliding window(call, call[0].shape(), call.required("kernel_shape").integers);
  Shape shape = call[0].shape();
  for (int i = 0; i < window.axes(); ++i)
    shape[2 + i] = (window.sizes[i] - 1) * window.stride[i] + window.kernel[i] - window.before[i] - window.after[i];
  // The indices are MaxPool's, into the tensor that it was given.
  if (call.has(2)) shape = call.ints(2);
  const AnyTensor empty = call[0].new_zeros({count_elements("shape", shape)});
  call.give(reshape(scatter(empty, 0, flatten(as_indices(call[1])), flatten(call[0])), shape));
}

/// Adds each window's taps to their places.
inline void run_col2im(Call& call) {
  const AnyTensor& x = call[0];
  Shape shape(call.ints(1));
  shape.insert(0, 1);
  shape.insert(0, x.size(0));
  const Sliding window(call, shape, call.ints(2));
  const std::int64_t pixels = count_elements("shape", window.sizes);
  AnyTensor places = reshape(arange<std::int64_t>(pixels, call.device), window.sizes);
  for (int i = 0; i < window.axes(); ++i)
    places = padded_along(places, i, window.before[i], window.after[i], "constant", places.new_full({}, pixels));
  for (int i = 0; i < window.axes(); ++i)
    places = slice(unfold(places, i, window.extent(i), window.stride[i]), -1, 0, window.extent(i), window.dilation[i]);
  const std::int64_t taps = count_elements("shape", window.kernel);
  places = flatten(transpose(reshape(places, {-1, taps}), 0, 1));
  shape[1] = x.size(1) / taps;
  const AnyTensor sums = index_add(x.new_zeros({shape[0], shape[1], pixels + 1}), 2, places,
                                   reshape(x, {shape[0], shape[1], places.numel()}));
  call.give(reshape(slice(sums, 2, 0, pixels), shape));
}

inline void run_causal_conv(Call& call) {
  const AnyTensor x = wide(call[0]);
  const std::int64_t dilation = call.has("dilation") ? call.positive("dilation") : 1;
  const std::int64_t history = (call[1].size(2) - 1) * dilation;
  const AnyTensor all = call.has(3) ? cat({wide(call[3]), x}, 2) : padded_along(x, 2, history, 0);
  if (all.size(2) != history + x.size(2)) fail({"the past state must have ", history, " samples"});
  const AnyTensor result =
      x.numel() == 0 ? x
                     : conv1d(all, wide(call[1]), wide(call.optional(2)), {.dilation = dilation, .groups = x.size(1)});
  call.give(
      in(call[0].dtype(), call.choice("activation", {"none", "silu", "swish"}) == "none" ? result : silu(result)));
  call.set(1, in(call[0].dtype(), slice(all, 2, x.size(2))));
}

inline Dims spatial_dims(const Call& call) {
  if (call[0].ndim() < 3) fail({"the input ", call[0].shape(), " has no spatial axis"});
  return dims_from(2, call[0].ndim());
}

inline Operators window_operators() {
  return {
      {"AveragePool", {&run_average_pool, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"}},
      {"CausalConvWithState", {&run_causal_conv, "activation dilation"}},
      {"Col2Im", {&run_col2im, "dilations pads strides"}},
      {"Conv",
       {[](Call& call) { call.give(convolved(call, call[0], call[1], call.optional(2))); },
        "auto_pad dilations group kernel_shape pads strides"}},
      {"ConvTranspose",
       {&run_conv_transpose, "auto_pad dilations group kernel_shape output_padding output_shape pads strides"}},
      {"GlobalAveragePool", {[](Call& call) { call.give(mean_along(call[0], spatial_dims(call))); }}},
      {"GlobalLpPool", {[](Call& call) { call.give(lp_norm(call, call[0], spatial_dims(call), true)); }, "p"}},
      {"GlobalMaxPool", {[](Call& call) { call.give(amax(call[0], spatial_dims(call), true)); }}},
      {"LpPool",
       {[](Call& call) { call.give(lp_norm(call, Pooling(call).windows(call[0], {}, {}), {-1}, false)); },
        "auto_pad ceil_mode dilations kernel_shape p pads strides"}},
      {"MaxPool", {&run_max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"}},
      {"MaxUnpool", {&run_max_unpool, "kernel_shape pads strides"}},
  };
}

}  // namespace gradwell::detail::onnx
