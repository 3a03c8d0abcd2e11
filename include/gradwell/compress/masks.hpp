// Unstructured pruning. Pruned weights are set to zero, and two hooks keep them there: one masks the gradient, and one
// masks the weight after each optimizer step, since momentum would otherwise move it.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "gradwell/nn/module.hpp"
#include "gradwell/optim/parameter_group.hpp"

namespace gradwell {
namespace detail {

/// The fraction `amount` of `count`, rounded as in PyTorch.
inline std::int64_t count_to_prune(double amount, std::int64_t count) {
  if (!(amount >= 0 && amount <= 1)) fail({"prune: the amount must be a share from 0 to 1, but is ", amount});
  return std::llrint(amount * static_cast<double>(count));
}

/// A mask over the one-dimensional `scores` that is false at the smallest fraction `amount` of them.
template <class T>
auto all_but_smallest(const Tensor<T>& scores, double amount) {
  using Bool = bool;
  const auto smallest = topk(scores, count_to_prune(amount, scores.numel()), 0, {.largest = false}).indices;
  return index_put_(ones<Bool>(scores.shape(), scores.device()), smallest, false);
}

}  // namespace detail

namespace nn::prune {

/// The masks that hold pruned weights at zero during training. Destroying this object leaves them in force: call
/// `remove` to lift them.
template <class T = float>
class Masks {
 public:
  using Mask = Tensor<bool>;  ///< true where a weight is kept

  /// Zeroes each weight where its mask in `kept` is false, and holds it there.
  /// @throws Error unless there is one mask per weight, of the same shape, and each weight is a leaf of type `T`.
  Masks(const TensorList& weights, std::vector<Mask> kept) : masks_(std::move(kept)) {
    detail::refuse_if_tracing("pruning");
    if (weights.size() != masks_.size())
      detail::fail({"prune: there are ", masks_.size(), " masks for ", weights.size(), " weights"});
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (weights[i].as<T>().shape() != masks_[i].shape())
        detail::fail({"prune: the mask ", masks_[i].shape(), " does not fit the weight ", weights[i].shape()});
      if (!weights[i].is_leaf()) detail::fail({"prune: weight ", i, " is the result of an op, not a leaf"});
    }
    for (std::size_t i = 0; i < weights.size(); ++i) hold(weights[i].as<T>(), masks_[i], hooks_);
  }

  /// The number of masks.
  [[nodiscard]] std::size_t size() const { return masks_.size(); }
  /// The mask of weight number `index`.
  /// @throws std::out_of_range if there is none.
  const Mask& operator[](std::size_t index) const { return masks_.at(index); }

  /// Lifts the masks. The pruned weights stay zero until training changes them.
  void remove() {
    if (!hooks_) return;
    for (HookHandle& hook : *hooks_) hook.remove();
  }

 private:
  using Hooks = std::vector<HookHandle>;

  /// Masks `weight` and installs its hooks. They are added to `handles`, unless the `Masks` that owns those is gone.
  static void hold(const Tensor<T>& weight, const Mask& mask, const std::weak_ptr<Hooks>& handles) {
    const auto masked = [mask](const AnyTensor& /*context*/, const AnyTensor& values) -> AnyTensor {
      return where(mask.to(values.device()), detail::typed<T>(values), 0);
    };
    const auto restore = [masked](const AnyTensor& context, const AnyTensor& values) {
      const NoGrad no_grad;
      detail::copy_into(values, masked(context, values));
      return values;
    };
    restore({}, weight);
    if (weight.grad().defined()) restore({}, weight.grad());
    detail::TensorCore& core = detail::core_of(weight);
    ++core.hooks_added;
    // When `remove_units` replaces the weight with a smaller one, mask the zeros of that one.
    const auto carry_over = [handles](const AnyTensor& /*context*/, const AnyTensor& smaller) {
      hold(detail::typed<T>(smaller), detail::typed<T>(smaller) != 0, handles);
      return smaller;
    };
    const Hooks added{detail::add_hook(core.hooks, 0, masked),
                      detail::add_hook(core.hooks, detail::after_update, restore),
                      detail::add_hook(core.hooks, detail::on_replacement, carry_over)};
    if (const std::shared_ptr<Hooks> all = handles.lock()) all->insert(all->end(), added.begin(), added.end());
  }

  std::vector<Mask> masks_;
  std::shared_ptr<Hooks> hooks_ = std::make_shared<Hooks>();
};

/// The parameters of two dimensions or more, which leaves out biases and norms.
inline std::vector<AnyTensor> weights_of(const Module& model) {
  std::vector<AnyTensor> weights;
  for (const AnyTensor& parameter : model.parameters()) {
    if (parameter.ndim() >= 2) weights.push_back(parameter);
  }
  return weights;
}

/// Prunes the fraction `amount` of each tensor, smallest magnitudes first. Existing zeros count towards it.
/// @throws Error if `amount` is not from 0 to 1.
template <class T = float>
Masks<T> l1_unstructured(const TensorList& weights, double amount) {
  std::vector<typename Masks<T>::Mask> masks;
  for (const AnyTensor& weight : weights)
    masks.push_back(reshape(detail::all_but_smallest(flatten(abs(weight.detach().as<T>())), amount), weight.shape()));
  return {weights, std::move(masks)};
}

/// Prunes the fraction `amount` of all the tensors' elements taken together, smallest magnitudes first.
/// @throws Error if there are no weights, or `amount` is not from 0 to 1.
template <class T = float>
Masks<T> global_unstructured(const TensorList& weights, double amount) {
  if (weights.size() == 0) detail::fail({"prune: there are no weights"});
  std::vector<Tensor<T>> scores;
  for (const AnyTensor& weight : weights) scores.push_back(flatten(abs(weight.detach().as<T>())));
  const auto kept = detail::all_but_smallest(cat(scores), amount);
  std::vector<typename Masks<T>::Mask> masks;
  for (std::int64_t first = 0; const AnyTensor& weight : weights)
    masks.push_back(
        reshape(narrow(kept, 0, std::exchange(first, first + weight.numel()), weight.numel()), weight.shape()));
  return {weights, std::move(masks)};
}

/// Masks the zeros that the tensors have now, as after loading a pruned model.
template <class T = float>
Masks<T> keep_zeros(const TensorList& weights) {
  std::vector<typename Masks<T>::Mask> masks;
  for (const AnyTensor& weight : weights) masks.push_back(weight.as<T>() != 0);
  return {weights, std::move(masks)};
}

}  // namespace nn::prune
}  // namespace gradwell
