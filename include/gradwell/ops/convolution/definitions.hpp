// The convolution op. One op computes the output and both gradients, and the derivative of each is the other two.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gradwell/ops/windows.hpp"
#include "gradwell/runtime/fusion.hpp"

namespace gradwell::detail {

/// Named for what a pass computes. The operands `output`, `input` and `weight` of its launch then hold:
enum class ConvolutionPass : std::uint8_t {
  output,  ///< the results, the images and the filter
  input,   ///< the images' gradient, the results' gradient and the filter; also the transposed convolution
  weight,  ///< the filter's gradient, the images and the results' gradient
};

struct ConvolutionParameters : Window {
  std::int32_t groups = 1;
  bool relu = false;
  ConvolutionPass pass = ConvolutionPass::output;
  Unused<2> unused = {};
};

namespace ops {

/// A filter is [out_channels, in_channels / groups, height, width], or for volumes has a depth before the height. The
/// output is dense, in the back end's `convolution_layout`. Where that is channels-last, a filter's gradient is
/// contiguous, and so is a result for which `keeps_planes` holds; and of volumes, the filter is contiguous, and
/// `is_stack_of_planes` holds for the other two. The bias is contiguous.
struct Convolution : ProductOp {
  using Parameters = ConvolutionParameters;

  /// Which operands of a pass have the shapes of the images, the filter and the results.
  struct Roles {
    std::size_t images, filter, results;
  };
  static constexpr Roles roles_in(ConvolutionPass pass) {
    return pass == ConvolutionPass::output  ? Roles{input, weight, output}
           : pass == ConvolutionPass::input ? Roles{output, weight, input}
                                            : Roles{input, output, weight};
  }

  /// Whether a forward pass is depthwise, on row-major images that are large enough to be convolved plane by plane.
  static bool keeps_planes(const View& images, const Shape& results, std::int64_t groups) {
    return images.ndim() == 4 && groups > 1 && groups == images.sizes[1] && groups == results[1] &&
           images.strides[3] == 1 && results[2] >= 8 && results[3] >= 16;
  }

  /// Whether the layers of all the volumes are evenly spaced, so that they form one batch of images.
  static bool is_stack_of_planes(const View& volumes) {
    const Shape& n = volumes.sizes;
    return n[0] == 1 || n[2] == 1 || volumes.strides[0] == n[2] * volumes.strides[2];
  }

  static double flops(const Launch& launch) {
    const Roles roles = roles_in(launch.parameters.as<Parameters>().pass);
    const View& filter = launch.view(roles.filter);
    const std::int64_t terms = filter.numel / filter.sizes[0];
    return 2 * static_cast<double>(launch.view(roles.results).numel) * static_cast<double>(terms);
  }
  static ProductTraits traits(const ParameterBytes& bytes, int /*output_dims*/) {
    const auto how = bytes.as<Parameters>();
    const bool is_forward = how.pass == ConvolutionPass::output;
    const int transposed_dim = how.groups == 1 ? 1 : -1;
    return {.takes_bias = how.pass != ConvolutionPass::weight,
            .is_forward = is_forward,
            .packs_weight = is_forward,
            .channel_dim = 1,
            .weight_channel_dim = is_forward ? 0 : transposed_dim};
  }
  GRADWELL_OP(.name = "convolution", .types = float_types, .flops = &flops,
              .epilogue = Epilogue::of<Parameters>(&traits));
};

}  // namespace ops
}  // namespace gradwell::detail

#define GRADWELL_CONVOLUTION_OPS(X) X(ops::Convolution)
