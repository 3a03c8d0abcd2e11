// Resizing and cropping of images, with the pixel values that torchvision gets from Pillow.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "gradwell/ops/images.hpp"
#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace detail {

inline double filter_weight(double distance, bool is_cubic) {
  const double x = std::abs(distance);
  if (!is_cubic) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;  // Keys's, with a = -0.5
}

/// The resampling filter along one axis: which inputs contribute to each output, and with what weights. The filter
/// widens as the image shrinks, to prevent aliasing.
class ResizeFilter {
 public:
  ResizeFilter(std::int64_t inputs, std::int64_t outputs, bool is_cubic)
      : inputs_(inputs),
        scale_(static_cast<double>(inputs) / static_cast<double>(outputs)),
        width_(std::max(scale_, 1.0)),
        is_cubic_(is_cubic) {}

  [[nodiscard]] std::int64_t begin(std::int64_t output) const { return place(center(output) - radius()); }
  [[nodiscard]] std::int64_t end(std::int64_t output) const { return place(center(output) + radius()); }
  [[nodiscard]] std::int64_t most_taps() const { return static_cast<std::int64_t>(2 * radius()) + 1; }

  /// Writes the weights of the inputs from `begin(output)` to `end(output)`.
  void write_weights(std::int64_t output, double* weights) const {
    const std::int64_t first = begin(output);
    const std::int64_t taps = end(output) - first;
    double total = 0;
    for (std::int64_t i = 0; i < taps; ++i)
      total += weights[i] = filter_weight((static_cast<double>(first + i) - center(output) + 0.5) / width_, is_cubic_);
    for (std::int64_t i = 0; i < taps; ++i) weights[i] /= total;
  }

 private:
  [[nodiscard]] double center(std::int64_t output) const { return (static_cast<double>(output) + 0.5) * scale_; }
  [[nodiscard]] double radius() const { return width_ * (is_cubic_ ? 2 : 1); }
  [[nodiscard]] std::int64_t place(double at) const { return std::clamp<std::int64_t>(std::llround(at), 0, inputs_); }

  std::int64_t inputs_;
  double scale_;
  double width_;
  bool is_cubic_;
};

/// Resamples the last dimension of a byte image. Each band of outputs is one small matrix product, over only the inputs
/// that contribute to it.
template <std::integral T>
Tensor<T> resampled_rows(const Tensor<T>& image, std::int64_t outputs, const ResizeFilter& filter) {
  using Real = double;
  constexpr std::int64_t band = 32;
  std::vector<Tensor<T>> parts;
  for (std::int64_t first = 0; first < outputs; first += band) {
    const std::int64_t count = std::min(band, outputs - first);
    const std::int64_t begin = filter.begin(first);
    const std::int64_t length = filter.end(first + count - 1) - begin;
    std::vector<double> weights(static_cast<std::size_t>(count * length));
    for (std::int64_t i = 0; i < count; ++i)
      filter.write_weights(first + i, weights.data() + i * length + (filter.begin(first + i) - begin));
    for (double& weight : weights) weight = std::round(weight * 0x1p22) / 0x1p22;  // as in Pillow: 22 bits
    const Tensor<Real> sums = linear(cast<Real>(slice(image, -1, begin, begin + length)),
                                     tensor<Real>(weights, {count, length}, image.device()), {});
    parts.push_back(cast<T>(clamp(sums + 0.5, 0, 255)));
  }
  return cat(parts, -1);
}

/// The same for floating values. In a matrix product, a zero weight times NaN would spread the NaN over the whole band,
/// so each output gathers only its own inputs. Unused taps read a zero that is appended to the inputs.
template <std::floating_point T>
Tensor<T> resampled_rows(const Tensor<T>& image, std::int64_t outputs, const ResizeFilter& filter) {
  const std::int64_t taps = filter.most_taps();
  std::vector<std::int64_t> places(static_cast<std::size_t>(outputs * taps), image.size(-1));
  std::vector<double> weights(places.size());
  for (std::int64_t output = 0; output < outputs; ++output) {
    const auto first = places.begin() + output * taps;
    std::iota(first, first + (filter.end(output) - filter.begin(output)), filter.begin(output));
    filter.write_weights(output, weights.data() + output * taps);
  }
  // Move the resampled axis to the front, so that `embedding` gathers whole rows.
  const Tensor<T> columns = transpose(image, 0, -1);
  const Tensor<T> rows = pad(reshape(columns, {columns.size(0), -1}), {0, 0, 0, 1});
  const Tensor<T> gathered = embedding(tensor(places, {outputs, taps}, image.device()), rows);
  Shape shape = columns.shape();
  shape[0] = outputs;
  return transpose(reshape(sum(gathered * tensor<T>(weights, {outputs, taps, 1}, image.device()), 1), shape), 0, -1);
}

}  // namespace detail

