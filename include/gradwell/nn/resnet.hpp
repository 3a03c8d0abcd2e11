// ResNet (He, Zhang, Ren and Sun, 2016), with torchvision's names, strides and initialisation.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "gradwell/nn/containers.hpp"
#include "gradwell/nn/convolution.hpp"
#include "gradwell/nn/normalization.hpp"
#include "gradwell/nn/pooling.hpp"

namespace gradwell {
namespace nn {

/// Options of `ResNet`.
struct ResNetOptions {
  std::int64_t num_classes = 1000;    ///< the number of logits
  bool zero_init_residual = false;    ///< zeroes each block's last norm weight, so that it starts as its shortcut
  std::int64_t groups = 1;            ///< the groups of a bottleneck's 3×3 convolution; above 1 gives ResNeXt
  std::int64_t width_per_group = 64;  ///< scales a bottleneck's inner width; 128 gives Wide ResNet
  std::int64_t in_channels = 3;       ///< the channels of the input images
};

/// The kind of residual block: `basic` has two 3×3 convolutions, and `bottleneck` has 1×1, 3×3 and 1×1.
enum class ResNetBlock : std::uint8_t { basic, bottleneck };

}  // namespace nn

namespace detail {

template <class T>
nn::Conv2d<T> resnet_conv(std::int64_t inputs, std::int64_t outputs, int kernel, int stride = 1,
                          std::int64_t groups = 1) {
  nn::Conv2d<T> conv(inputs, outputs, kernel,
                     {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false});
  nn::init::kaiming_normal_(conv.weight, {.mode = "fan_out", .nonlinearity = "relu"});
  return conv;
}

/// Batch norm and ReLU, fused unless the norm has hooks, which must see its output before the ReLU.
template <class T>
Tensor<T> norm_then_relu(const nn::BatchNorm2d<T>& norm, const Tensor<T>& input) {
  return hooks_of(norm) ? relu(norm(input)) : norm.forward_fused(input, true);
}

}  // namespace detail

namespace nn {

/// Two 3×3 convolutions, or a bottleneck of 1×1, 3×3 and 1×1, added to their input.
template <class T = float>
class ResidualBlock : public detail::Layer<T> {
 public:
  /// Creates a block from `inputs` channels to `planes` channels, or to 4 * `planes` for a bottleneck. `stride` applies
  /// to the first 3×3 convolution and to the shortcut.
  ResidualBlock(ResNetBlock kind, std::int64_t inputs, std::int64_t planes, int stride,
                const ResNetOptions& options = {}) {
    const std::int64_t outputs = kind == ResNetBlock::basic ? planes : 4 * planes;
    if (kind == ResNetBlock::basic) {
      add(inputs, planes, 3, stride, 1);
      add(planes, planes, 3, 1, 1);
    } else {
      const std::int64_t width = planes * options.width_per_group / 64 * options.groups;
      add(inputs, width, 1, 1, 1);
      add(width, width, 3, stride, options.groups);
      add(width, outputs, 1, 1, 1);
    }
    if (options.zero_init_residual) init::zeros_(norms.back().weight);
    if (stride == 1 && inputs == outputs) return;
    downsample.push_back(detail::resnet_conv<T>(inputs, outputs, 1, stride));
    downsample.push_back(BatchNorm2d<T>(outputs));
  }

  /// A block with the same layers, for `nn::clone` to fill.
  [[nodiscard]] ResidualBlock clone_structure() const {
    ResidualBlock block;
    for (const Conv2d<T>& conv : convs) block.convs.push_back(detail::structure_of(conv));
    for (const BatchNorm2d<T>& norm : norms) block.norms.push_back(detail::structure_of(norm));
    block.downsample = detail::structure_of(downsample);
    return block;
  }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    Tensor<T> x = input;
    for (std::size_t i = 0; i + 1 < convs.size(); ++i) x = detail::norm_then_relu(norms[i], convs[i](x));
    x = norms.back()(convs.back()(x));
    return relu(x + downsample(input));
  }

  void members(Members& list) override {
    for (std::size_t i = 0; i < convs.size(); ++i) {
      list.module(detail::join({"conv", i + 1}), convs[i]);
      list.module(detail::join({"bn", i + 1}), norms[i]);
    }
    if (!downsample.empty()) list.module("downsample", downsample);
  }

  std::vector<Conv2d<T>> convs;       ///< listed as "conv1", "conv2" and so on
  std::vector<BatchNorm2d<T>> norms;  ///< one after each convolution, listed as "bn1", "bn2" and so on
  Sequential<T> downsample;           ///< the shortcut's 1×1 convolution and norm; empty if the block keeps the shape

