// The ops that read or write by index, and the arithmetic that their back ends share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "gradwell/ops/axis.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell {

/// Options of `index_put_`.
struct IndexPutOptions {
  bool accumulate = false;  ///< adds the values, so that repeated indices add up
};

/// Options of `scatter_reduce`.
struct ScatterReduceOptions {
  bool include_self = true;  ///< whether an element that is written to takes part with its old value
};

/// Options of `index_add`.
struct IndexAddOptions {
  double alpha = 1;  ///< multiplies the source first
};

}  // namespace gradwell

namespace gradwell::detail {

/// The op that the user called, for errors. A GPU reports it as a number.
// clang-format off
#define GRADWELL_FOR_INDEXING_OPS(X) \
  X(gather) X(scatter) X(scatter_add) X(scatter_reduce) X(index_select) X(index) X(index_put_) X(index_add) \
  X(index_copy) X(index_fill) X(take_along_dim) X(embedding) X(embedding_bag) X(one_hot) X(nll_loss) \
  GRADWELL_FOR_VALUE_FAULTS(X)
/// What `refuse_any` can report. They come last.
#define GRADWELL_FOR_VALUE_FAULTS(X) \
  X(zero_divisor) X(negative_std) X(bad_probability) X(negative_variance) X(bad_quantile) X(short_source) \
  X(bad_offsets) X(unbounded_range) X(bad_sign) X(bad_logits)
// clang-format on

enum class IndexingOp : std::uint32_t {  // NOLINT(performance-enum-size): leaves no padding in the parameters
#define GRADWELL_ENUMERATOR(name) name,
  GRADWELL_FOR_INDEXING_OPS(GRADWELL_ENUMERATOR)
#undef GRADWELL_ENUMERATOR
};

inline const char* name_of(IndexingOp op) {
#define GRADWELL_NAME(name) #name,
  constexpr auto names = std::to_array({GRADWELL_FOR_INDEXING_OPS(GRADWELL_NAME)});
#undef GRADWELL_NAME
  return names[static_cast<std::size_t>(op)];
}

enum class ScatterReduction : std::uint8_t { amax, amin, prod };

struct IndexingParameters {
  IndexingOp op;
  int dim = 0;  ///< of the user's tensor, for errors
  bool adds = false;
  ScatterReduction reduction = {};  ///< for ScatterReduce
  Unused<2> unused = {};

  /// Whether negative indices count from the end, as they do only in Python-style indexing.
  [[nodiscard]] GRADWELL_HOST_DEVICE bool wraps() const {
    return op == IndexingOp::index || op == IndexingOp::index_put_ || op == IndexingOp::index_fill ||
           op == IndexingOp::take_along_dim;
  }

  /// The position that `index` names, or -1 if it is out of range.
  [[nodiscard]] GRADWELL_HOST_DEVICE std::int64_t place_of(std::int64_t index, std::int64_t length) const {
    const std::int64_t place = index < 0 && wraps() ? index + length : index;
    return place >= 0 && place < length ? place : -1;
  }
};

template <std::size_t indexed, std::size_t index>
ValidIndices positions_along(const Launch& launch) {
  const std::int64_t length = launch.view(indexed).sizes[1];
  return {index, launch.parameters.as<IndexingParameters>().wraps() ? -length : 0, length};
}

namespace ops {

/// All operands are [outer, length, inner], and the output is contiguous. `index` is int64, has the output's shape, and
/// names positions along the source's length.
struct Gather {
  GRADWELL_OPERANDS(output, source, index);
  using Parameters = IndexingParameters;
  GRADWELL_OP(.name = "gather", .types = all_types, .flops = &no_flops, .traffic_limit = output,
              .valid_indices = &positions_along<source, index>);
};

/// The reverse of Gather: `index` has the source's shape. Writes land in the index's order, so the last one wins. If
/// any index is out of range, nothing is written. It does not add in a half type.
struct Scatter {
  GRADWELL_OPERANDS(target, source, index);
  using Parameters = IndexingParameters;
  GRADWELL_OP(.name = "scatter", .types = all_types, .flops = &no_flops, .traffic_limit = source,
              .valid_indices = &positions_along<target, index>);
};

/// Like Scatter, but it combines each value with the one that is there.
struct ScatterReduce : Scatter {
  GRADWELL_OP(.name = "scatter_reduce", .types = float_types | DType::int64, .traffic_limit = source,
              .valid_indices = &positions_along<target, index>);

