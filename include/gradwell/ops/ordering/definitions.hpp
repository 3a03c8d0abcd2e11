// The ops that sort or scan along one dimension, and the arithmetic that their back ends share. Operands are
// contiguous.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>

#include "gradwell/base/search.hpp"
#include "gradwell/ops/axis.hpp"
#include "gradwell/runtime/launch.hpp"

namespace gradwell {

/// Options of `sort` and `argsort`.
struct SortOptions {
  bool descending = false;  ///< puts the largest first
  bool stable = true;       ///< has no effect: equal values always keep their order
};

/// Options of `topk`.
struct TopkOptions {
  bool largest = true;  ///< false takes the smallest
  bool sorted = true;   ///< has no effect: the result is always sorted
};

/// Options of `quantile`.
struct QuantileOptions {
  std::string_view interpolation = "linear";  ///< or "lower", "higher", "nearest" or "midpoint"
};

/// Options of `unique` and `unique_consecutive`.
struct UniqueOptions {
  bool sorted = true;                    ///< has no effect: `unique` always sorts
  bool return_inverse = false;           ///< fills in `inverse_indices`
  bool return_counts = false;            ///< fills in `counts`
  std::optional<std::int64_t> dim = {};  ///< compares whole slices along it, and not elements
};

}  // namespace gradwell

namespace gradwell::detail {

struct OrderParameters {
  Axis axis;
  bool descending = false;
  Unused<7> unused = {};
};

namespace ops {

/// The first indices of a stable sort: int64 [outer, count, inner], from [outer, length, inner].
struct Argsort {
  GRADWELL_OPERANDS(indices, input);
  using Parameters = OrderParameters;
  GRADWELL_OP(.name = "argsort", .types = ordered_types);
};

/// With `descending`, it sums from the end.
struct Cumsum {
  GRADWELL_OPERANDS(output, input);
  using Parameters = OrderParameters;
  GRADWELL_OP(.name = "cumsum", .types = float_types | DType::int64);
};

/// output[i] = terms[i] + factors[i] * output[i - 1], or from the end with `descending`. It starts from 0, or without
/// terms from 1, which gives the running product.
struct LinearScan {
  GRADWELL_OPERANDS(output, factors, terms);
  using Parameters = OrderParameters;
  GRADWELL_OP(.name = "cumprod", .types = float_types | DType::int64, .is_optional = true);
};

/// The largest value so far, or with `descending` the smallest, and its int64 index. The last of equal ones wins.
struct RunningExtreme {
  GRADWELL_OPERANDS(indices, values, input);
  using Parameters = OrderParameters;
  GRADWELL_OP(.name = "cummax", .types = float_types | DType::int64, .is_optional = true);
};

/// The index that a stable sort would put in the middle of each line, or before the middle: int64 [outer, inner].
struct Median {
  GRADWELL_OPERANDS(indices, input);
  using Parameters = Axis;
  GRADWELL_OP(.name = "median", .types = float_types | DType::int64, .is_optional = true);
};

/// Copies the first of each run of equal values to the start of `output`, and writes their int64 `count`.
struct DropRepeats {
  GRADWELL_OPERANDS(output, count, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "unique_consecutive", .types = float_types | DType::int64, .is_optional = true);
};

/// For each of `values` [rows, count], how many of its row of `sorted` [rows, length] are smaller, or with `is_right`
/// no larger.
struct SearchSorted {
  GRADWELL_OPERANDS(places, sorted, values);
  struct Parameters {
    bool is_right = false;
  };
  GRADWELL_OP(.name = "searchsorted", .types = float_types | DType::int64);

  /// NaN is the largest value. It has no branch to mispredict.
  template <class T>
  GRADWELL_HOST_DEVICE static std::int64_t place_of(const T* line, std::int64_t length, T value, bool is_right) {
    std::int64_t first = 0;
    for (std::int64_t rest = length; rest > 0;) {
      const std::int64_t half = (rest + 1) / 2;
      const T probe = line[first + half - 1];
      first += (is_right ? probe <= value : probe < value) ? half : 0;
      rest -= half;
    }
    return value != value ? length : first;  // NOLINT(misc-redundant-expression)
  }
};

/// Inverse CDF sampling: for each of `points` [rows, count], finds the class whose interval of `running_sums` [rows,
/// classes], the cumulative weights, contains it.
struct PickClasses {
  GRADWELL_OPERANDS(classes, running_sums, points, weights);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "pick_classes", .types = DType::float64);
};

/// Of each row of `chances` [rows, classes], keeps the `top_k` largest, and of those the fewest that hold `top_p` of
/// their sum. The rest become 0. Equal chances rank in the order of their classes.
struct KeepLikeliest {
  GRADWELL_OPERANDS(output, chances);
  struct Parameters {
    std::int64_t top_k;
    double top_p;
  };
  GRADWELL_OP(.name = "keep_likeliest", .types = DType::float32);

  /// Distinct in a row, and larger for the likelier.
  GRADWELL_HOST_DEVICE static std::uint64_t rank_of(float chance, std::int64_t index) {
    std::uint32_t bits = 0;
    memcpy(&bits, &chance, sizeof(bits));
    return std::uint64_t{bits} << 32 | ~static_cast<std::uint32_t>(index);
  }