namespace data {

/// Options of `Resize`.
struct ResizeOptions {
  std::string interpolation = "bilinear";  ///< "bilinear" or "bicubic"
};

/// A transform that resizes an image with antialiasing, as torchvision does through Pillow.
class Resize {
 public:
  /// Resizes to exactly `size`, as {height, width}.
  /// @throws Error if a side is below 1, or `interpolation` is unknown.
  explicit Resize(Size2 size, const ResizeOptions& options = {})
      : size_(size), is_cubic_(options.interpolation == "bicubic") {
    detail::check_at_least("Resize", "size", size_, 1);
    if (!is_cubic_ && options.interpolation != "bilinear")
      detail::fail({"Resize: interpolation must be bilinear or bicubic, but is \"", options.interpolation, "\""});
  }

  /// Resizes the shorter side to `shorter`, and keeps the aspect ratio.
  template <detail::Integer Side>
  explicit Resize(Side shorter, const ResizeOptions& options = {}) : Resize(Size2(shorter), options) {
    keeps_proportion_ = true;
  }

  /// Resizes the last two dimensions.
  /// @param image  [..., height, width], of `uint8_t`, float or double.
  /// @throws Error if the image is empty, or has fewer than two dimensions.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    static_assert(std::floating_point<T> || std::same_as<T, std::uint8_t>,
                  "gradwell: Resize takes uint8_t, float or double");
    if (image.ndim() < 2 || image.numel() == 0)
      detail::fail({"Resize: the image must be [..., height, width], but has shape ", image.shape()});
    const std::int64_t shorter = std::min(image.size(-2), image.size(-1));
    const Size2 size = keeps_proportion_
                           ? Size2(size_.height * image.size(-2) / shorter, size_.width * image.size(-1) / shorter)
                           : size_;
    const auto resampled = [this](const Tensor<T>& rows, std::int64_t outputs) {
      if (rows.size(-1) == outputs) return rows;
      return detail::resampled_rows(rows, outputs, detail::ResizeFilter(rows.size(-1), outputs, is_cubic_));
    };
    return contiguous(transpose(resampled(transpose(resampled(image, size.width), -1, -2), size.height), -1, -2));
  }

 private:
  Size2 size_;
  bool is_cubic_;
  bool keeps_proportion_ = false;
};

/// A transform that crops the center of an image. An image smaller than the crop is padded with zeros.
class CenterCrop {
 public:
  /// Crops to `size`: {height, width}, or one number for a square.
  /// @throws Error if a side is below 1.
  explicit CenterCrop(Size2 size) : size_(size) { detail::check_at_least("CenterCrop", "size", size_, 1); }

  /// Crops the last two dimensions of `image`, which is [..., height, width].
  /// @throws Error if it has fewer than two dimensions.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    if (image.ndim() < 2)
      detail::fail({"CenterCrop: the image must be [..., height, width], but has shape ", image.shape()});
    // When the margin is odd, torchvision rounds half of it to the nearest even number.
    const auto before = [](std::int64_t spare) {
      return spare < 0 ? -spare / 2 : -(spare / 2 + (spare % 4 == 3 ? 1 : 0));
    };
    const Size2 spare(image.size(-2) - size_.height, image.size(-1) - size_.width);
    const Size2 first(before(spare.height), before(spare.width));
    return pad(image, {first.width, -spare.width - first.width, first.height, -spare.height - first.height});
  }

 private:
  Size2 size_;
};

}  // namespace data
}  // namespace gradwell
