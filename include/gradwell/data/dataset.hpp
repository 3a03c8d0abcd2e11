// Data sets. One has `size()`, and `get(index)` or `operator[]`.
#pragma once

#include <cstdint>
#include <utility>

#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace data {

/// One item, or a batch of them.
template <class Input = float, class Target = std::int64_t>
struct Example {
  Tensor<Input> input;
  Tensor<Target> target;
};

template <class Input, class Target>
Example(Tensor<Input>, Tensor<Target>) -> Example<Input, Target>;

/// Item i is row i of both tensors.
template <class Input = float, class Target = std::int64_t>
struct TensorDataset {
  TensorDataset(Tensor<Input> all_inputs, Tensor<Target> all_targets)
      : inputs(std::move(all_inputs)), targets(std::move(all_targets)) {
    (void)size();
  }

  [[nodiscard]] std::int64_t size() const {
    if (inputs.ndim() == 0 || targets.ndim() == 0 || inputs.size(0) != targets.size(0)) {
      detail::fail({"TensorDataset: inputs ", inputs.shape(), " and targets ", targets.shape(),
                    " must have the same first size"});
    }
    return inputs.size(0);
  }

  [[nodiscard]] Example<Input, Target> get(std::int64_t index) const { return {inputs[index], targets[index]}; }
  Example<Input, Target> operator[](std::int64_t index) const { return get(index); }

  Tensor<Input> inputs;
  Tensor<Target> targets;
};

}  // namespace data

namespace detail {

/// Whether taking an item leaves the data set as it is, so that several threads may.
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
