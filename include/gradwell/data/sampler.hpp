// Samplers, which choose the items of an epoch and their order.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "gradwell/ops/methods.hpp"
#include "gradwell/ops/random/multinomial.hpp"

namespace gradwell::data {

/// Chooses the items of each epoch, as `DataLoaderOptions::sampler`. One with no `draw` has no effect.
struct Sampler {
  std::int64_t size = 0;  ///< the number of indices in an epoch
  /// Returns an epoch's `size` indices into the data set. The random numbers that it draws depend only on the loader's
  /// seed and the epoch.
  std::function<std::vector<std::int64_t>()> draw = {};
};

/// Options of `WeightedRandomSampler`.
struct WeightedRandomSamplerOptions {
  bool replacement = true;  ///< lets an epoch draw the same item more than once
};

/// A sampler that draws item i with a probability proportional to `weights[i]`.
struct WeightedRandomSampler : Sampler {
  /// Copies the weights.
  /// @param weights  One for each item, as a 1-D tensor or a vector. They need not sum to 1.
  /// @param num_samples  The number of items in an epoch.
  /// @throws Error if `weights` is not 1-D, or if `multinomial` rejects the arguments.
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
