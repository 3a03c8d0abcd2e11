// Resize, and sampling on a grid. What `interpolate` lacks is a weighted sum of gathers along each axis.
#pragma once

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

class Resizer {
 public:
  explicit Resizer(Call& call)
      : call_(call),
        is_old_(call.node.opset < 11),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(is_old_ ? "asymmetric"
                           : call.choice("coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                          "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(is_old_ ? "floor"
                          : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_(call.number("cubic_coeff_a", -0.75)) {
    read_axes();
  }

  void run() {
    const AnyTensor& x = call_[0];
    if (const std::optional<InterpolateOptions> options = as_interpolation())
      return call_.give(interpolate(x, *options));
    AnyTensor result = mode_ == "nearest" ? x : x.is_floating_point() ? wide(x) : cast(x, DType::float64);
    for (const Axis& axis : axes_) result = resized_along(result, axis);
    const bool must_round = result.is_floating_point() && !x.is_floating_point();
    if (must_round && x.dtype() == DType::uint8) result = clamp(result, 0, 255);
    if (must_round && x.dtype() == DType::int8) result = clamp(result, -128, 127);
    call_.give(in(x.dtype(), must_round ? round(result) : result));
  }

 private:
  struct Axis {
    std::int64_t dim, inputs, outputs;
    double scale;
    double from = 0, to = 1;  ///< the region of interest
  };

  void read_axes() {
    const Shape shape = call_[0].shape();
    const auto is_given = [&](std::size_t index) { return call_.has(index) && call_.peek(index).numel() > 0; };
    has_sizes_ = is_given(3);
    std::vector<double> given = has_sizes_ || !call_.has("scales") ? call_.reals(has_sizes_ ? 3
                                                                                 : is_old_  ? 1
                                                                                            : 2)
                                                                   : std::vector<double>();
    if (call_.has("scales"))
      given.assign(call_.required("scales").numbers.begin(), call_.required("scales").numbers.end());
    if (!call_.has("axes") && given.size() != shape.size())
      fail({"it has ", given.size(), " sizes or scales for shape ", shape});
    const std::vector<double> region =
        transform_ == "tf_crop_and_resize" && is_given(1) ? call_.reals(1) : std::vector<double>();
    for (std::size_t i = 0; const std::int64_t dim : axes_or_first(call_.integers("axes"), given.size(), shape)) {
      Axis& axis = axes_.emplace_back(Axis{dim, shape[dim], 0, given[i]});
      if (!region.empty()) std::tie(axis.from, axis.to) = std::pair(region.at(i), region.at(given.size() + i));
      const auto inputs = static_cast<double>(axis.inputs);
      if (has_sizes_) axis.scale = axis.inputs == 0 ? 1 : given[i] / inputs;
      // In float, as the scale is: 10 times 0.7 must give 7.
      axis.outputs = convert<std::int64_t>(has_sizes_ ? given[i] : static_cast<float>(inputs * axis.scale));
      ++i;
    }
    const std::string_view policy = call_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const auto [least, most] = std::ranges::minmax_element(axes_, {}, &Axis::scale);
    const double common = axes_.empty() ? 1 : policy == "not_larger" ? least->scale : most->scale;
    for (Axis& axis : axes_) {
      if (has_sizes_ && policy != "stretch")
        axis.outputs = convert<std::int64_t>((axis.scale = common) * static_cast<double>(axis.inputs) + 0.5);
      if (!(axis.scale >= 0) || axis.outputs > 1 << 30 || (axis.inputs == 0 && axis.outputs != 0))
        fail({"it cannot resize shape ", shape, " by ", axis.scale, " along axis ", axis.dim});
    }
    std::erase_if(axes_, [&](const Axis& axis) {
      return axis.scale == 1 && axis.from == 0 && axis.to == 1 && transform_ != "tf_half_pixel_for_nn";
    });
  }

  [[nodiscard]] std::optional<InterpolateOptions> as_interpolation() const {
    const AnyTensor& x = call_[0];
    if (x.ndim() != 4 || x.numel() == 0 || !x.is_floating_point() || call_.flag("antialias") ||
        call_.flag("exclude_outside"))
      return {};
    Shape shape = x.shape();
    for (const Axis& axis : axes_) {
      const bool is_exact =
          std::abs(axis.scale * static_cast<double>(axis.inputs) - static_cast<double>(axis.outputs)) < 1e-9;
      if (axis.dim < 2 || !is_exact || axis.outputs < 2 || (mode_ == "nearest" && axis.outputs % axis.inputs != 0))
        return {};
      shape[axis.dim] = axis.outputs;
    }
    InterpolateOptions options{.size = {shape[2], shape[3]}, .align_corners = transform_ == "align_corners"};
    if (mode_ == "nearest")
      return transform_ == "asymmetric" && rounding_ == "floor" ? std::optional(options) : std::nullopt;
    options.mode = mode_ == "linear" ? "bilinear" : "bicubic";
    const bool is_known = options.align_corners || transform_ == "half_pixel" || transform_ == "pytorch_half_pixel";
    return is_known && cubic_ == -0.75 ? std::optional(options) : std::nullopt;
  }

  /// Where an output lies among the inputs.
  [[nodiscard]] double source_of(double output, const Axis& axis) const {
    const auto inputs = static_cast<double>(axis.inputs);
    const auto outputs = static_cast<double>(axis.outputs);
    const double exact = inputs * axis.scale;
    if (transform_ == "asymmetric") return output / axis.scale;
    if (transform_ == "tf_half_pixel_for_nn") return (output + 0.5) / axis.scale;
    if (transform_ == "align_corners") return axis.outputs == 1 ? 0 : output * (inputs - 1) / (outputs - 1);
    if (transform_ == "tf_crop_and_resize")
      return (axis.from + (axis.to - axis.from) * (axis.outputs == 1 ? 0.5 : output / (exact - 1))) * (inputs - 1);
    if (transform_ == "pytorch_half_pixel" && axis.outputs == 1) return 0;
    const double shift = transform_ == "half_pixel_symmetric" ? inputs / 2 * (1 - outputs / exact) : 0;
    return shift + (output + 0.5) / axis.scale - 0.5;
  }

  [[nodiscard]] double nearest_to(double source) const {
    // A quotient that should be a whole or a half may be a rounding error off it: a scale is a float, and 11 / 1.1F
    // < 10.
    const double error = has_sizes_ ? 1e-9 : (std::abs(source) + 1) * 0x1p-23;
    if (std::abs(2 * source - std::round(2 * source)) < error) source = std::round(2 * source) / 2;
    if (rounding_ == "floor" || rounding_ == "ceil")
      return rounding_ == "floor" ? std::floor(source) : std::ceil(source);
    return rounding_ == "round_prefer_floor" ? std::ceil(source - 0.5) : std::floor(source + 0.5);
  }

  [[nodiscard]] double filter(double distance) const {
    if (mode_ == "linear") return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((cubic_ + 2) * distance - (cubic_ + 3)) * distance * distance + 1;
    return distance < 2 ? cubic_ * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  [[nodiscard]] AnyTensor resized_along(const AnyTensor& x, const Axis& axis) const {
    if (axis.outputs == 0) return slice(x, axis.dim, 0, 0);
    const bool is_nearest = mode_ == "nearest";
    const double sharpness = call_.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
    const double reach = is_nearest ? 0 : std::ceil((mode_ == "linear" ? 1 : 2) / sharpness);
    const std::int64_t taps = is_nearest ? 1 : 2 * static_cast<std::int64_t>(reach);
    const auto last = static_cast<double>(axis.inputs - 1);
    Ints places;
    std::vector<double> weights;
    std::vector<std::uint8_t> is_outside;
    for (std::int64_t output = 0; output < axis.outputs; ++output) {
      const double source = source_of(static_cast<double>(output), axis);
      is_outside.push_back(source >= 0 && source <= last ? 0 : 1);
      double total = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const double place =
            is_nearest ? nearest_to(source) : std::floor(source) - reach + 1 + static_cast<double>(tap);
        const bool counts = !call_.flag("exclude_outside") || (place >= 0 && place <= last);
        places.push_back(std::clamp<std::int64_t>(convert<std::int64_t>(place), 0, axis.inputs - 1));
        total += weights.emplace_back(counts ? filter(std::abs(place - source) * sharpness) : 0);
      }
      for (auto weight = weights.end() - taps; weight != weights.end(); ++weight) *weight /= total != 0 ? total : 1;
    }
    AnyTensor result = index_select(x, axis.dim, tensor(places, call_.device));
    if (!is_nearest) {
      result = result * along(cast(tensor(weights, call_.device), x.dtype()), axis.dim, x.ndim());
      result = sum(unflatten(result, axis.dim, {axis.outputs, taps}), {axis.dim + 1});
    }
    if (transform_ != "tf_crop_and_resize") return result;
    return where(along(tensor(is_outside, call_.device) != 0, axis.dim, x.ndim()),
                 result.new_full({}, call_.number("extrapolation_value", 0)), result);
  }

  Call& call_;
  bool is_old_;
  bool has_sizes_ = false;
  std::string_view mode_, transform_, rounding_;
  double cubic_;
  std::vector<Axis> axes_;
};

inline void run_grid_sample(Call& call) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  call.give(grid_sample(
      call[0], in(call[0].dtype(), call[1]),
      {mode == "nearest"         ? "nearest"
       : mode.ends_with("cubic") ? "bicubic"
                                 : "bilinear",
       std::string(call.choice("padding_mode", {"zeros", "border", "reflection"})), call.flag("align_corners")}));
}

inline Operators resize_operators() {
  constexpr auto resize = [](Call& call) { Resizer(call).run(); };
  return {
      {"AffineGrid",
       {[](Call& call) { call.give(affine_grid(call[0], call.ints(1), {call.flag("align_corners")})); },
        "align_corners"}},
      {"GridSample", {&run_grid_sample, "align_corners mode padding_mode"}},
      {"Resize",
       {resize,
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
        "keep_aspect_ratio_policy mode nearest_mode",
        0, inputs<1, 2>}},
      {"Upsample", {resize, "mode scales", 0, inputs<1>}},
  };
}

}  // namespace gradwell::detail::onnx
