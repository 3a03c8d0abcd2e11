#pragma once

#include <cstdint>
#include <vector>

#include "gradwell/nn/containers.hpp"
#include "gradwell/nn/convolution.hpp"
#include "gradwell/nn/normalization.hpp"
#include "gradwell/nn/pooling.hpp"

namespace gradwell::nn {

/// Options of `CNN`.
struct CNNOptions {
  std::int64_t kernel_size = 3;  ///< the height and width of each convolution's kernel
  std::int64_t pool_every = 2;   ///< blocks before each 2×2 max pooling; 0 for none
  bool batch_norm = true;        ///< puts batch norm after each convolution; without it, the convolutions have a bias
  double dropout = 0;            ///< above 0, a Dropout layer comes before the classifier
};

/// An image classifier: a block of convolution, batch norm and ReLU for each of `channels`, then one Linear layer. It
/// maps [batch, channels, height, width] to logits [batch, num_classes].
template <class T = float>
class CNN : public Sequential<T> {
 public:
  /// Builds the layers. The convolutions are padded to keep the image's size.
  /// @param image  The shape of one input: {channels, height, width}.
  /// @param channels  The output channels of each block.
  /// @param num_classes  The number of logits.
  /// @param options  Kernel size, pooling, batch norm and dropout.
  /// @throws Error if an option is out of range, or `image` is not three sizes or is too small for the pooling.
  CNN(Shape image, const std::vector<std::int64_t>& channels, std::int64_t num_classes,
      const CNNOptions& options = {}) {
    const Shape given = image;
    if (image.ndim() != 3) detail::fail({"CNN: the image's shape must be [channels, height, width], but is ", image});
    if (options.pool_every < 0) detail::fail({"CNN: pool_every must be 0 or more, but is ", options.pool_every});
    detail::check_dropout_probability(options.dropout);
    for (std::int64_t block = 1; const std::int64_t width : channels) {
      this->push_back(
          Conv2d<T>(image[0], width, options.kernel_size, {.padding = "same", .bias = !options.batch_norm}));
      if (options.batch_norm) this->push_back(BatchNorm2d<T>(width));
      this->push_back(ReLU());
      image[0] = width;
      if (options.pool_every == 0 || block++ % options.pool_every != 0) continue;
      this->push_back(MaxPool2d(2));
      image = {width, image[1] / 2, image[2] / 2};
      if (image[1] < 1 || image[2] < 1)
        detail::fail({"CNN: the image ", given, " is too small for the pooling after block ", block - 1});
    }
    this->push_back(Flatten());
    if (options.dropout > 0) this->push_back(Dropout(options.dropout));
    this->push_back(Linear<T>(detail::count_elements("CNN", image), num_classes));
  }

  /// A model with the same layers, for `nn::clone` to fill.
  [[nodiscard]] CNN clone_structure() const { return this->with_same_items(CNN()); }

 private:
  CNN() = default;
};

}  // namespace gradwell::nn
