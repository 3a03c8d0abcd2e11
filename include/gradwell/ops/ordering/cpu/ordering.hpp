// Kernels that depend on the order along a line: sorting, running sums and searching.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/ordering/definitions.hpp"
#include "gradwell/ops/reduction/cpu/reduce.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// Sorts at least the smallest `count` of `length` items, which must arrive in index order. `spare` needs room for
/// `length` items. Returns whichever buffer holds the result.
[[gnu::noinline]] inline Ranked* sort_ranked(Ranked* items, Ranked* spare, std::int64_t length, std::int64_t count) {
  if (count * 16 <= length) {
    std::partial_sort(items, items + count, items + length);
    return items;
  }
  if (length < 128) {
    std::sort(items, items + length);
    return items;
  }
  // A radix sort, which skips the bytes that all keys share.
  std::uint64_t differing = 0;
  for (std::int64_t i = 1; i < length; ++i) differing |= items[i].key ^ items[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xFF) == 0) continue;
    std::array<std::int64_t, 256> next{};
    for (std::int64_t i = 0; i < length; ++i) ++next[items[i].key >> shift & 0xFF];
    std::int64_t total = 0;
    for (std::int64_t& place : next) total += std::exchange(place, total);
    for (std::int64_t i = 0; i < length; ++i) spare[next[items[i].key >> shift & 0xFF]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

/// This kernel and those below require a non-empty output.
template <class T>
void argsort_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<OrderParameters>();
  const Axis axis = how.axis;
  const std::int64_t count = launch.view(ops::Argsort::indices).numel / (axis.outer * axis.inner);
  parallel_for(axis.outer * axis.inner, costly_grain / axis.length, [&](Range lines) {
    const Scratch<Ranked> items(host_backend().pool(), 2 * axis.length);
    for (std::int64_t line = lines.begin; line < lines.end; ++line) {
      const T* input =
          launch.data<T>(ops::Argsort::input) + line / axis.inner * axis.length * axis.inner + line % axis.inner;
      std::int64_t* output =
          launch.data<std::int64_t>(ops::Argsort::indices) + line / axis.inner * count * axis.inner + line % axis.inner;
      for (std::int64_t i = 0; i < axis.length; ++i)
        items.get()[i] = {sort_key(input[i * axis.inner], how.descending), i};
      const Ranked* sorted = sort_ranked(items.get(), items.get() + axis.length, axis.length, count);
      for (std::int64_t i = 0; i < count; ++i) output[i * axis.inner] = sorted[i].index;
    }
  });
}

/// Floats are summed in double, as in PyTorch, and integers wrap.
template <class T>
void cumsum_kernel(const Launch& launch) {
  using Total = std::conditional_t<std::integral<T>, std::uint64_t, double>;
  const auto how = launch.parameters.as<OrderParameters>();
  const Axis axis = how.axis;
  const std::int64_t step = how.descending ? -axis.inner : axis.inner;
  T* const output = launch.data<T>(ops::Cumsum::output);
  const T* const input = launch.data<T>(ops::Cumsum::input);
  for_column_blocks(axis, elementwise_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    std::int64_t at = (outer * axis.length + (how.descending ? axis.length - 1 : 0)) * axis.inner + first;
    if (width == 1) {
      Total total = 0;
      for (std::int64_t i = 0; i < axis.length; ++i, at += step)
        output[at] = static_cast<T>(total += static_cast<Total>(input[at]));
      return;
    }
    std::array<Total, column_block> totals;
    std::fill_n(totals.begin(), width, Total{0});
    for (std::int64_t i = 0; i < axis.length; ++i, at += step) {
      for (std::int64_t k = 0; k < width; ++k)
        output[at + k] = static_cast<T>(totals.data()[k] += static_cast<Total>(input[at + k]));
    }
  });
}

