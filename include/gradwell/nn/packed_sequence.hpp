// Sequences of different lengths, stored without padding, for the recurrent layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/ops/methods.hpp"

namespace gradwell {
namespace nn::utils::rnn {

/// A batch of sequences, ordered from the longest to the shortest and stored one time step after another.
template <class T = float>
struct PackedSequence {
  Tensor<T> data;                              ///< [the sum of the lengths, ...]
  Tensor<std::int64_t> batch_sizes;            ///< on the CPU: how many sequences reach each time step
  Tensor<std::int64_t> sorted_indices = {};    ///< each sequence's index in the given batch; undefined if it was sorted
  Tensor<std::int64_t> unsorted_indices = {};  ///< the inverse of that permutation

  /// The same sequences with `data` and the indices on `device`.
  [[nodiscard]] PackedSequence to(Device device) const {
    if (!sorted_indices.defined()) return {data.to(device), batch_sizes};
    return {data.to(device), batch_sizes, sorted_indices.to(device), unsorted_indices.to(device)};
  }
};

/// Options of `pack_padded_sequence`.
struct PackPaddedSequenceOptions {
  bool batch_first = false;    ///< the input is [batch, length, ...], not [length, batch, ...]
  bool enforce_sorted = true;  ///< the lengths must not increase; if off, the sequences are sorted here
};

/// Options of `pack_sequence`.
struct PackSequenceOptions {
  bool enforce_sorted = true;  ///< the lengths must not increase; if off, the sequences are sorted here
};

/// Options of `pad_packed_sequence`.
struct PadPackedSequenceOptions {
  bool batch_first = false;                       ///< gives [batch, length, ...], not [length, batch, ...]
  double padding_value = 0;                       ///< the value after each sequence's end
  std::optional<std::int64_t> total_length = {};  ///< the result's length; by default the longest sequence's
};

}  // namespace nn::utils::rnn

namespace detail {

template <class T>
Tensor<std::int64_t> indices_beside(const std::vector<std::int64_t>& values, const Tensor<T>& model) {
  return tensor<Lazy<std::int64_t, T>>(values, {values.size()}, model.device());
}

/// Gathers from `rows`, in which step `time` of sequence `sample` is number `row_of(time, sample)`.
template <class T, class RowOf>
nn::utils::rnn::PackedSequence<T> pack_rows(const char* op, const Tensor<T>& rows,
                                            const std::vector<std::int64_t>& lengths, bool enforce_sorted,
                                            const RowOf& row_of) {
  std::vector<std::int64_t> order(lengths.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 1) fail({op, ": each length must be 1 or more, but sequence ", i, " has ", lengths[i]});
    if (enforce_sorted && i > 0 && lengths[i] > lengths[i - 1]) {
      fail({op, ": the lengths must not increase, but ", lengths[i - 1], " comes before ", lengths[i],
            ": pass {.enforce_sorted = false}"});
    }
    order[i] = static_cast<std::int64_t>(i);
  }
  std::stable_sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) { return lengths[a] > lengths[b]; });
  std::vector<std::int64_t> picked;
  std::vector<std::int64_t> batch_sizes(lengths[order[0]]);
  for (std::int64_t time = 0; time < std::ssize(batch_sizes); ++time) {
    for (const std::int64_t sample : order) {
      if (lengths[sample] <= time) break;
      picked.push_back(row_of(time, sample));
      ++batch_sizes[time];
    }
  }
  nn::utils::rnn::PackedSequence<T> packed{index_select(rows, 0, indices_beside(picked, rows)),
                                           tensor<Lazy<std::int64_t, T>>(batch_sizes, {batch_sizes.size()})};
  if (enforce_sorted) return packed;
  std::vector<std::int64_t> inverse(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<std::int64_t>(i);
  packed.sorted_indices = indices_beside(order, rows);
  packed.unsorted_indices = indices_beside(inverse, rows);
  return packed;
}

/// The fields are public, so they may not belong together.
template <class T>
std::vector<std::int64_t> checked_batch_sizes(const char* op, const nn::utils::rnn::PackedSequence<T>& sequence) {
  std::vector<std::int64_t> sizes = sequence.batch_sizes.to_vector();
  const std::int64_t rows = sequence.data.ndim() > 0 ? sequence.data.size(0) : 0;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 1 || sizes[i] > (i > 0 ? sizes[i - 1] : rows))
      fail({op, ": batch_sizes must fall from at most ", rows, " to at least 1, but step ", i, " has ", sizes[i]});
    total += sizes[i];
  }
  if (sizes.empty() || total != rows)
    fail({op, ": batch_sizes add up to ", total, ", which does not fit data of shape ", sequence.data.shape()});
  const auto fits = [&](const Tensor<std::int64_t>& order) {
    return sequence.sorted_indices.defined() ? order.defined() && order.shape() == Shape{sizes[0]} : !order.defined();
  };
  if (!fits(sequence.sorted_indices) || !fits(sequence.unsorted_indices))
    fail({op, ": sorted_indices and unsorted_indices must both be [", sizes[0], "], or both be undefined"});
  return sizes;
}

}  // namespace detail

