#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "gradwell/nn/call.hpp"

namespace gradwell::optim {

/// Options of `AveragedModel`.
struct AveragedModelOptions {
  std::optional<double> decay = {};  ///< for an exponential average, such as 0.999; if empty, a plain mean
  bool use_buffers = false;          ///< average the floating buffers too, instead of copying them
};

/// A second model, whose weights are a moving average of another's. The first update copies them.
template <std::derived_from<nn::Module> Model>
class AveragedModel : public nn::Callable<AveragedModel<Model>> {
  using Count = std::int64_t;
  using Share = double;

 public:
  /// Takes ownership of `model`, which holds the average. It must have the trained model's structure and device. If the
  /// trained model has a half type, build this one in float.
  /// @throws Error if `decay` is not from 0 to 1, or if `model` has a half type and `decay` is unset or above 0.9.
  explicit AveragedModel(Model&& model, const AveragedModelOptions& options = {})
      : module(std::move(model)), options_(options) {
    const double decay = options.decay.value_or(0);
    if (!(decay >= 0 && decay <= 1)) detail::fail({"AveragedModel: decay must lie from 0 to 1, but is ", decay});
    const std::vector<AnyTensor> weights = module.parameters();
    for (const AnyTensor& weight : weights) {
      if (!detail::is_half(weight.dtype()) || options.decay.value_or(1) <= 0.9) continue;
      detail::fail(
          {"AveragedModel: an average's small steps round away in ", weight.dtype(), ": give it a model in float"});
    }
    n_averaged = zeros<Count>({}, weights.empty() ? Device{} : weights[0].device());
  }

  /// An average with the same settings, for `nn::clone` to fill.
  [[nodiscard]] AveragedModel clone_structure() const { return AveragedModel(detail::structure_of(module), options_); }

  /// Folds the current parameters of `model` into the average. Buffers are copied, unless `use_buffers` is set.
  /// @throws Error if its tensors' names, shapes or types do not match.
  void update_parameters(const nn::Module& model) {
    const NoGrad no_grad;
    const auto parameters = paired(module.named_parameters(), model.named_parameters());
    const auto buffers = paired(module.named_buffers(), model.named_buffers());
    // The interpolation weight is computed on the device, so that an update never synchronizes with it.
    const Tensor<Share> count = cast<Share>(n_averaged);
    const Tensor<Share> share = options_.decay ? where(count == 0, count + 1, 1 - *options_.decay) : 1 / (count + 1);
    for (const auto& [own, other] : parameters) move_towards(own, other, share);
    for (const auto& [own, other] : buffers) {
      options_.use_buffers ? move_towards(own, other, share) : take(own, other);
    }
    n_averaged.add_(1);
  }

  /// Calls the averaged model, with its hooks.
  template <class... Arguments>
  nn::CallResult<Model, Arguments...> forward(Arguments&&... arguments) {
    return nn::call(module, std::forward<Arguments>(arguments)...);
  }

  void members(nn::Members& list) override {
    list.buffer("n_averaged", n_averaged);
    list.module("module", module);
  }

  Model module;              ///< holds the averaged weights
  Tensor<Count> n_averaged;  ///< a scalar: the number of updates so far

 private:
  static std::vector<std::pair<AnyTensor, AnyTensor>> paired(const StateDict& own, const StateDict& other) {
    if (own.size() != other.size())
      detail::fail({"AveragedModel: the model has ", other.size(), " tensors where the average has ", own.size()});
    std::vector<std::pair<AnyTensor, AnyTensor>> pairs;
    for (const auto& [name, tensor] : own) {
      const auto fits = [type = tensor.dtype()](DType given) {
        return given == type || (type == DType::float32 && detail::is_half(given));
      };
      if (!other.contains(name) || other.at(name).shape() != tensor.shape() || !fits(other.at(name).dtype())) {
        detail::fail({"AveragedModel: the model has no ", tensor.dtype(), " \"", name, "\" of shape ", tensor.shape()});
      }
      pairs.emplace_back(tensor, other.at(name));
    }
    return pairs;
  }

  static void move_towards(const AnyTensor& own, const AnyTensor& other, const Tensor<Share>& share) {
    const auto blend = [&]<class T>(const Tensor<T>& part) {
      const auto average = in_type(own, dtype_of<T>).template as<T>();
      const auto target = in_type(other, dtype_of<T>).template as<T>().to(own.device());
      take(own, where(part == 1, target, average + (target - average) * part));
    };
    if (own.is_complex()) detail::fail({"AveragedModel: it cannot average ", own.dtype(), detail::keep_as_pairs});
    if (!detail::is_floating(own.dtype())) return take(own, other);
    own.dtype() == DType::float64 ? blend(share.to(own.device())) : blend(cast<float>(share).to(own.device()));
  }

  static AnyTensor in_type(const AnyTensor& tensor, DType dtype) { return detail::in_type<Share>(tensor, dtype); }
  static void take(const AnyTensor& own, const AnyTensor& value) { detail::assign(own, in_type(value, own.dtype())); }

  AveragedModelOptions options_;
};

}  // namespace gradwell::optim