template <class T>
void linear_scan_kernel(const Launch& launch) {
  using Total = std::conditional_t<std::integral<T>, std::uint64_t, double>;
  const auto how = launch.parameters.as<OrderParameters>();
  const Axis axis = how.axis;
  const std::int64_t step = how.descending ? -axis.inner : axis.inner;
  T* const output = launch.data<T>(ops::LinearScan::output);
  const T* const factors = launch.data<T>(ops::LinearScan::factors);
  const T* const terms = launch.data<T>(ops::LinearScan::terms);
  const auto advance = [=](Total& total, std::int64_t at) {
    total *= static_cast<Total>(factors[at]);
    if (terms != nullptr) total += static_cast<Total>(terms[at]);
    output[at] = static_cast<T>(total);
  };
  for_column_blocks(axis, elementwise_grain, [&](std::int64_t outer, std::int64_t first, std::int64_t width) {
    std::int64_t at = (outer * axis.length + (how.descending ? axis.length - 1 : 0)) * axis.inner + first;
    if (width == 1) {
      Total total = terms == nullptr;
      for (std::int64_t i = 0; i < axis.length; ++i, at += step) advance(total, at);
      return;
    }
    std::array<Total, column_block> totals;
    std::fill_n(totals.begin(), width, Total(terms == nullptr));
    for (std::int64_t i = 0; i < axis.length; ++i, at += step) {
      for (std::int64_t k = 0; k < width; ++k) advance(totals.data()[k], at + k);
    }
  });
}

template <class T>
void running_extreme_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<OrderParameters>();
  const Axis axis = how.axis;
  parallel_for(axis.outer * axis.inner, elementwise_grain / axis.length, [&, how, axis](Range lines) {
    for (std::int64_t line = lines.begin; line < lines.end; ++line) {
      const std::int64_t first = line / axis.inner * axis.length * axis.inner + line % axis.inner;
      const T* const input = launch.data<T>(ops::RunningExtreme::input) + first;
      std::int64_t* const indices = launch.data<std::int64_t>(ops::RunningExtreme::indices) + first;
      T* const values = launch.data<T>(ops::RunningExtreme::values) + first;
      T best = *input;
      const auto [outer, length, step] = axis;
      const bool is_smallest = how.descending;
      for (std::int64_t i = 0, winner = 0; i < length; ++i) {
        const T value = input[i * step];
        if (!(is_smallest ? value > best : value < best) && (std::isnan(value) || !std::isnan(best))) [[unlikely]] {
          best = value;
          winner = i;
        }
        indices[i * step] = winner;
        values[i * step] = best;
      }
    }
  });
}

template <class T>
void median_kernel(const Launch& launch) {
  const auto axis = launch.parameters.as<Axis>();
  parallel_for(axis.outer * axis.inner, costly_grain / axis.length, [&](Range lines) {
    const Scratch<Ranked> items(host_backend().pool(), axis.length);
    Ranked* const middle = items.get() + (axis.length - 1) / 2;
    for (std::int64_t line = lines.begin; line < lines.end; ++line) {
      const T* input =
          launch.data<T>(ops::Median::input) + line / axis.inner * axis.length * axis.inner + line % axis.inner;
      for (std::int64_t i = 0; i < axis.length; ++i) items.get()[i] = {sort_key(input[i * axis.inner], false), i};
      std::nth_element(items.get(), middle, items.get() + axis.length);
      launch.data<std::int64_t>(ops::Median::indices)[line] = middle->index;
    }
  });
}

template <class T>
void drop_repeats_kernel(const Launch& launch) {
  const T* const input = launch.data<T>(ops::DropRepeats::input);
  T* const output = launch.data<T>(ops::DropRepeats::output);
  std::int64_t count = 1;
  *output = *input;
  for (std::int64_t i = 1, length = launch.output().numel; i < length; ++i) {
    const bool is_new = input[i] != input[i - 1];
    output[count] = input[i];
    count += is_new ? 1 : 0;
  }
  *launch.data<std::int64_t>(ops::DropRepeats::count) = count;
}

