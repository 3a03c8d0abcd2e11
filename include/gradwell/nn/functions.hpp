// The less common activations, rearrangements and losses, as modules.
#pragma once

#include <cstdint>
#include <string>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/elementwise/gates.hpp"
#include "gradwell/ops/loss/ctc.hpp"
#include "gradwell/ops/loss/metric_losses.hpp"

namespace gradwell::nn {

#define GRADWELL_PLAIN_MODULE(Name, function)                       \
  struct Name : Callable<Name> {                                    \
    /** Applies the function to each element. */                    \
    template <class T>                                              \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const { \
      return function(input);                                       \
    }                                                               \
  };

/// `relu6` as a module: x limited to [0, 6].
GRADWELL_PLAIN_MODULE(ReLU6, relu6)
/// `hardsigmoid` as a module: relu6(x + 3) / 6.
GRADWELL_PLAIN_MODULE(Hardsigmoid, hardsigmoid)
/// `hardswish` as a module: x * hardsigmoid(x).
GRADWELL_PLAIN_MODULE(Hardswish, hardswish)
/// `mish` as a module: x * tanh(softplus(x)).
GRADWELL_PLAIN_MODULE(Mish, mish)
/// `selu` as a module: the self-normalizing `elu`.
GRADWELL_PLAIN_MODULE(SELU, selu)
/// `logsigmoid` as a module: log(sigmoid(x)).
GRADWELL_PLAIN_MODULE(LogSigmoid, logsigmoid)
#undef GRADWELL_PLAIN_MODULE

#define GRADWELL_OPTIONS_MODULE(Name, Options, function)                                     \
  struct Name : Callable<Name> {                                                             \
    Name() = default;                                                                        \
    /** Uses `settings` for every call. */                                                   \
    explicit Name(const Options& settings) : options(settings) {}                            \
    /** Calls the function with these arguments, and then the options. */                    \
    template <class T, class... Others>                                                      \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input, const Others&... others) const { \
      return function(input, others..., options);                                            \
    }                                                                                        \
    /** Passed to the function last. */                                                      \
    Options options;                                                                         \
  };

/// `hardtanh` as a module: x limited to a range.
GRADWELL_OPTIONS_MODULE(Hardtanh, HardtanhOptions, hardtanh)
/// `gumbel_softmax` as a module. It draws in eval mode too.
GRADWELL_OPTIONS_MODULE(GumbelSoftmax, GumbelSoftmaxOptions, gumbel_softmax)
/// `smooth_l1_loss` as a module: quadratic for small errors, and linear for large ones.
GRADWELL_OPTIONS_MODULE(SmoothL1Loss, SmoothL1LossOptions, smooth_l1_loss)
/// `gaussian_nll_loss` as a module, of the means, the targets and the variances.
GRADWELL_OPTIONS_MODULE(GaussianNLLLoss, GaussianNLLLossOptions, gaussian_nll_loss)
/// `cosine_embedding_loss` as a module, of two batches of vectors and targets of 1 or -1.
GRADWELL_OPTIONS_MODULE(CosineEmbeddingLoss, CosineEmbeddingLossOptions, cosine_embedding_loss)
/// `triplet_margin_loss` as a module, of the anchors, the positives and the negatives.
GRADWELL_OPTIONS_MODULE(TripletMarginLoss, TripletMarginLossOptions, triplet_margin_loss)
/// `ctc_loss` as a module, of the log-probabilities, the targets and the lengths of each.
GRADWELL_OPTIONS_MODULE(CTCLoss, CTCLossOptions, ctc_loss)
#undef GRADWELL_OPTIONS_MODULE

#define GRADWELL_NUMBER_MODULE(Name, field, function, ...)                                              \
  struct Name : Callable<Name> {                                                                        \
    /** Uses `value` for every call. */                                                                 \
    explicit Name(std::int64_t value __VA_ARGS__) : field(value) {}                                     \
    /** Calls the function with the input and that value. */                                            \
    template <class T>                                                                                  \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input) const {                                     \
      return function(input, field);                                                                    \
    }                                                                                                   \
    /** A layer with the same setting, for `nn::clone`. */                                              \
    [[nodiscard]] Name clone_structure() const { return Name(field); }                                  \
    [[nodiscard]] std::string extra_repr() const override { return detail::join({#field "=", field}); } \
    /** Passed to the function after the input. */                                                      \
    std::int64_t field;                                                                                 \
  };

/// `glu` as a module: the first half of a dimension, by default the last, times the sigmoid of the second.
GRADWELL_NUMBER_MODULE(GLU, dim, glu, = -1)
/// `pixel_shuffle` as a module: trades channels for a larger image.
GRADWELL_NUMBER_MODULE(PixelShuffle, upscale_factor, pixel_shuffle, )
/// `pixel_unshuffle` as a module: trades an image's size for channels.
GRADWELL_NUMBER_MODULE(PixelUnshuffle, downscale_factor, pixel_unshuffle, )
#undef GRADWELL_NUMBER_MODULE

/// Options of `PReLU`.
struct PReLUOptions {
  double init = 0.25;  ///< each slope's first value
  Device device = {};  ///< holds the slopes
};

/// `prelu` as a module: a leaky ReLU that learns one slope, or one for each channel.
template <class T = float>
class PReLU : public detail::Layer<T> {
 public:
  /// Makes `num_parameters` slopes.
  explicit PReLU(std::int64_t num_parameters = 1, const PReLUOptions& options = {})
      : weight(full<T>({num_parameters}, options.init, options.device).requires_grad_()) {}

  /// A layer with as many slopes, for `nn::clone` to fill.
  [[nodiscard]] PReLU clone_structure() const { return PReLU(weight.numel()); }
  void members(Members& list) override { list.parameter("weight", weight); }
  [[nodiscard]] std::string extra_repr() const override { return detail::join({"num_parameters=", weight.numel()}); }

  Tensor<T> weight;  ///< the slopes

 private:
  [[nodiscard]] Tensor<T> base_forward(const Tensor<T>& input) const override { return prelu(input, weight); }
};

}  // namespace gradwell::nn
