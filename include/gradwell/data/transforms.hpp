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

namespace gradwell::data {

/// Bytes to values from 0 to 1.
template <class T = float>
struct ToFloat {
  Tensor<T> operator()(const Tensor<std::uint8_t>& image) const { return cast<T>(image).div_(255); }
};

struct RandomHorizontalFlip {
  double p = 0.5;

  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    if (!(p >= 0 && p <= 1)) detail::fail({"RandomHorizontalFlip: p must lie from 0 to 1, but is ", p});
    return rand<float>({}).item() < p ? flip(image, -1) : image;
  }
};

struct RandomCropOptions {
  Size2 padding = 0;  ///< zeros around the image, before the crop
};

class RandomCrop {
 public:
  explicit RandomCrop(Size2 size, const RandomCropOptions& options = {}) : size_(size), padding_(options.padding) {
    detail::check_at_least("RandomCrop", "size", size_, 1);
    detail::check_at_least("RandomCrop", "padding", padding_, 0);
  }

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

/// (image - mean) / std, with a value for each channel or one for all.
class Normalize {
 public:
  Normalize(std::vector<double> mean, std::vector<double> std) : mean_(std::move(mean)), std_(std::move(std)) {
    if (mean_.empty() || mean_.size() != std_.size() ||
        !std::all_of(std_.begin(), std_.end(), [](double x) { return std::abs(x) > 0; })) {
      detail::fail({"Normalize: mean and std need as many values as each other, and std must not be 0"});
    }
  }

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

/// Passes the first field of each item, or the item if it is one tensor, through the transforms in turn.
template <class Dataset, class... Transforms>
class TransformedDataset {
  using Source = std::remove_reference_t<std::unwrap_reference_t<Dataset>>;

 public:
  explicit TransformedDataset(Dataset dataset, Transforms... transforms)
      : dataset_(std::move(dataset)), transforms_(std::move(transforms)...) {}

  [[nodiscard]] std::int64_t size() const {
    return static_cast<std::int64_t>(static_cast<const Source&>(dataset_).size());
  }

  [[nodiscard]] auto get(std::int64_t index) {
    auto item = detail::get_item(static_cast<Source&>(dataset_), index);
    if constexpr (detail::is_tensor<decltype(item)>) {
      return transform<0>(item);
    } else if constexpr (auto fields = detail::fields_of(item);
                         std::is_assignable_v<decltype(std::get<0>(fields)),
                                              decltype(transform<0>(std::get<0>(fields)))>) {
      std::get<0>(fields) = transform<0>(std::get<0>(fields));
      return item;
    } else {
      return std::apply(
          [this](const auto& first, const auto&... rest) {
            return std::make_tuple(this->template transform<0>(first), rest...);
          },
          fields);
    }
  }

 private:
  template <std::size_t next, class Value>
  auto transform(const Value& value) const {
    if constexpr (next == sizeof...(Transforms)) {
      return value;
    } else {
      return transform<next + 1>(std::get<next>(transforms_)(value));
    }
  }

  Dataset dataset_;
  std::tuple<Transforms...> transforms_;
};

}  // namespace gradwell::data

/// Its own `get` is not const only so that its source's need not be.
template <class Dataset, class... Transforms>
inline constexpr bool gradwell::detail::has_const_get<gradwell::data::TransformedDataset<Dataset, Transforms...>> =
    has_const_get<std::remove_reference_t<std::unwrap_reference_t<Dataset>>>;
