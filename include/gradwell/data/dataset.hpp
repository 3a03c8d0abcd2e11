// Data sets, and the making of a batch from one.
//
// A data set has `size()`, and `get(index)` or `operator[]`. An item is an Example, a pair or one tensor.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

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

using Indices = std::span<const std::int64_t>;

/// `row(i)` gives each of the `indices.size()` tensors to stack.
template <class Row>
AnyTensor stack_items(Indices indices, const Row& row) {
  const AnyTensor first = row(0);
  Shape shape = sizes_of(first);
  shape.insert(0, std::ssize(indices));
  AnyTensor batch = allocate("DataLoader", view_of(first).type(), shape, view_of(first).backend());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const AnyTensor item = row(i);
    if (sizes_of(item) != sizes_of(first)) {
      fail({"DataLoader: item ", indices[i], " has shape ", sizes_of(item), ", but item ", indices[0],
            " of the same batch has shape ", sizes_of(first)});
    }
    assign(cut_out("select", batch, {0, static_cast<std::int64_t>(i), 1, 1, true}), item);
  }
  return batch;
}

inline AnyTensor take_rows(const AnyTensor& source, Indices indices) {
  const View& view = view_of(source);
  Layout one_row = view;
  one_row.erase(0);
  if (!is_row_major(one_row) || is_recording(source)) {
    return stack_items(indices, [&](std::size_t i) { return cut_out("select", source, {0, indices[i], 1, 1, true}); });
  }
  const Tensor<std::int64_t> rows =
      from_host<std::int64_t>(std::ssize(indices), {indices.size()}, source.device(),
                              [&](std::int64_t* to) { std::copy(indices.begin(), indices.end(), to); });
  Shape shape = view.sizes;
  shape[0] = rows.numel();
  AnyTensor batch = allocate("DataLoader", view.type(), shape, view.backend());
  launch("take_rows", &cpu::take_rows_kernel<>, {writes(batch), reads(view), reads(rows)});
  return batch;
}

template <class Dataset>
auto get_item(Dataset& dataset, std::int64_t index) {
  const auto position = static_cast<decltype(dataset.size())>(index);
  if constexpr (requires { dataset.get(position); }) {
    return dataset.get(position);
  } else {
    return dataset[position];
  }
}

template <class Input, class Target>
data::Example<Input, Target> take_batch(const data::TensorDataset<Input, Target>& dataset, Indices indices) {
  return {typed<Input>(take_rows(dataset.inputs, indices)), typed<Target>(take_rows(dataset.targets, indices))};
}

/// A field of an item, as a tensor. Integers become int64 labels, and other numbers float.
template <class Field>
auto field_tensor(const Field& field) {
  static_assert(TensorOrScalar<Field>, "gradwell: a data set's items must be made of tensors and numbers");
  if constexpr (is_tensor<Field>) {
    return field;
  } else {
    return tensor<std::conditional_t<std::integral<Field>, std::int64_t, float>>(field);
  }
}

template <class Dataset>
auto collate(Dataset& dataset, Indices indices) {
  using Item = decltype(get_item(dataset, 0));
  List<Item> items;
  items.reserve(indices.size());
  for (const std::int64_t index : indices) items.push_back(get_item(dataset, index));
  const auto stack = [&](const auto& field) {
    using T = typename decltype(field(items[0]))::value_type;
    return typed<T>(stack_items(indices, [&](std::size_t i) { return field(items[i]); }));
  };
  if constexpr (is_tensor<Item>) {
    return stack([](const Item& item) { return item; });
  } else {
    return data::Example{stack([](const Item& item) {
                           const auto& [input, target] = item;
                           return field_tensor(input);
                         }),
                         stack([](const Item& item) {
                           const auto& [input, target] = item;
                           return field_tensor(target);
                         })};
  }
}

template <class Dataset>
inline constexpr bool is_tensor_dataset = false;
template <class Input, class Target>
inline constexpr bool is_tensor_dataset<data::TensorDataset<Input, Target>> = true;

/// A class derived from TensorDataset may have its own `get`, so only the class itself skips that.
template <class Dataset>
auto make_batch(Dataset& dataset, Indices indices) {
  if constexpr (is_tensor_dataset<std::remove_const_t<Dataset>>) {
    return take_batch(dataset, indices);
  } else {
    return collate(dataset, indices);
  }
}

}  // namespace detail
}  // namespace gradwell