  /// The chance in fixed point, so that sums do not depend on their order.
  GRADWELL_HOST_DEVICE static std::uint64_t mass_of(std::uint64_t rank) {
    const auto bits = static_cast<std::uint32_t>(rank >> 32);
    float chance = 0;
    memcpy(&chance, &bits, sizeof(bits));
    return chance <= 1 ? static_cast<std::uint64_t>(chance * 0x1p60F) : 0;
  }

  GRADWELL_HOST_DEVICE static std::uint64_t mass_to_keep(std::uint64_t total, double top_p) {
    const auto mass = static_cast<std::uint64_t>(static_cast<double>(total) * top_p);
    return mass > 0 ? mass : 1;
  }
};

}  // namespace ops

/// A sort key and its index. The index breaks ties, so any sorting algorithm gives a stable result.
struct alignas(16) Ranked {
  std::uint64_t key;
  std::int64_t index;

  GRADWELL_HOST_DEVICE bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

/// An unsigned key that sorts in the same order as the value. NaN is the largest, and -0 equals +0.
template <class T>
GRADWELL_HOST_DEVICE std::uint64_t sort_key(T value, bool descending) {
  constexpr std::uint64_t top = std::uint64_t{1} << 63;
  std::uint64_t key = 0;
  if constexpr (std::is_floating_point_v<T>) {
    const double wide = value == 0 ? 0 : static_cast<double>(value);
    memcpy(&key, &wide, sizeof(key));
    key = value != value ? ~std::uint64_t{0} : key >= top ? ~key : key | top;  // NOLINT(misc-redundant-expression)
  } else {
    key = static_cast<std::uint64_t>(static_cast<std::int64_t>(value)) ^ top;
  }
  return descending ? ~key : key;
}

/// The class whose interval of the cumulative weights contains `point`. Even with rounding, its weight is never 0.
GRADWELL_HOST_DEVICE inline std::int64_t pick_class(const double* sums, const double* weights, std::int64_t classes,
                                                    double point) {
  std::int64_t picked = first_place(classes - 1, [&](std::int64_t i) { return sums[i] >= point; });
  while (picked > 0 && weights[picked] == 0) --picked;
  return picked;
}

}  // namespace gradwell::detail

// clang-format off
#define GRADWELL_ORDERING_OPS(X) \
  X(ops::Argsort) X(ops::Cumsum) X(ops::LinearScan) X(ops::RunningExtreme) X(ops::Median) X(ops::DropRepeats) \
  X(ops::SearchSorted) X(ops::PickClasses) X(ops::KeepLikeliest)

#define GRADWELL_ORDERING_METHODS(METHOD, IN_PLACE) \
  METHOD(max, (), (), Tensor) \
  template <detail::Integer Dim> METHOD(max, (Dim dim, bool keepdim = false), (dim, keepdim), ValuesAndIndices<Element>) \
  template <class U> METHOD(max, (const Tensor<U>& other), (other), Tensor<detail::Common<Tensor, Tensor<U>>>) \
  METHOD(min, (), (), Tensor) \
  template <detail::Integer Dim> METHOD(min, (Dim dim, bool keepdim = false), (dim, keepdim), ValuesAndIndices<Element>) \
  template <class U> METHOD(min, (const Tensor<U>& other), (other), Tensor<detail::Common<Tensor, Tensor<U>>>) \
  METHOD(sort, (std::int64_t dim = -1, const SortOptions& options = {}), (dim, options), ValuesAndIndices<Element>) \
  METHOD(argsort, (std::int64_t dim = -1, const SortOptions& options = {}), (dim, options), Tensor<std::int64_t>) \
  METHOD(topk, (std::int64_t k, std::int64_t dim = -1, const TopkOptions& options = {}), (k, dim, options), ValuesAndIndices<Element>) \
  METHOD(median, (), (), Tensor) \
  METHOD(median, (std::int64_t dim, bool keepdim = false), (dim, keepdim), ValuesAndIndices<Element>) \
  template <class Q> METHOD(quantile, (const Q& q, std::optional<std::int64_t> dim = {}, bool keepdim = false, const QuantileOptions& options = {}), (q, dim, keepdim, options), Tensor) \
  METHOD(unique, (), (), Tensor) \
  METHOD(unique, (const UniqueOptions& options), (options), Unique<Element>) \
  METHOD(unique_consecutive, (), (), Tensor) \
  METHOD(unique_consecutive, (const UniqueOptions& options), (options), Unique<Element>) \
  METHOD(bincount, (), (), Tensor<std::int64_t>) \
  METHOD(diff, (std::int64_t n = 1, std::int64_t dim = -1), (n, dim), Tensor) \
  METHOD(cummax, (std::int64_t dim), (dim), ValuesAndIndices<Element>) \
  METHOD(cummin, (std::int64_t dim), (dim), ValuesAndIndices<Element>) \
  METHOD(cumprod, (std::int64_t dim), (dim), Tensor<detail::Summed<Element>>) \
  METHOD(cumsum, (std::int64_t dim), (dim), Tensor<detail::Summed<Element>>)
// clang-format on