template <class T>
void search_sorted_kernel(const Launch& launch) {
  using Op = ops::SearchSorted;
  const std::int64_t length = launch.view(Op::sorted).sizes[1];
  const std::int64_t count = launch.view(Op::values).sizes[1];
  const bool is_right = launch.parameters.as<Op::Parameters>().is_right;
  auto* const places = launch.data<std::int64_t>(Op::places);
  const T* const values = launch.data<T>(Op::values);
  parallel_for(launch.output().numel, costly_grain, [&, length, is_right](Range range) {
    for (std::int64_t i = range.begin; i < range.end;) {
      const T* const line = launch.data<T>(Op::sorted) + i / count * length;
      for (const std::int64_t end = std::min(range.end, (i / count + 1) * count); i < end; ++i)
        places[i] = Op::place_of(line, length, values[i], is_right);
    }
  });
}

GRADWELL_LAZY void pick_classes_kernel(const Launch& launch) {
  const std::int64_t length = launch.view(ops::PickClasses::running_sums).sizes[1];
  const std::int64_t count = launch.view(ops::PickClasses::classes).sizes[1];
  parallel_for(launch.view(ops::PickClasses::classes).numel, costly_grain, [&](Range range) {
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      const std::int64_t first = i / count * length;
      launch.data<std::int64_t>(ops::PickClasses::classes)[i] =
          pick_class(launch.data<double>(ops::PickClasses::running_sums) + first,
                     launch.data<double>(ops::PickClasses::weights) + first, length,
                     launch.data<double>(ops::PickClasses::points)[i]);
    }
  });
}

GRADWELL_LAZY void keep_likeliest_kernel(const Launch& launch) {
  using Op = ops::KeepLikeliest;
  const auto how = launch.parameters.as<Op::Parameters>();
  const std::int64_t length = launch.output().sizes[1];
  parallel_for(launch.output().sizes[0], costly_grain / length, [&](Range rows) {
    const Scratch<std::uint64_t> scratch(host_backend().pool(), length);
    std::uint64_t* const ranks = scratch.get();
    const auto mass_of = [](const std::uint64_t* first, const std::uint64_t* last) {
      std::uint64_t mass = 0;
      while (first != last) mass += Op::mass_of(*first++);
      return mass;
    };
    const auto is_likelier = [](std::uint64_t a, std::uint64_t b) { return a > b; };
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const float* const chances = launch.data<float>(Op::chances) + row * length;
      for (std::int64_t i = 0; i < length; ++i) ranks[i] = Op::rank_of(chances[i], i);
      std::uint64_t* first = ranks;
      std::uint64_t* last = ranks + how.top_k;
      std::nth_element(ranks, last, ranks + length, is_likelier);
      // Halve the range that holds the last class to keep.
      for (std::uint64_t lacking = Op::mass_to_keep(mass_of(first, last), how.top_p); last - first > 1;) {
        std::uint64_t* const middle = first + (last - first) / 2;
        std::nth_element(first, middle, last, is_likelier);
        const std::uint64_t mass = mass_of(first, middle);
        (mass < lacking ? first : last) = middle;
        lacking -= mass < lacking ? mass : 0;
      }
      float* const output = launch.data<float>(Op::output) + row * length;
      for (std::int64_t i = 0; i < length; ++i) output[i] = Op::rank_of(chances[i], i) >= *first ? chances[i] : 0;
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::Argsort, T> = &argsort_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Cumsum, T> = &cumsum_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::LinearScan, T> = &linear_scan_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::RunningExtreme, T> = &running_extreme_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::SearchSorted, T> = &search_sorted_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Median, T> = &median_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::DropRepeats, T> = &drop_repeats_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::PickClasses, T> = &pick_classes_kernel<>;
template <class T>
inline constexpr CpuKernel kernel<ops::KeepLikeliest, T> = &keep_likeliest_kernel<>;

}  // namespace gradwell::detail::cpu
