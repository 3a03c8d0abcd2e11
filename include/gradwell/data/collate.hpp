// Collation: combining a data set's items into a batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "gradwell/data/dataset.hpp"
#include "gradwell/tensor/fields.hpp"

namespace gradwell {
namespace detail {

using Indices = std::span<const std::int64_t>;

/// Stacks `row(0)`, `row(1)`, ... along a new first dimension. `indices` gives their count, and their numbers for
/// errors.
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
    assign(sliced("select", batch, {0, static_cast<std::int64_t>(i), 1, 1, true}), item);
  }
  return batch;
}

GRADWELL_FUNCTION AnyTensor take_rows(const AnyTensor& source, Indices indices) {
  const View& view = view_of(source);
  Layout one_row = view;
  one_row.erase(0);
  if (!is_row_major(one_row) || needs_grad(source)) {
    return stack_items(indices, [&](std::size_t i) { return sliced("select", source, {0, indices[i], 1, 1, true}); });
  }
  const Tensor<std::int64_t> rows =
      from_host<std::int64_t>(std::ssize(indices), {indices.size()}, source.device(),
                              [&](std::int64_t* to) { std::copy(indices.begin(), indices.end(), to); });
  Shape shape = view.sizes;
  shape[0] = rows.numel();
  AnyTensor batch = allocate("DataLoader", view.type(), shape, view.backend());
  launch<ops::TakeRows, AnyType>(batch.dtype(), {.output = writes(batch), .source = reads(view), .rows = reads(rows)});
  return batch;
}

/// Collates `field(item)` over all items. Tensors are stacked. Numbers become a tensor: bool stays bool, integers
/// become int64 and the rest float. Values of any other type are collected in a vector.
template <class Item, class Getter>
auto collate_field(const std::vector<Item>& items, Indices indices, const Getter& field) {
  using Field = std::remove_cvref_t<decltype(field(items[0]))>;
  if constexpr (is_typed_tensor<Field>) {
    return typed<typename Field::value_type>(stack_items(indices, [&](std::size_t i) { return field(items[i]); }));
  } else if constexpr (Scalar<Field>) {
    using T = std::conditional_t<std::same_as<Field, bool>, bool,
                                 std::conditional_t<std::integral<Field>, std::int64_t, float>>;
    return from_host<T>(std::ssize(items), {items.size()}, {}, [&](T* to) {
      for (const Item& item : items) *to++ = fill_element("DataLoader", field(item), dtype_of<T>).template as<T>();
    });
  } else {
    std::vector<Field> values;
    values.reserve(items.size());
    for (const Item& item : items) values.push_back(field(item));
    return values;
  }
}

/// Collates each field. A struct of tensors gives the same struct, a pair of tensors or numbers gives an Example, and
/// anything else gives a tuple.
template <class Item, std::size_t... i>
auto collate_fields(const std::vector<Item>& items, Indices indices, std::index_sequence<i...> /*fields*/) {
  using Fields = decltype(fields_of(items[0]));
  std::tuple batch{collate_field(
      items, indices, [](const Item& item) -> auto& { return std::get<i>(fields_of(item)); })...};
  if constexpr (std::is_aggregate_v<Item> &&
                (is_typed_tensor<std::remove_cvref_t<std::tuple_element_t<i, Fields>>> && ...)) {
    return Item{std::get<i>(batch)...};
  } else if constexpr (sizeof...(i) == 2 && (is_typed_tensor<std::tuple_element_t<i, decltype(batch)>> && ...)) {
    return data::Example{std::get<i>(batch)...};
  } else {
    return batch;
  }
}

/// Tag that selects the default collation.
struct StackFields {};

template <class Item>
auto stack_fields(const std::vector<Item>& items, Indices indices) {
  if constexpr (TensorOrScalar<Item> || std::same_as<Item, std::string>) {
    return collate_field(items, indices, [](const Item& item) -> const Item& { return item; });
  } else {
    return collate_fields(items, indices, std::make_index_sequence<std::tuple_size_v<decltype(fields_of(items[0]))>>{});
  }
}