  /// NaN propagates, and integers wrap.
  template <class T>
  GRADWELL_HOST_DEVICE static T combine(ScatterReduction reduction, T old, T value) {
    using Factor = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    if (reduction == ScatterReduction::prod)
      return static_cast<T>(static_cast<Factor>(old) * static_cast<Factor>(value));
    if (__builtin_expect(value != value, 0)) return value;  // NOLINT(misc-redundant-expression)
    return reduction == ScatterReduction::amax ? (value > old ? value : old) : (value < old ? value : old);
  }
};

/// Row i of the output is the sum of the rows of `weight` that `rows` names, from `offsets[i]` up to `offsets[i + 1]`,
/// each times its entry of `scales` if there are any. All are contiguous.
struct SumRows {
  GRADWELL_OPERANDS(output, weight, rows, offsets, scales);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "embedding_bag", .types = float_types, .checks_values = true, .is_optional = true);
};

/// Copies whole rows, which are contiguous, to a contiguous [n, ...]. `rows` is a contiguous int64 [n].
struct TakeRows {
  GRADWELL_OPERANDS(output, source, rows);
  using Parameters = NoParameters;
  static ValidIndices valid(const Launch& launch) { return {rows, 0, launch.view(source).sizes[0]}; }
  GRADWELL_OP(.name = "take_rows", .types = all_types, .flops = &no_flops, .traffic_limit = output,
              .valid_indices = &valid);
};

/// `indices` is int64 [count, dimensions]. The mask is contiguous, and has that many true elements.
struct Nonzero {
  GRADWELL_OPERANDS(indices, mask);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "nonzero", .types = DType::boolean);
};

}  // namespace ops

[[gnu::cold]] inline std::string bad_index_message(IndexingOp op, std::int64_t index, std::int64_t dim,
                                                   std::int64_t length) {
  constexpr auto value_faults = std::to_array(
      {"division: an integer tensor is divided by zero", "normal: a standard deviation is negative or NaN",
       "bernoulli: a probability is not from 0 to 1", "gaussian_nll_loss: a variance is negative",
       "quantile: q must be from 0 to 1", "masked_scatter: the source has fewer elements than the mask has true ones",
       "embedding_bag: the offsets must start at 0, never fall, and stay within the input",
       "histc: the input has an infinity or a NaN, so give the range",
       "cosine_embedding_loss: a target is neither 1 nor -1", "sample: the logits have a NaN, or no finite maximum"});
  if (op >= IndexingOp::zero_divisor)
    return value_faults[static_cast<std::size_t>(op) - static_cast<std::size_t>(IndexingOp::zero_divisor)];
  if (op == IndexingOp::one_hot || op == IndexingOp::nll_loss) {
    return join({name_of(op), ": label ", index, " is out of range for ", length, " classes"});
  }
  return join({name_of(op), ": index ", index, " is out of range for dimension ", dim, " of size ", length});
}

template <class T>
struct Lines {
  T* data;
  std::int64_t outer, length, inner;
  std::int64_t outer_stride, stride, inner_stride;

  static Lines of(const View& view) {
    const auto step = [&](int dim) { return view.sizes[dim] == 1 ? 0 : view.strides[dim]; };
    return {view.data<T>(), view.sizes[0], view.sizes[1], view.sizes[2], step(0), step(1), step(2)};
  }

  GRADWELL_HOST_DEVICE T& at(std::int64_t i, std::int64_t place, std::int64_t k) const {
    return data[i * outer_stride + place * stride + k * inner_stride];
  }

  /// Collapses broadcast (stride 0) outer and inner dimensions to size 1.
  [[nodiscard]] Lines distinct() const {
    return {data,        outer_stride == 0 ? 1 : outer, length, inner_stride == 0 ? 1 : inner, outer_stride, stride,
            inner_stride};
  }
};