 private:
  ResidualBlock() = default;

  void add(std::int64_t inputs, std::int64_t outputs, int kernel, int stride, std::int64_t groups) {
    convs.push_back(detail::resnet_conv<T>(inputs, outputs, kernel, stride, groups));
    norms.emplace_back(outputs);
  }
};

/// A residual network with torchvision's parameter names. It maps images [batch, in_channels, height, width] to logits
/// [batch, num_classes].
template <class T = float>
class ResNet : public detail::Layer<T> {
 public:
  /// Builds four stages of blocks of the given `kind`. `depths` is the number of blocks in each.
  /// @throws Error if a depth is below 1, or if `groups` or `width_per_group` is changed for basic blocks.
  ResNet(ResNetBlock kind, const std::array<int, 4>& depths, const ResNetOptions& options = {})
      : conv1(detail::resnet_conv<T>(options.in_channels, 64, 7, 2)),
        fc(kind == ResNetBlock::basic ? 512 : 2048, options.num_classes) {
    if (kind == ResNetBlock::basic && (options.groups != 1 || options.width_per_group != 64)) {
      detail::fail({"ResNet: groups and width_per_group need bottleneck blocks"});
    }
    std::int64_t inputs = 64;
    for (std::size_t stage = 0; Sequential<T> * layer : {&layer1, &layer2, &layer3, &layer4}) {
      if (depths[stage] < 1) detail::fail({"ResNet: each stage needs a block, but the depths are ", Shape(depths)});
      const std::int64_t planes = std::int64_t{64} << stage;
      for (int block = 0; block < depths[stage]; ++block) {
        layer->push_back(ResidualBlock<T>(kind, inputs, planes, block == 0 && stage > 0 ? 2 : 1, options));
        inputs = kind == ResNetBlock::basic ? planes : 4 * planes;
      }
      ++stage;
    }
  }

  /// A network whose submodules `nn::clone` is to replace.
  [[nodiscard]] ResNet clone_structure() const { return ResNet(); }

  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override {
    Tensor<T> x = maxpool(detail::norm_then_relu(bn1, conv1(input)));
    for (const Sequential<T>* layer : {&layer1, &layer2, &layer3, &layer4}) x = (*layer)(x);
    return fc(flatten(avgpool(x), 1));
  }

  void members(Members& list) override {
    list.module("conv1", conv1);
    list.module("bn1", bn1);
    list.module("maxpool", maxpool);
    list.module("layer1", layer1);
    list.module("layer2", layer2);
    list.module("layer3", layer3);
    list.module("layer4", layer4);
    list.module("avgpool", avgpool);
    list.module("fc", fc);
  }

  Conv2d<T> conv1;                                    ///< the first convolution: 7×7, with stride 2
  BatchNorm2d<T> bn1{64};                             ///< follows `conv1`
  MaxPool2d maxpool{3, {.stride = 2, .padding = 1}};  ///< halves the size before the first stage
  Sequential<T> layer1;                               ///< the first stage, of 64 planes
  Sequential<T> layer2;                               ///< 128 planes, with stride 2
  Sequential<T> layer3;                               ///< 256 planes, with stride 2
  Sequential<T> layer4;                               ///< 512 planes, with stride 2
  AdaptiveAvgPool2d avgpool{1};                       ///< averages each channel over the image
  Linear<T> fc;                                       ///< the classifier

 private:
  ResNet() : conv1(1, 1, 1), fc(1, 1) {}
};

// clang-format off
/// An untrained ResNet-18, of basic blocks.
template <class T = float> ResNet<T> resnet18(const ResNetOptions& options = {}) { return {ResNetBlock::basic, {2, 2, 2, 2}, options}; }
/// An untrained ResNet-34, of basic blocks.
template <class T = float> ResNet<T> resnet34(const ResNetOptions& options = {}) { return {ResNetBlock::basic, {3, 4, 6, 3}, options}; }
/// An untrained ResNet-50, of bottleneck blocks.
template <class T = float> ResNet<T> resnet50(const ResNetOptions& options = {}) { return {ResNetBlock::bottleneck, {3, 4, 6, 3}, options}; }
/// An untrained ResNet-101, of bottleneck blocks.
template <class T = float> ResNet<T> resnet101(const ResNetOptions& options = {}) { return {ResNetBlock::bottleneck, {3, 4, 23, 3}, options}; }
/// An untrained ResNet-152, of bottleneck blocks.
template <class T = float> ResNet<T> resnet152(const ResNetOptions& options = {}) { return {ResNetBlock::bottleneck, {3, 8, 36, 3}, options}; }
// clang-format on

}  // namespace nn
}  // namespace gradwell
