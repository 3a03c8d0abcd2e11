// Which items an epoch takes, and in what order.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "gradwell/ops/methods.hpp"
#include "gradwell/ops/random/multinomial.hpp"

namespace gradwell::data {

struct Sampler {
  std::int64_t size = 0;
  /// Gives an epoch's `size` indices. Its random numbers depend only on the loader's seed and the epoch.
  std::function<std::vector<std::int64_t>()> draw = {};
};

struct WeightedRandomSamplerOptions {
  bool replacement = true;
};

/// Draws item i with a chance in proportion to `weights[i]`.
struct WeightedRandomSampler : Sampler {
  template <class T>
  WeightedRandomSampler(const Tensor<T>& weights, std::int64_t num_samples,
                        const WeightedRandomSamplerOptions& options = {}) {
    if (weights.ndim() != 1)
      detail::fail({"WeightedRandomSampler: the weights must be a list, but have shape ", weights.shape()});
    size = num_samples;
    draw = [own = cast<double>(weights.detach().cpu().clone()), num_samples, options] {
      return multinomial(own, num_samples, {options.replacement}).to_vector();
    };
    const detail::OwnRandomNumbers unseen;
    (void)draw();  // so that bad weights fail here
  }

  template <class T = double>
  WeightedRandomSampler(const std::vector<T>& weights, std::int64_t num_samples,
                        const WeightedRandomSamplerOptions& options = {})
      : WeightedRandomSampler(tensor<T>(weights, {weights.size()}), num_samples, options) {}
};

}  // namespace gradwell::data