/// Calls `action` with the type in which to move or add elements: float, double, or unsigned and of their size.
template <class Action>
void visit_words(const ElementType& type, const Action& action) {
  if (type.dtype == DType::float32) return action(std::type_identity<float>{});
  if (type.dtype == DType::float64) return action(std::type_identity<double>{});
  if (type.bytes == 1) return action(std::type_identity<std::uint8_t>{});
  if (type.bytes == 2) return action(std::type_identity<std::uint16_t>{});
  if (type.bytes == 4) return action(std::type_identity<std::uint32_t>{});
  action(std::type_identity<std::uint64_t>{});
}

}  // namespace gradwell::detail

#define GRADWELL_INDEXING_OPS(X) \
  X(ops::Gather) X(ops::Scatter) X(ops::ScatterReduce) X(ops::SumRows) X(ops::TakeRows) X(ops::Nonzero)

// clang-format off
#define GRADWELL_INDEXING_METHODS(METHOD, IN_PLACE) \
  METHOD(nonzero, (), (), Tensor<std::int64_t>) \
  METHOD(index, (detail::Subscript&& indices), (std::move(indices)), Tensor) \
  template <class Mask> METHOD(masked_select, (const Tensor<Mask>& mask), (mask), Tensor) \
  template <class Index> METHOD(gather, (std::int64_t dim, const Tensor<Index>& indices), (dim, indices), Tensor) \
  template <class Index> METHOD(index_select, (std::int64_t dim, const Tensor<Index>& indices), (dim, indices), Tensor) \
  template <class Index, class Source> METHOD(scatter, (std::int64_t dim, const Tensor<Index>& indices, const Source& source), (dim, indices, source), Tensor) \
  template <class Index, class U> METHOD(scatter_add, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source), (dim, indices, source), Tensor) \
  template <class Index> METHOD(take_along_dim, (const Tensor<Index>& indices), (indices), Tensor) \
  template <class Index> METHOD(take_along_dim, (const Tensor<Index>& indices, std::int64_t dim), (indices, dim), Tensor) \
  template <class Mask, class U> METHOD(masked_scatter, (const Tensor<Mask>& mask, const Tensor<U>& source), (mask, source), Tensor) \
  /** `masked_scatter` in place. */ template <class Mask, class U> IN_PLACE(masked_scatter_, (const Tensor<Mask>& mask, const Tensor<U>& source), (mask, source)) \
  template <class Index, class U> METHOD(index_add, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source, const IndexAddOptions& options = {}), (dim, indices, source, options), Tensor) \
  /** `index_add` in place. */ template <class Index, class U> IN_PLACE(index_add_, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source, const IndexAddOptions& options = {}), (dim, indices, source, options)) \
  template <class Index, class U> METHOD(index_copy, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source), (dim, indices, source), Tensor) \
  /** `index_copy` in place. */ template <class Index, class U> IN_PLACE(index_copy_, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source), (dim, indices, source)) \
  template <class Index, class Value> METHOD(index_fill, (std::int64_t dim, const Tensor<Index>& indices, const Value& value), (dim, indices, value), Tensor) \
  /** `index_fill` in place. */ template <class Index, class Value> IN_PLACE(index_fill_, (std::int64_t dim, const Tensor<Index>& indices, const Value& value), (dim, indices, value)) \
  template <class Index, class U> METHOD(scatter_reduce, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source, std::string_view reduce, const ScatterReduceOptions& options = {}), (dim, indices, source, reduce, options), Tensor) \
  /** `scatter_reduce` in place. */ template <class Index, class U> IN_PLACE(scatter_reduce_, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source, std::string_view reduce, const ScatterReduceOptions& options = {}), (dim, indices, source, reduce, options)) \
  /** Writes `values`, broadcast, to the elements that `index(indices)` reads; or adds them, with `accumulate`. */ \
  template <class Values> IN_PLACE(index_put_, (const detail::IndexList& indices, const Values& values, const IndexPutOptions& options = {}), (indices, values, options)) \
  /** Writes `source` along `dim` at `indices`. The shapes and errors are those of `scatter`. */ \
  template <class Index, class Source> IN_PLACE(scatter_, (std::int64_t dim, const Tensor<Index>& indices, const Source& source), (dim, indices, source)) \
  /** Adds `source` along `dim` at `indices`. The shapes and errors are those of `scatter_add`. */ \
  template <class Index, class U> IN_PLACE(scatter_add_, (std::int64_t dim, const Tensor<Index>& indices, const Tensor<U>& source), (dim, indices, source))
// clang-format on
