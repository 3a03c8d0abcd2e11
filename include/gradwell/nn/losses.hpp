// The losses as modules. Their weights are buffers, so `to` and `state_dict` reach them.
#pragma once

#include <utility>

#include "gradwell/nn/layer.hpp"
#include "gradwell/ops/loss/cross_entropy.hpp"
#include "gradwell/ops/loss/likelihood.hpp"
#include "gradwell/ops/loss/losses.hpp"

namespace gradwell::detail {

template <class Options>
void list_loss_weights(nn::Members& list, const Options& options) {
  if constexpr (requires { options.weight; }) list.buffer("weight", options.weight);
  if constexpr (requires { options.pos_weight; }) list.buffer("pos_weight", options.pos_weight);
}

}  // namespace gradwell::detail

namespace gradwell::nn {

#define GRADWELL_LOSS_MODULE(Name, Options, function)                                        \
  struct Name : Callable<Name> {                                                             \
    Name() = default;                                                                        \
    /** Uses `settings` for every call. */                                                   \
    explicit Name(Options settings) : options(std::move(settings)) {}                        \
    /** The loss of `input` against `target`, reduced as `options` says. */                  \
    template <class T, class U>                                                              \
    [[nodiscard]] Tensor<T> forward(const Tensor<T>& input, const Tensor<U>& target) const { \
      return function(input, target, options);                                               \
    }                                                                                        \
    void members(Members& list) override { detail::list_loss_weights(list, options); }       \
    /** The options passed to the loss function. */                                          \
    Options options;                                                                         \
  };

/// `mse_loss` as a module: the squared error.
GRADWELL_LOSS_MODULE(MSELoss, MSELossOptions, mse_loss)
/// `l1_loss` as a module: the absolute error.
GRADWELL_LOSS_MODULE(L1Loss, L1LossOptions, l1_loss)
/// `huber_loss` as a module: quadratic for small errors, and linear for large ones.
GRADWELL_LOSS_MODULE(HuberLoss, HuberLossOptions, huber_loss)
/// `nll_loss` as a module: the negative log likelihood of class labels, given log-probabilities.
GRADWELL_LOSS_MODULE(NLLLoss, NLLLossOptions, nll_loss)
/// `kl_div` as a module: the Kullback-Leibler divergence, with log-probabilities as the input.
GRADWELL_LOSS_MODULE(KLDivLoss, KLDivOptions, kl_div)
/// `cross_entropy` as a module. The input holds logits [batch, classes, ...].
GRADWELL_LOSS_MODULE(CrossEntropyLoss, CrossEntropyOptions, cross_entropy)
/// `binary_cross_entropy` as a module. The input holds probabilities.
GRADWELL_LOSS_MODULE(BCELoss, BCELossOptions, binary_cross_entropy)
/// `binary_cross_entropy_with_logits` as a module. The input holds logits.
GRADWELL_LOSS_MODULE(BCEWithLogitsLoss, BCEWithLogitsLossOptions, binary_cross_entropy_with_logits)
#undef GRADWELL_LOSS_MODULE

}  // namespace gradwell::nn
