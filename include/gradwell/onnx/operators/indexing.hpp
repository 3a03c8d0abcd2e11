// Gathers, scatters and selections.
#pragma once

#include <charconv>
#include <numeric>

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

inline Indices as_indices(const AnyTensor& given) {
  if (given.is_floating_point()) fail({"indices must be integers, but hold ", given.dtype()});
  return typed<std::int64_t>(in(DType::int64, given));
}

/// Negative ones count from the end. Those out of range stay so, and as they were given.
inline Indices from_front(const AnyTensor& given, std::int64_t size) {
  const Indices indices = as_indices(given);
  return where((indices < 0) & (indices >= -size), indices + size, indices);
}

/// Only the exporter's record of the original call has it: `aten.embedding.default](args = (%weight, %ids, 0)`.
inline std::optional<std::int64_t> padding_index(std::string_view origin) {
  const std::size_t start = origin.find("aten.embedding.default](args = (");
  if (start == std::string_view::npos) return {};
  const std::size_t second = origin.find(", ", start);
  const std::size_t third = second == std::string_view::npos ? second : origin.find(", ", second + 1);
  std::int64_t index = -1;
  if (third != std::string_view::npos) std::from_chars(origin.data() + third + 2, origin.data() + origin.size(), index);
  return index >= 0 ? std::optional(index) : std::nullopt;
}

inline void run_gather(Call& call) {
  if (const QuantizedWeight<float>* table = call.value(0).quantized)
    return call.give(table->look_up(*table, from_front(call[1], table->values.size(0))));
  const AnyTensor& x = call[0];
  const int axis = call.axis(0);
  if (call.is_constant(1) && call.peek(1).ndim() == 0) return call.give(select(x, axis, call.one_int(1)));
  const Indices indices = from_front(call[1], x.size(axis));
  if (axis == 0 && x.ndim() == 2) return call.give(embedding(indices, x, {padding_index(call.node.origin)}));
  Shape shape = x.shape();
  shape.erase(axis);
  for (int dim = 0; dim < indices.ndim(); ++dim) shape.insert(axis + dim, indices.size(dim));
  call.give(reshape(index_select(x, axis, flatten(indices)), shape));
}

/// Tuples [..., k] of indices into the dimensions of `shape` from `first` on, as places among those k, flattened. A
/// tuple that is out of range gives -1, which the gather or scatter then refuses.
inline Indices flat_places(const AnyTensor& tuples, const Shape& shape, std::int64_t first) {
  const Shape sizes = tuples.shape();
  if (sizes.empty() || first + sizes[-1] > shape.ndim()) fail({"the indices ", sizes, " do not fit shape ", shape});
  Indices places = zeros<std::int64_t>(Shape(sizes.begin(), sizes.end() - 1), tuples.device());
  for (std::int64_t i = 0; i < sizes[-1]; ++i) {
    const std::int64_t size = shape[first + i];
    const Indices own = from_front(select(tuples, -1, i), size);
    places = where((places < 0) | (own < 0) | (own >= size), -1, places * size + own);
  }
  return places;
}

inline void run_gather_nd(Call& call) {
  const Shape n = call[0].shape();
  const std::int64_t batch_dims = call.integer("batch_dims", 0);
  if (batch_dims < 0 || batch_dims >= call[1].ndim()) fail({"batch_dims is out of range: ", batch_dims});
  Indices places = flat_places(call[1], n, batch_dims);
  const std::int64_t last = batch_dims + call[1].size(-1);
  Shape shape = places.shape();
  if (batch_dims > 0) {
    Shape leading = each_axis(shape.ndim(), 1);
    std::copy_n(n.begin(), batch_dims, leading.begin());
    const Indices starts = reshape(arange<std::int64_t>(product_of(n, 0, batch_dims), call.device), leading);
    places = where(places < 0, -1, places + starts * product_of(n, batch_dims, last));
    shape = places.shape();
  }
  for (std::int64_t dim = last; dim < n.ndim(); ++dim) shape.push_back(n[dim]);
  const AnyTensor rows = reshape(call[0], {product_of(n, 0, last), product_of(n, last, n.ndim())});
  call.give(reshape(index_select(rows, 0, flatten(places)), shape));
}

inline AnyTensor scattered(const Call& call, const AnyTensor& x, int axis, const Indices& places,
                           const AnyTensor& updates) {
  const std::string_view how = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (how == "none") return scatter(x, axis, places, updates);
  if (x.dtype() == DType::boolean) {
    const char* const extreme = how == "add" || how == "max" ? "amax" : "amin";
    return scatter_reduce(cast<std::uint8_t>(x), axis, places, cast<std::uint8_t>(updates), extreme) != 0;
  }
  if (how == "add") return scatter_add(x, axis, places, updates);
  if (how == "mean") return scatter_reduce(x, axis, places, updates, "mean");
  return scatter_reduce(x, axis, places, updates, how == "mul" ? "prod" : how == "max" ? "amax" : "amin");
}

