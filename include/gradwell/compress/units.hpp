// Pruning whole units and channels. The layers get new, smaller parameters, so an optimizer must be made afterwards.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <typeinfo>
#include <utility>
#include <vector>

#include "gradwell/compress/masks.hpp"
#include "gradwell/nn/containers.hpp"
#include "gradwell/nn/convolution.hpp"
#include "gradwell/nn/normalization.hpp"
#include "gradwell/nn/pooling.hpp"

namespace gradwell {
namespace detail {

/// The layers that pruning a set of units changes: the one that outputs them, the next one that takes them as inputs,
/// and the batch norms in between.
template <class T>
class UnitSpan {
 public:
  /// A Linear, or a Conv2d with one group.
  struct End {
    Tensor<T>* weight;
    Tensor<T>* bias;
    nn::Conv2d<T>* convolution;

    static std::optional<End> of(nn::Module& module) {
      if (auto* linear = as<nn::Linear<T>>(module); linear != nullptr && !linear->is_quantized())
        return End{&linear->weight, &linear->bias, nullptr};
      if (auto* conv = as<nn::Conv2d<T>>(module); conv != nullptr && conv->options.groups == 1)
        return End{&conv->weight, &conv->bias, conv};
      return std::nullopt;
    }
  };

  explicit UnitSpan(End first) : first_(first), holds_images_(first.convolution != nullptr) {}

  /// Extends the span over `module`. Returns false if that layer may mix the units, or is of an unknown type.
  bool pass_through(nn::Module& module) {
    using namespace nn;
    if (is_one_of<Identity, ReLU, Sigmoid, SiLU, Tanh, GELU, ELU, Softplus, LeakyReLU, Dropout>(module)) return true;
    if (holds_images_ && is_one_of<MaxPool2d, AvgPool2d, AdaptiveAvgPool2d, Dropout2d, Upsample>(module)) return true;
    if (const auto* flat = as<Flatten>(module))
      return flat->start_dim == 1 && flat->end_dim == -1 && std::exchange(holds_images_, false);
    if (auto* norm = as<BatchNorm2d<T>>(module); norm != nullptr && holds_images_) return add_norm(*norm);
    if (auto* norm = as<BatchNorm1d<T>>(module); norm != nullptr && !holds_images_) return add_norm(*norm);
    return false;
  }

  bool end_at(End second) {
    second_ = second;
    const std::int64_t inputs = second.weight->size(1);
    const bool is_flattened = first_.convolution != nullptr && !holds_images_;
    return holds_images_ == (second.convolution != nullptr) && units() > 0 &&
           (is_flattened ? inputs % units() == 0 : inputs == units());
  }

  /// The tensors that `prune` replaces.
  [[nodiscard]] std::vector<Tensor<T>*> tensors() const {
    std::vector<Tensor<T>*> all{second_.weight, first_.weight, first_.bias};
    for (const Norm& norm : norms_) all.insert(all.end(), norm.tensors.begin(), norm.tensors.end());
    return all;
  }

  /// Removes the lowest-scoring units. A unit's score is the scale of its output (the norm of its incoming weights, or
  /// the magnitude of the last batch norm's weight) times the norm of its outgoing weights.
  void prune(double amount) const {
    const NoGrad no_grad;
    const std::int64_t count = std::max<std::int64_t>(1, units() - count_to_prune(amount, units()));
    Shape sizes = second_.weight->shape();
    const Tensor<T> by_unit = reshape(*second_.weight, {sizes[0], units(), -1});
    Tensor<T> size = norm(flatten(*first_.weight, 1), {1});
    for (const Norm& each : norms_) size = each.tensors[0]->defined() ? abs(*each.tensors[0]) : ones_like(size);
    const auto kept = sort(topk(size * norm(by_unit, {0, 2}), count).indices).values;

    const auto replace = [](Tensor<T>& old, const Tensor<T>& values) {
      TensorCore& core = core_of(old);
      AnyTensor fresh = clone(values);
      if (old.requires_grad() || core.is_frozen) fresh.requires_grad_(old.requires_grad());
      run_hooks(core.hooks, on_replacement, {}, fresh);
      core.is_replaced = true;
      old = typed<T>(fresh);
    };
    sizes[1] = sizes[1] / units() * count;
    replace(*second_.weight, reshape(index_select(by_unit, 1, kept), sizes));
    for (Tensor<T>* tensor : tensors()) {
      if (tensor != second_.weight && tensor->defined()) replace(*tensor, index_select(*tensor, 0, kept));
    }
    for (const Norm& each : norms_) *each.features = count;
    if (first_.convolution != nullptr) first_.convolution->out_channels = count;
    if (second_.convolution != nullptr) second_.convolution->in_channels = count;
  }

