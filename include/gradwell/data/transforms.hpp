// Augmentation: functions of one image [channels, height, width], and a data set that applies them.
#pragma once

#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "gradwell/data/dataset.hpp"
#include "gradwell/ops/images.hpp"
#include "gradwell/tensor/fields.hpp"

namespace gradwell::detail {

/// Applies the tuple's transforms to `value` in order, starting at index `next`.
template <std::size_t next = 0, class Transforms, class Value>
auto apply_transforms(const Transforms& transforms, const Value& value) {
  if constexpr (next == std::tuple_size_v<Transforms>) {
    return value;
  } else {
    return detail::apply_transforms<next + 1>(transforms, std::get<next>(transforms)(value));
  }
}

template <class Dataset, class Transforms>
auto transformed_item(Dataset& dataset, const Transforms& transforms, std::int64_t index) {
  auto item = detail::get_item(dataset, index);
  if constexpr (is_tensor<decltype(item)>) {
    return detail::apply_transforms(transforms, item);
  } else if constexpr (auto fields = detail::fields_of(item);
                       std::is_assignable_v<decltype(std::get<0>(fields)),
                                            decltype(detail::apply_transforms(transforms, std::get<0>(fields)))>) {
    std::get<0>(fields) = detail::apply_transforms(transforms, std::get<0>(fields));
    return item;
  } else {
    return std::apply(
        [&transforms](const auto& first, const auto&... rest) {
          return std::make_tuple(detail::apply_transforms(transforms, first), rest...);
        },
        fields);
  }
}

}  // namespace gradwell::detail

namespace gradwell::data {

/// A transform that converts bytes to values of type `T` from 0 to 1.
template <class T = float>
struct ToFloat {
  /// Returns `image / 255`, in the same shape.
  Tensor<T> operator()(const Tensor<std::uint8_t>& image) const { return cast<T>(image).div_(255); }
};

/// A transform that mirrors an image left to right, at random.
struct RandomHorizontalFlip {
  double p = 0.5;  ///< the probability of a flip

  /// Returns `image` with its last dimension reversed, or `image` itself. One draw decides for the whole tensor.
  /// @throws Error if `p` is not from 0 to 1.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    if (!(p >= 0 && p <= 1)) detail::fail({"RandomHorizontalFlip: p must lie from 0 to 1, but is ", p});
    return rand<float>({}).item() < p ? flip(image, -1) : image;
  }
};

/// Options of `RandomCrop`.
struct RandomCropOptions {
  Size2 padding = 0;  ///< rows and columns of zeros added on each side, before the crop
};

/// A transform that crops an image at a uniformly random position.
class RandomCrop {
 public:
  /// Crops to `size`: {height, width}, or one number for a square.
  /// @throws Error if a side is below 1, or the padding is negative.
  explicit RandomCrop(Size2 size, const RandomCropOptions& options = {}) : size_(size), padding_(options.padding) {
    detail::check_at_least("RandomCrop", "size", size_, 1);
    detail::check_at_least("RandomCrop", "padding", padding_, 0);
  }

  /// Crops the last two dimensions of `image`, which is [..., height, width]. One position serves the whole tensor.
  /// @throws Error if the crop is larger than the padded image.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    Shape shape = image.shape();
    if (shape.ndim() < 2 || shape[-2] + 2 * padding_.height < size_.height ||
        shape[-1] + 2 * padding_.width < size_.width) {
      detail::fail({"RandomCrop: ", size_, " is larger than the image ", shape, " with padding ", padding_});
    }
    Shape before = shape;
    std::fill(before.begin(), before.end(), 0);
    const auto place = [&](int dim, std::int64_t size, std::int64_t padding) {
      before[dim] =
          padding - randint<std::int64_t>(std::exchange(shape[dim], size) + 2 * padding - size + 1, {}).item();
    };
    place(-2, size_.height, padding_.height);
    place(-1, size_.width, padding_.width);
    return detail::pad_with_constant(image, before, shape, 0);
  }

 private:
  Size2 size_;
  Size2 padding_;
};

/// A transform that computes `(image - mean) / std` for each channel.
class Normalize {
 public:
  /// Takes one mean and standard deviation for each channel, or one of each for all channels.
  /// @throws Error if the lists are empty or differ in length, or if a `std` is 0 or NaN.
  Normalize(std::vector<double> mean, std::vector<double> std) : mean_(std::move(mean)), std_(std::move(std)) {
    if (mean_.empty() || mean_.size() != std_.size() ||
        !std::all_of(std_.begin(), std_.end(), [](double x) { return std::abs(x) > 0; })) {
      detail::fail({"Normalize: mean and std need as many values as each other, and std must not be 0"});
    }
  }

  /// Returns a normalized copy of `image`, which is [..., channels, height, width] of a floating type.
  /// @throws Error if it has fewer than three dimensions, or the wrong number of channels.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    detail::require_floating<T>();
    if (image.ndim() < 3 || (mean_.size() > 1 && image.size(-3) != std::ssize(mean_))) {
      detail::fail({"Normalize: the image must be [", mean_.size(), ", height, width], but has shape ", image.shape()});
    }
    const Shape shape{mean_.size(), 1, 1};
    return (image - tensor<T>(mean_, shape, image.device())).div_(tensor<T>(std_, shape, image.device()));
  }

 private:
  std::vector<double> mean_;
  std::vector<double> std_;
};

/// A data set that applies transforms, in order, to the first field of each item of another data set. An item that is a
/// single tensor is transformed itself.
template <class Dataset, class... Transforms>
class TransformedDataset {
  using Source = std::remove_reference_t<std::unwrap_reference_t<Dataset>>;

 public:
  /// The type of a transformed item. It is the source's item type if the result can be assigned to its first field, and
  /// otherwise a `std::tuple` of the fields. For an item that is one tensor, it is what the last transform returns.
  using Item =
      decltype(detail::transformed_item(std::declval<Source&>(), std::declval<const std::tuple<Transforms...>&>(), 0));

  /// Wraps a copy of `dataset`; pass `std::ref(dataset)` to avoid the copy.
  /// @param transforms  Functions of one argument. Each takes the result of the one before.
  explicit TransformedDataset(Dataset dataset, Transforms... transforms)
      : dataset_(std::move(dataset)), transforms_(std::move(transforms)...) {}

  /// The number of items in the source.
  [[nodiscard]] std::int64_t size() const {
    return static_cast<std::int64_t>(static_cast<const Source&>(dataset_).size());
  }

  /// Reads item `index` of the source, and transforms it. Random transforms draw anew on each call.
  [[nodiscard]] Item get(std::int64_t index) {
    return detail::transformed_item(static_cast<Source&>(dataset_), transforms_, index);
  }

 private:
  Dataset dataset_;
  std::tuple<Transforms...> transforms_;
};

}  // namespace gradwell::data

/// TransformedDataset's `get` is non-const only to allow a source with a non-const `get`. It is as safe to call from
/// several threads as the source's is.
template <class Dataset, class... Transforms>
inline constexpr bool gradwell::detail::has_const_get<gradwell::data::TransformedDataset<Dataset, Transforms...>> =
    has_const_get<std::remove_reference_t<std::unwrap_reference_t<Dataset>>>;