inline void run_scatter_elements(Call& call) {
  const int axis = call.axis(0);
  call.give(scattered(call, call[0], axis, from_front(call[1], call[0].size(axis)), call[2]));
}

inline void run_scatter_nd(Call& call) {
  const Shape n = call[0].shape();
  const Indices places = flat_places(call[1], n, 0);
  const std::int64_t last = call[1].size(-1);
  const Shape rows{places.numel(), product_of(n, last, n.ndim())};
  call.give(reshape(scattered(call, reshape(call[0], {product_of(n, 0, last), rows[1]}), 0,
                              expand(reshape(places, {rows[0], 1}), rows), reshape(call[2], rows)),
                    n));
}

inline void run_tensor_scatter(Call& call) {
  const int axis = call.axis(-2);
  const std::int64_t ndim = call[0].ndim();
  AnyTensor places = along(arange<std::int64_t>(call[1].size(axis), call.device), axis, ndim);
  if (call.has(2)) places = places + along(as_indices(call[2]), 0, ndim);
  if (call.choice("mode", {"linear", "circular"}) == "circular") places = places % call[0].size(axis);
  call.give(scatter(call[0], axis, expand(places, call[1].shape()), call[1]));
}

inline void run_one_hot(Call& call) {
  const std::int64_t depth = call.one_int(1);
  const Shape all = each_axis(static_cast<int>(call[0].ndim()) + 1, 1);
  const int axis = wrap_dim("axis", call.integer("axis", -1), all);
  const Indices labels = unsqueeze(from_front(in(DType::int64, call[0]), depth), axis);
  const AnyTensor classes = along(arange<std::int64_t>(depth, call.device), axis, all.ndim());
  call.give(where(labels == classes, select(call[2], 0, 1), select(call[2], 0, 0)));
}

inline void run_reverse_sequence(Call& call) {
  const std::int64_t time = call.integer("time_axis", 0);
  const std::int64_t ndim = call[0].ndim();
  const AnyTensor steps = along(arange<std::int64_t>(call[0].size(time), call.device), time, ndim);
  const AnyTensor lengths = along(as_indices(call[1]), call.integer("batch_axis", 1), ndim);
  call.give(gather(call[0], time, expand(where(steps < lengths, lengths - 1 - steps, steps), call[0].shape())));
}

inline void run_compress(Call& call) {
  call.reads_elements = true;
  const Indices kept = flatten(nonzero(flatten(call[1])));
  call.give(call.has("axis") ? index_select(call[0], call.axis(0), kept) : index_select(flatten(call[0]), 0, kept));
}

inline void run_non_zero(Call& call) {
  call.reads_elements = true;
  call.give(transpose(nonzero(call[0]), 0, 1));
}

inline void run_unique(Call& call) {
  call.reads_elements = true;
  const AnyTensor x = detach(call.has("axis") ? call[0] : flatten(call[0]));
  const int axis = call.has("axis") ? call.axis(0) : 0;
  const auto [values, inverse, counts] = unique(x, {.return_inverse = true, .return_counts = true, .dim = axis});
  const Indices firsts = scatter_reduce(full_like(counts, x.size(axis)), 0, inverse,
                                        arange<std::int64_t>(x.size(axis), call.device), "amin");
  const Indices order = call.flag("sorted", true) ? arange<std::int64_t>(counts.numel(), call.device) : argsort(firsts);
  call.give(index_select(values, axis, order));
  call.set(1, index_select(firsts, 0, order));
  call.set(2, index_select(argsort(order), 0, inverse));
  call.set(3, index_select(counts, 0, order));
}

inline void run_top_k(Call& call) {
  const std::int64_t k = call.has(1) ? call.one_int(1) : call.required("k").integer;
  const auto [values, indices] = topk(call[0], k, call.axis(-1), {.largest = call.flag("largest", true)});
  call.give(values);
  call.set(1, indices);
}

inline Operators indexing_operators() {
  constexpr auto gather_elements = [](Call& call) {
    call.give(gather(call[0], call.axis(0), from_front(call[1], call[0].size(call.axis(0)))));
  };
  return {
      {"Compress", {&run_compress, "axis"}},
      {"Gather", {&run_gather, "axis"}},
      {"GatherElements", {gather_elements, "axis"}},
      {"GatherND", {&run_gather_nd, "batch_dims"}},
      {"NonZero", {&run_non_zero}},
      {"OneHot", {&run_one_hot, "axis", 0, inputs<0, 1, 2>}},
      {"ReverseSequence", {&run_reverse_sequence, "batch_axis time_axis"}},
      {"Scatter", {&run_scatter_elements, "axis"}},
      {"ScatterElements", {&run_scatter_elements, "axis reduction"}},
      {"ScatterND", {&run_scatter_nd, "reduction"}},
      {"TensorScatter", {&run_tensor_scatter, "axis mode"}},
      {"TopK", {&run_top_k, "axis k largest sorted"}},
      {"Unique", {&run_unique, "axis sorted"}},
  };
}

}  // namespace gradwell::detail::onnx
