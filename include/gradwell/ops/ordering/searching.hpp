// Finding values among sorted ones, and counting them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gradwell/ops/elementwise/in_place.hpp"
#include "gradwell/ops/indexing/index.hpp"
#include "gradwell/ops/ordering/scans.hpp"
#include "gradwell/ops/shape/arranging.hpp"

namespace gradwell {

/// Options of `searchsorted` and `bucketize`.
struct SearchSortedOptions {
  bool right = false;          ///< gives the place after equal values, and not before them
  std::string_view side = {};  ///< "left" or "right": another way to say it
};

/// Options of `isin`.
struct IsinOptions {
  bool invert = false;  ///< marks the elements that are not there
};

/// Options of `bincount`.
struct BincountOptions {
  std::int64_t minlength = 0;  ///< the result has at least this many bins
};

/// Options of `histc`.
struct HistcOptions {
  std::int64_t bins = 100;  ///< of equal width
  double min = 0;           ///< the lowest edge; if it equals `max`, the input's range is used
  double max = 0;           ///< the highest edge, which belongs to the last bin
};

/// The result of `unique` with options: `auto [values, inverse, counts] = ...`. What was not asked for is undefined.
template <class T>
struct Unique {
  Tensor<T> values;                      ///< each distinct element or slice
  Tensor<std::int64_t> inverse_indices;  ///< for each of the input's, its place in `values`
  Tensor<std::int64_t> counts;           ///< how often each of `values` occurs
};

/// For each value, the first place at which it could be inserted into a rising sequence. NaN goes at the end.
/// @param sorted  One list for all values, or a list along the last dimension for each list of them.
/// @param values  A tensor or a number.
/// @throws Error if the leading dimensions differ.
template <class T, detail::TensorOrScalar Values>
Tensor<std::int64_t> searchsorted(const Tensor<T>& sorted, const Values& values,
                                  const SearchSortedOptions& options = {}) {
  using namespace detail;
  const char* op = "searchsorted";
  if constexpr (!is_tensor<Values>) {
    const Tensor<Promoted<T, Values>>& line = promoted<Values>(sorted);
    return searchsorted(line, filled_beside(op, line, {}, values), options);
  } else {
    check_same_type(op, sorted, values);
    if (options.side != "right" && !options.side.empty() && (options.side != "left" || options.right))
      fail({op, ": side must be left or right, and agree with the option right, but is \"", options.side, "\""});
    const Shape& lines = sizes_of(sorted);
    if (lines.empty() || (lines.ndim() > 1 && (values.ndim() != lines.ndim() ||
                                               !std::equal(lines.begin(), lines.end() - 1, sizes_of(values).begin()))))
      fail({op, ": the sequence ", lines, " must be a list, or differ from the values ", sizes_of(values),
            " only in its last size"});
    auto places = allocate_beside<std::int64_t>(op, sorted, values.shape());
    if (places.numel() == 0) return places;
    const std::int64_t rows = count_elements(op, {lines.begin(), lines.end() - 1});
    const auto as_rows = [&](const Tensor<T>& x) {
      return packed(reshape(widened(summable(detach(x))), {rows, x.numel() / rows}));
    };
    const auto keys = as_rows(sorted);
    launch<ops::SearchSorted, Widened<Summed<T>>>(
        keys.dtype(), {.places = writes(places), .sorted = reads(keys), .values = reads(as_rows(typed<T>(values)))},
        {options.right || options.side == "right"});
    return places;
  }
}

/// The bucket of each value: `searchsorted(boundaries, input)`.
/// @throws Error unless the boundaries are a list.
template <detail::TensorOrScalar Values, class T>
Tensor<std::int64_t> bucketize(const Values& input, const Tensor<T>& boundaries,
                               const SearchSortedOptions& options = {}) {
  if (boundaries.ndim() != 1)
    detail::fail({"bucketize: the boundaries must be a list, but have shape ", boundaries.shape()});
  return searchsorted(boundaries, input, options);
}

/// A mask of the elements that are among `test_elements`: a tensor of any shape, or a number. NaN is among nothing.
template <class T, detail::TensorOrScalar Tests>
Tensor<bool> isin(const Tensor<T>& elements, const Tests& test_elements, const IsinOptions& options = {}) {
  using namespace detail;
  if constexpr (!is_tensor<Tests>) {
    return options.invert ? elements != test_elements : elements == test_elements;
  } else {
    check_same_type("isin", elements, test_elements);
    const auto tests = flatten(detach(test_elements));
    if (tests.numel() <= 16) {
      Tensor<bool> found = full<bool>(elements.shape(), false, elements.device());
      for (std::int64_t i = 0; i < tests.numel(); ++i) found = found | (elements == tests[i]);
      return options.invert ? !found : found;
    }
    const auto line = sort(tests).values;
    const auto nearest = line[searchsorted(slice(line, 0, 0, -1), elements)];
    return options.invert ? nearest != elements : nearest == elements;
  }
}

namespace detail {

template <class T>
Unique<T> unique_impl(const char* op, const Tensor<T>& input, const UniqueOptions& options, bool sorts) {
  using Int = Lazy<std::int64_t, T>;
  const int dim = options.dim ? dim_to_slice(op, *options.dim, sizes_of(input)) : 0;
  const Tensor<T> source = options.dim ? detach(input) : flatten(detach(input));
  const std::int64_t count = source.size(dim);
  Tensor<T> rows = reshape(movedim(source, dim, 0), {count, count == 0 ? 1 : source.numel() / count});
  Tensor<Int> order;
  // Stable sorts from the last column to the first give the order of a dictionary.
  for (std::int64_t column = rows.size(1); sorts && column-- > 0;) {
    const Tensor<T> keys = select(rows, 1, column);
    order = order.defined() ? order[argsort(keys[order])] : argsort(keys);
  }
  if (order.defined()) rows = index_select(rows, 0, order);
  const Tensor<bool> differs = any(slice(rows, 0, 1) != slice(rows, 0, 0, -1), 1);
  const Tensor<bool> is_first = count == 0 ? differs : pad(differs, {1, 0}, {.value = 1});
  const Tensor<Int> firsts = flatten(nonzero(is_first));
  Unique<T> result{options.dim ? index_select(source, dim, order.defined() ? order[firsts] : firsts)
                               : flatten(index_select(rows, 0, firsts)),
                   {},
                   {}};
  if (options.return_inverse) {
    const Tensor<Int> groups = cumsum(is_first, 0).sub_(1);
    result.inverse_indices = order.defined() ? scatter(groups, 0, order, groups) : groups;
    if (!options.dim) result.inverse_indices = reshape(result.inverse_indices, input.shape());
  }
  if (options.return_counts) result.counts = diff(firsts, 1, 0, {.append = firsts.new_full({1}, count)});
  return result;
}

/// The first of each run of equal elements, as a list.
template <class T>
Tensor<T> without_repeats(const Tensor<T>& input) {
  const auto keys = packed(widened(summable(flatten(detach(input)))));
  if (keys.numel() == 0 || !view_of(keys).backend().supports(ops::DropRepeats::def, keys.dtype()))
    return unique_impl("unique", input, {}, false).values;
  const auto firsts = empty_like(keys);
  const auto count = allocate_beside<Lazy<std::int64_t, T>>("unique", keys, {});
  launch<ops::DropRepeats, Widened<Summed<T>>>(
      keys.dtype(), {.output = writes(firsts), .count = writes(count), .input = reads(keys)});
  const auto kept = detach(slice(firsts, 0, 0, count.item()));
  return cast_like(2 * kept.numel() < firsts.numel() ? clone(kept) : kept, input);
}

/// The sum of the weights in each of `count` bins. Writes to one histogram cannot be shared between threads, so a long
/// list fills several.
template <class Int, class T>
Tensor<T> add_into_bins(const Tensor<Int>& bins, const Tensor<T>& weights, std::int64_t count) {
  constexpr std::int64_t parts = 16;
  const std::int64_t each = bins.numel() / parts;
  if (each < 4096 || each / 4 < count || is_half(weights.dtype()))
    return weights.new_zeros({count}).index_add_(0, bins, weights);
  const auto front = [&](const auto& list) { return unflatten(slice(list, 0, 0, parts * each), 0, {parts, each}); };
  const Tensor<T> partial = scatter_add(weights.new_zeros({parts, count}), 1, front(bins), front(weights));
  return index_add(cast_like(sum(partial, 0), weights), 0, slice(bins, 0, parts * each),
                   slice(weights, 0, parts * each));
}

template <class Index, class T>
Tensor<T> count_bins(const Tensor<Index>& input, const Tensor<T>& weights, std::int64_t least) {
  static_assert(may_be_integral<Index>, "gradwell: bincount needs integers; convert with cast<std::int64_t>()");
  if (input.is_floating_point()) fail_element_type("bincount", "it needs integers", input.dtype());
  if (input.ndim() != 1 || sizes_of(weights) != sizes_of(input))
    fail({"bincount: the input ", sizes_of(input), " must be a list, and any weights must have its shape"});
  const Tensor<std::int64_t> bins = cast<std::int64_t>(input);
  const std::int64_t lowest = std::min(least, bins.numel() > 0 ? amin(bins).item() : 0);
  if (lowest < 0) fail({"bincount: the input and minlength must not be negative, but one is ", lowest});
  const std::int64_t count = bins.numel() > 0 ? std::min(amax(bins).item(), INT64_MAX - 1) + 1 : 0;
  return add_into_bins(bins, weights, std::max(count, least));
}

}  // namespace detail

/// The distinct elements, sorted, as a list. Each NaN is distinct. No gradient flows, and it waits for a GPU.
template <class T>
Tensor<T> unique(const Tensor<T>& input) {
  return detail::without_repeats(sort(flatten(detach(input))).values);
}

/// `unique`, with where each element went and how often it occurs, or of whole slices.
template <class T>
Unique<T> unique(const Tensor<T>& input, const UniqueOptions& options) {
  return detail::unique_impl("unique", input, options, true);
}

/// The first of each run of equal elements, as a list. No gradient flows, and it waits for a GPU.
template <class T>
Tensor<T> unique_consecutive(const Tensor<T>& input) {
  return detail::without_repeats(input);
}

/// `unique_consecutive`, with the options of `unique`.
template <class T>
Unique<T> unique_consecutive(const Tensor<T>& input, const UniqueOptions& options) {
  return detail::unique_impl("unique_consecutive", input, options, false);
}

/// How often each number from 0 to the largest occurs in a list of integers. It waits for a GPU.
/// @throws Error if one is negative.
template <class Index>
Tensor<std::int64_t> bincount(const Tensor<Index>& input, const BincountOptions& options = {}) {
  return detail::count_bins(input, expand(ones<std::int64_t>({}, input.device()), input.shape()), options.minlength);
}

/// The sum of the weights of each number, in place of its count.
template <class Index, class T>
Tensor<T> bincount(const Tensor<Index>& input, const Tensor<T>& weights, const BincountOptions& options = {}) {
  detail::check_number("bincount", weights);
  return detail::count_bins(input, weights, options.minlength);
}

/// The histogram of a floating tensor, in its type. Elements outside the range, and NaNs, are left out.
/// @throws Error if there are no bins, or if the range falls or is not finite.
template <class T>
Tensor<T> histc(const Tensor<T>& input, const HistcOptions& options = {}) {
  using namespace detail;
  using Int = Lazy<std::int64_t, T>;
  check_floating("histc", input);
  const auto [bins, least, most] = options;
  if (bins < 1 || !(least <= most) || !std::isfinite(most - least))
    fail({"histc: expected 1 or more bins over a finite, rising range, got ", bins, " from ", least, " to ", most});
  const auto x = flatten(widened(detach(input)));
  const bool finds_range = least == most && x.numel() > 0;
  auto low = finds_range ? amin(x) : x.new_full({}, least);
  auto high = finds_range ? amax(x) : x.new_full({}, most);
  if (finds_range) {
    refuse_any(IndexingOp::unbounded_range, !isfinite(high - low));
    const auto margin = cast_like(low == high, x);
    low = low - margin;
    high = high + margin;
  }
  const auto place = (x - low).mul_(bins).div_(high - low).clamp_max_(bins - 1);
  const Tensor<Int> index = cast<Int>(where(predicate<formulas::between, Widened<T>>(x, low, high), place, bins));
  const Tensor<Int> counts = add_into_bins(index, expand(index.new_ones({}), index.shape()), bins + 1);
  return clone(cast_like(slice(counts, 0, 0, bins), input));
}

}  // namespace gradwell
