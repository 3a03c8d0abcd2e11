// Data sets. A data set is any type with `size()`, and with `get(index)` or `operator[]`.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace data {

/// An input and its target: one item of a data set, or a batch of items.
template <class Input = float, class Target = std::int64_t>
struct Example {
  Tensor<Input> input;    ///< what the model reads
  Tensor<Target> target;  ///< what it should predict
};

/// Deduces the element types from the two tensors.
template <class Input, class Target>
Example(Tensor<Input>, Tensor<Target>) -> Example<Input, Target>;

/// A data set held in two tensors. Item i is row i of both.
template <class Input = float, class Target = std::int64_t>
struct TensorDataset {
  /// Shares the tensors' memory.
  /// @throws Error unless both have a first dimension, of the same size.
  TensorDataset(Tensor<Input> all_inputs, Tensor<Target> all_targets)
      : inputs(std::move(all_inputs)), targets(std::move(all_targets)) {
    (void)size();
  }

  /// The number of items.
  /// @throws Error if the first sizes of `inputs` and `targets` differ.
  [[nodiscard]] std::int64_t size() const {
    if (inputs.ndim() == 0 || targets.ndim() == 0 || inputs.size(0) != targets.size(0)) {
      detail::fail({"TensorDataset: inputs ", inputs.shape(), " and targets ", targets.shape(),
                    " must have the same first size"});
    }
    return inputs.size(0);
  }

  /// Views of row `index` of `inputs` and of `targets`.
  /// @throws Error if `index` is out of range.
  [[nodiscard]] Example<Input, Target> get(std::int64_t index) const { return {inputs[index], targets[index]}; }
  /// The same as `get(index)`.
  Example<Input, Target> operator[](std::int64_t index) const { return get(index); }

  Tensor<Input> inputs;    ///< [items, ...]
  Tensor<Target> targets;  ///< [items, ...]
};

}  // namespace data

namespace detail {

/// Whether an item can be read from a const data set, in which case several threads may read at once.
template <class Dataset>
inline constexpr bool has_const_get = requires(const Dataset& dataset) {
  dataset.get(dataset.size());
}
|| (
       !requires(Dataset & dataset) { dataset.get(dataset.size()); } &&
       requires(const Dataset& dataset) { dataset[dataset.size()]; });

template <class Dataset>
auto get_item(Dataset& dataset, std::int64_t index) {
  const auto position = static_cast<decltype(dataset.size())>(index);
  if constexpr (requires { dataset.get(position); }) {
    return dataset.get(position);
  } else {
    return dataset[position];
  }
}

}  // namespace detail
}  // namespace gradwell