/// True only for TensorDataset itself, whose rows can be gathered without calling `get`. A derived class may define its
/// own `get`.
template <class Dataset>
inline constexpr bool is_tensor_dataset = false;
template <class Input, class Target>
inline constexpr bool is_tensor_dataset<data::TensorDataset<Input, Target>> = true;

/// A batch's position in a run. It seeds the random numbers that the batch's items draw.
struct BatchPlace {
  std::uint64_t seed;
  std::uint64_t epoch;
  std::size_t first;
};

template <class Dataset, class Collate>
auto make_batch(Dataset& dataset, Indices indices, const Collate& collate, const BatchPlace& place) {
  if constexpr (is_tensor_dataset<std::remove_const_t<Dataset>> && std::same_as<Collate, StackFields>) {
    return decltype(dataset.get(0)){{take_rows(dataset.inputs, indices), {}},
                                    {take_rows(dataset.targets, indices), {}}};
  } else {
    std::vector<decltype(get_item(dataset, 0))> items;
    items.reserve(indices.size());
    OwnRandomNumbers random;
    for (const std::int64_t index : indices) {
      random.restart(place.seed, place.epoch, place.first + items.size() + 1);
      items.push_back(get_item(dataset, index));
    }
    if constexpr (std::same_as<Collate, StackFields>) {
      return stack_fields(items, indices);
    } else {
      return collate(std::move(items));
    }
  }
}

}  // namespace detail

/// Options of `pad_sequence`.
struct PadSequenceOptions {
  bool batch_first = false;            ///< gives [batch, longest, ...] instead of [longest, batch, ...]
  double padding_value = 0;            ///< the value of the added elements
  std::string padding_side = "right";  ///< "right" pads after each sequence, and "left" before it
};

/// Pads sequences to the length of the longest, and stacks them.
/// @param sequences  Each is [length, ...], and only the length may differ.
/// @return [longest, batch, ...], or [batch, longest, ...] with `batch_first`.
/// @throws Error if there are no sequences, their shapes do not match, or `padding_side` is unknown.
template <class T>
Tensor<T> pad_sequence(const std::vector<Tensor<T>>& sequences, const PadSequenceOptions& options = {}) {
  using namespace detail;
  if (sequences.empty()) fail({"pad_sequence: there are no sequences"});
  const bool on_left = options.padding_side == "left";
  if (!on_left && options.padding_side != "right")
    fail({"pad_sequence: padding_side must be right or left, but is \"", options.padding_side, "\""});
  Shape shape = sequences[0].shape();
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    const Shape& own = sizes_of(sequences[i]);
    if (own.empty() || without_dims(own, 1U) != without_dims(shape, 1U)) {
      fail({"pad_sequence: sequence ", i, " has shape ", own, ", and sequence 0 has shape ", sequences[0].shape(),
            ": they need a first size, and only that may differ"});
    }
    shape[0] = std::max(shape[0], own[0]);
  }
  std::vector<Tensor<T>> padded;
  Shape before = shape;
  std::fill(before.begin(), before.end(), 0);
  for (const Tensor<T>& sequence : sequences) {
    before[0] = on_left ? shape[0] - sequence.size(0) : 0;
    padded.push_back(pad_with_constant(sequence, before, shape, options.padding_value));
  }
  return stack(padded, options.batch_first ? 0 : 1);
}

template <class T>
Tensor<T> pad_sequence(std::initializer_list<Tensor<T>> sequences, const PadSequenceOptions& options = {}) {
  return pad_sequence(std::vector(sequences), options);
}

namespace data {
using gradwell::pad_sequence;
}
namespace nn::utils::rnn {
using gradwell::pad_sequence;  // NOLINT(misc-unused-using-decls)
}

}  // namespace gradwell