namespace nn::utils::rnn {

/// Packs a padded batch, leaving out what follows each sequence's end.
/// @param input  [length, batch, ...], or [batch, length, ...] with `batch_first`.
/// @param lengths  One for each sequence: a braced list, a vector or a tensor.
/// @param options  The input's layout, and whether it must be sorted already.
/// @throws Error unless each length is from 1 to the input's, or if they increase under `enforce_sorted`.
template <class T>
PackedSequence<T> pack_padded_sequence(const Tensor<T>& input, const std::vector<std::int64_t>& lengths,
                                       const PackPaddedSequenceOptions& options = {}) {
  const char* op = "pack_padded_sequence";
  const std::int64_t time_dim = options.batch_first ? 1 : 0;
  if (input.ndim() < 2 || lengths.empty() || input.size(1 - time_dim) != std::ssize(lengths)) {
    detail::fail({op, ": ", lengths.size(), " lengths do not fit the input ", input.shape(), ", taken as ",
                  options.batch_first ? "[batch, length, ...]" : "[length, batch, ...]", " with a batch above 0"});
  }
  if (const std::int64_t longest = *std::max_element(lengths.begin(), lengths.end()); longest > input.size(time_dim))
    detail::fail(
        {op, ": a length is ", longest, ", but the input ", input.shape(), " has only ", input.size(time_dim)});
  return detail::pack_rows(op, flatten(input, 0, 1), lengths, options.enforce_sorted,
                           [&, inner = input.size(1)](std::int64_t time, std::int64_t sample) {
                             return options.batch_first ? sample * inner + time : time * inner + sample;
                           });
}

template <class T, class U>
PackedSequence<T> pack_padded_sequence(const Tensor<T>& input, const Tensor<U>& lengths,
                                       const PackPaddedSequenceOptions& options = {}) {
  if (lengths.ndim() != 1 || lengths.is_floating_point()) {
    detail::fail({"pack_padded_sequence: lengths must be integers in one dimension, but are ", lengths.dtype(), " ",
                  lengths.shape()});
  }
  return pack_padded_sequence(input, cast<std::int64_t>(lengths).to_vector(), options);
}

/// Packs sequences that are each [length, ...].
/// @throws Error if there are none, one is empty, their other sizes differ, or their lengths increase under
/// `enforce_sorted`.
template <class T>
PackedSequence<T> pack_sequence(const std::vector<Tensor<T>>& sequences, const PackSequenceOptions& options = {}) {
  if (sequences.empty()) detail::fail({"pack_sequence: there are no sequences"});
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> starts{0};
  for (const Tensor<T>& sequence : sequences) {
    lengths.push_back(sequence.size(0));
    starts.push_back(starts.back() + lengths.back());
  }
  return detail::pack_rows("pack_sequence", cat(sequences), lengths, options.enforce_sorted,
                           [&](std::int64_t time, std::int64_t sample) { return starts[sample] + time; });
}

template <class T>
PackedSequence<T> pack_sequence(std::initializer_list<Tensor<T>> sequences, const PackSequenceOptions& options = {}) {
  return pack_sequence(std::vector<Tensor<T>>(sequences), options);
}

/// The inverse of `pack_padded_sequence`: `auto [padded, lengths] = pad_packed_sequence(packed);`
/// @return The padded batch in its first order, and the lengths, on the CPU.
/// @throws Error if `total_length` is below the longest length, or the sequence's fields do not fit each other.
template <class T>
std::pair<Tensor<T>, Tensor<std::int64_t>> pad_packed_sequence(const PackedSequence<T>& sequence,
                                                               const PadPackedSequenceOptions& options = {}) {
  const char* op = "pad_packed_sequence";
  const std::vector<std::int64_t> sizes = detail::checked_batch_sizes(op, sequence);
  const std::int64_t batch = sizes[0];
  const std::int64_t length = options.total_length.value_or(std::ssize(sizes));
  if (length < std::ssize(sizes))
    detail::fail({op, ": total_length is ", length, ", but the longest sequence has ", sizes.size(), " steps"});
  const auto order =
      sequence.sorted_indices.defined() ? sequence.sorted_indices.to_vector() : std::vector<std::int64_t>();
  std::vector<std::int64_t> lengths(batch);
  const Tensor<T>& data = sequence.data;
  Shape shape = data.shape();
  // Each row of the result comes from `data`, or from one row of padding after it.
  std::vector<std::int64_t> sources(detail::count_elements(op, {length, batch}), shape[0]);
  for (std::int64_t time = 0, row = 0; time < std::ssize(sizes); ++time) {
    for (std::int64_t rank = 0; rank < sizes[time]; ++rank) {
      const std::int64_t sample = order.empty() ? rank : order[rank];
      if (sample < 0 || sample >= batch || lengths[sample]++ != time)
        detail::fail({op, ": sorted_indices is not a permutation of ", batch, " sequences"});
      sources[options.batch_first ? sample * length + time : time * batch + sample] = row++;
    }
  }
  shape[0] = 1;
  const Tensor<T> padding = detail::allocate_beside<T>(op, data, shape).fill_(options.padding_value);
  const Tensor<T> rows = index_select(cat({data, padding}), 0, detail::indices_beside(sources, data));
  shape[0] = options.batch_first ? length : batch;
  shape.insert(0, options.batch_first ? batch : length);
  return {reshape(rows, shape), tensor<detail::Lazy<std::int64_t, T>>(lengths, {batch})};
}

}  // namespace nn::utils::rnn
}  // namespace gradwell