 private:
  struct Norm {
    std::array<Tensor<T>*, 4> tensors;
    std::int64_t* features;
  };

  template <class M>
  static M* as(nn::Module& module) {
    return typeid(module) == typeid(M) ? static_cast<M*>(&module) : nullptr;
  }

  template <class... Kinds>
  static bool is_one_of(const nn::Module& module) {
    return ((typeid(module) == typeid(Kinds)) || ...);
  }

  template <class Layer>
  bool add_norm(Layer& norm) {
    norms_.push_back({{&norm.weight, &norm.bias, &norm.running_mean, &norm.running_var}, &norm.num_features});
    return norm.num_features == units();
  }

  [[nodiscard]] std::int64_t units() const { return first_.weight->size(0); }

  End first_;
  End second_{};
  std::vector<Norm> norms_;
  bool holds_images_;
};

}  // namespace detail

namespace nn::prune {

/// Removes the least important fraction `amount` of the units that `first` outputs and `second` takes, keeping at least
/// one. Only elementwise ops may lie between the two. The layers get new, smaller parameters, so create the optimizer
/// afterwards.
/// @throws Error if the layers' sizes do not match, they are quantized or share a weight, or `amount` is not from 0 to
/// 1.
template <class T>
void remove_units(Linear<T>& first, Linear<T>& second, double amount) {
  using Span = detail::UnitSpan<T>;
  detail::refuse_if_tracing("pruning");
  if (first.is_quantized() || second.is_quantized())
    detail::fail({"remove_units: prune a model before it is quantized"});
  if (first.weight.is_same(second.weight)) detail::fail({"remove_units: the two layers share their weight"});
  Span span({&first.weight, &first.bias, nullptr});
  if (!span.end_at({&second.weight, &second.bias, nullptr}))
    detail::fail({"remove_units: the first layer makes ", first.out_features(), " units, and the second takes ",
                  second.in_features()});
  span.prune(amount);
}

/// The same for every pair of Linear or ungrouped Conv2d layers in `model` that have only activations, dropout, batch
/// norm, pooling, Upsample or Flatten between them.
/// @throws Error if there is no such pair, or an affected tensor is tied to another layer's.
template <class T>
void remove_units(Sequential<T>& model, double amount) {
  using Span = detail::UnitSpan<T>;
  detail::refuse_if_tracing("pruning");
  std::vector<Span> spans;
  std::optional<Span> open;
  for (const AnyModule<T>& layer : model) {
    if (const auto end = Span::End::of(layer.get())) {
      if (open && open->end_at(*end)) spans.push_back(*open);
      open.emplace(*end);
    } else if (open && !open->pass_through(layer.get())) {
      open.reset();
    }
  }
  if (spans.empty())
    detail::fail({"remove_units: no two Linear or Conv2d layers of this model have only per-unit layers between them"});
  const StateDict state = model.state_dict();
  for (const Span& span : spans) {
    for (const Tensor<T>* tensor : span.tensors()) {
      const auto shares = [&](const StateDict::Entry& entry) {
        return detail::may_share_memory(detail::view_of(entry.second), detail::view_of(*tensor));
      };
      if (!tensor->defined() || std::count_if(state.begin(), state.end(), shares) < 2) continue;
      const std::string& name = std::find_if(state.begin(), state.end(), shares)->first;
      detail::fail({"remove_units: ", name, " is tied to another layer's"});
    }
  }
  for (const Span& span : spans) span.prune(amount);
}

}  // namespace nn::prune
}  // namespace gradwell
