// Gather, scatter and nonzero.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/indexing/definitions.hpp"

#define GRADWELL_LOOPS "gradwell/ops/indexing/cpu/gather_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

using IndexLines = Lines<const std::int64_t>;

/// Whether each of `count` adjacent indices lies from `least` to `most`.
inline bool are_within(const std::int64_t* indices, std::int64_t count, std::int64_t least, std::int64_t most) {
  using Pair = baseline::Vec<std::uint64_t>;
  const auto* const words = reinterpret_cast<const std::uint64_t*>(indices);
  Pair signs{};
  for (std::int64_t at = 0; at < count; at += 2) {
    const Pair pair = at + 1 < count ? baseline::load(words + at) : Pair{words[at], words[at]};
    signs |= (pair - static_cast<std::uint64_t>(least)) | (static_cast<std::uint64_t>(most) - pair);
  }
  return (signs[0] | signs[1]) >> 63 == 0;
}

/// Calls `body(i, first, end)` for the rows of `index`, in runs that share their outer position `i`.
template <class Body>
void for_row_runs(const IndexLines& index, std::int64_t grain, const Body& body) {
  parallel_for(index.outer * index.length, grain / index.inner, [&](Range rows) {
    for (std::int64_t i = rows.begin / index.length; i * index.length < rows.end; ++i)
      body(i, std::max<std::int64_t>(rows.begin - i * index.length, 0),
           std::min(rows.end - i * index.length, index.length));
  });
}

inline void check_indices(const IndexLines& all, std::int64_t length, const IndexingParameters& how) {
  const IndexLines index = all.distinct();
  const bool is_dense = index.stride == index.inner && (index.inner == 1 || index.inner_stride == 1);
  for_row_runs(index, 4 * elementwise_grain, [&](std::int64_t i, std::int64_t first, std::int64_t end) {
    if (is_dense &&
        are_within(&index.at(i, first, 0), (end - first) * index.inner, how.wraps() ? -length : 0, length - 1))
      return;
    for (std::int64_t j = first; j < end; ++j) {
      for (std::int64_t k = 0; k < index.inner; ++k) {
        if (how.place_of(index.at(i, j, k), length) < 0)
          fail({bad_index_message(how.op, index.at(i, j, k), how.dim, length)});
      }
    }
  });
}

/// Wraps a negative index. The index must already have been bounds-checked.
inline std::int64_t wrapped(std::int64_t index, std::int64_t length) { return index + (length & (index >> 63)); }

template <class Word>
void gather_words(Word* output, const Lines<const Word>& all_sources, const IndexLines& all_indices) {
  for_row_runs(all_indices, elementwise_grain, [&](std::int64_t i, std::int64_t first, std::int64_t end) {
    // Local copies, since the compiler must assume that any store may alias the others.
    const Lines<const Word> source = all_sources;
    const IndexLines index = all_indices;
    Word* to = output + (i * index.length + first) * index.inner;
    if (index.inner == 1) {
      for (std::int64_t j = first; j < end; ++j) *to++ = source.at(i, wrapped(index.at(i, j, 0), source.length), 0);
      return;
    }
    const bool has_rows = index.inner >= 8 && index.inner_stride == 0 && source.inner_stride == 1;
    for (std::int64_t j = first; j < end; ++j, to += index.inner) {
      if (has_rows) {
        std::copy_n(&source.at(i, wrapped(index.at(i, j, 0), source.length), 0), index.inner, to);
      } else {
        for (std::int64_t k = 0; k < index.inner; ++k)
          to[k] = source.at(i, wrapped(index.at(i, j, k), source.length), k);
      }
    }
  });
}

/// Applies each write with `one(element, value)`, or where a row shares its index with `row(elements, values, step,
/// count)`, which may decline.
/// Each element of the target belongs to one thread, so writes to it happen in index order.
template <class Word, class One, class Row>
void scatter_words(const Lines<Word>& all_targets, const Lines<const Word>& all_sources, const IndexLines& all_indices,
                   const One& one, const Row& row) {
  const std::int64_t tasks = task_count(all_indices.outer * all_indices.length * all_indices.inner, elementwise_grain);
  const bool has_rows = all_indices.inner >= 8 && all_indices.inner_stride == 0 && all_targets.inner_stride == 1 &&
                        all_sources.inner_stride <= 1;
  // Threads that share a line each take a range of the target's rows, or else of its columns. A share of a row that is
  // shorter than a few pages would have one core prefetch what the other writes.
  const std::int64_t sharers = divide_up(tasks, all_indices.outer);
  const bool by_rows =
      has_rows && all_indices.inner >= 64 && all_indices.inner < 4096 * sharers && all_targets.length >= 4 * sharers;
  const std::int64_t width = by_rows ? all_indices.inner : round_up(divide_up(all_indices.inner, sharers), 16);
  const std::int64_t across = by_rows ? sharers : divide_up(all_indices.inner, width);
  parallel_for(all_indices.outer * across, all_indices.outer * across / tasks, [&](Range blocks) {
    const Lines<Word> target = all_targets;
    const Lines<const Word> source = all_sources;
    const IndexLines index = all_indices;
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      const std::int64_t i = across == 1 ? block : block / across;
      const std::int64_t part = block - i * across;
      const std::int64_t first = by_rows ? 0 : part * width;
      const Range own_rows =
          by_rows ? share_of(target.length, static_cast<int>(part), static_cast<int>(across)) : Range{};
      const std::int64_t end = std::min(index.inner, first + width);
      for (std::int64_t j = 0; index.inner == 1 && j < index.length; ++j)
        one(target.at(i, wrapped(index.at(i, j, 0), target.length), 0), source.at(i, j, 0));
      for (std::int64_t j = 0; index.inner > 1 && j < index.length; ++j) {
        const std::int64_t place = wrapped(index.at(i, j, 0), target.length);
        if (by_rows && (place < own_rows.begin || place >= own_rows.end)) continue;
        if (has_rows && row(&target.at(i, place, first), &source.at(i, j, first), source.inner_stride, end - first))
          continue;
        for (std::int64_t k = first; k < end; ++k)
          one(target.at(i, wrapped(index.at(i, j, k), target.length), k), source.at(i, j, k));
      }
    }
  });
}

template <class Word>
void write_or_add(const Lines<Word>& target, const Lines<const Word>& source, const IndexLines& index, bool adds) {
  void (*add)(Word*, const Word*, std::int64_t) = nullptr;
  if constexpr (std::floating_point<Word>) add = GRADWELL_DISPATCH(add_row<Word>);
  scatter_words(
      target, source, index, [adds](Word& to, Word value) { to = adds ? static_cast<Word>(to + value) : value; },
      [=](Word* to, const Word* from, std::int64_t step, std::int64_t count) {
        if (adds && (step == 0 || add == nullptr)) return false;
        if (adds) {
          add(to, from, count);
        } else {
          // One value doubles along the row, so that memcpy does the filling.
          std::int64_t done = step == 0 ? 1 : count;
          for (std::copy_n(from, done, to); done < count; done *= 2)
            std::copy_n(to, std::min(done, count - done), to + done);
        }
        return true;
      });
}

/// The index is not empty.
GRADWELL_LAZY void gather_kernel(const Launch& launch) {
  const auto index = IndexLines::of(launch.view(ops::Gather::index));
  const View& source = launch.view(ops::Gather::source);
  check_indices(index, source.sizes[1], launch.parameters.as<IndexingParameters>());
  visit_words(source.type(), [&]<class Word>(std::type_identity<Word>) {
    gather_words(launch.data<Word>(ops::Gather::output), Lines<const Word>::of(source), index);
  });
}

GRADWELL_LAZY void scatter_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<IndexingParameters>();
  const auto index = IndexLines::of(launch.view(ops::Scatter::index));
  const View& target = launch.view(ops::Scatter::target);
  check_indices(index, target.sizes[1], how);
  visit_words(target.type(), [&]<class Word>(std::type_identity<Word>) {
    write_or_add(Lines<Word>::of(target), Lines<const Word>::of(launch.view(ops::Scatter::source)), index, how.adds);
  });
}

template <class T>
void scatter_reduce_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<IndexingParameters>();
  const auto index = IndexLines::of(launch.view(ops::Scatter::index));
  const auto target = Lines<T>::of(launch.view(ops::Scatter::target));
  const auto source = Lines<const T>::of(launch.view(ops::Scatter::source));
  check_indices(index, target.length, how);
  const auto reduce = GRADWELL_DISPATCH(reduce_row_into<T>);
  const auto run = [&]<ScatterReduction reduction>() {
    scatter_words(
        target, source, index, [](T& to, T value) { to = ops::ScatterReduce::combine(reduction, to, value); },
        [=](T* to, const T* from, std::int64_t step, std::int64_t count) {
          if (step == 1) reduce(to, from, count, reduction);
          return step == 1;
        });
  };
  if (how.reduction == ScatterReduction::amax) return run.template operator()<ScatterReduction::amax>();
  if (how.reduction == ScatterReduction::amin) return run.template operator()<ScatterReduction::amin>();
  run.template operator()<ScatterReduction::prod>();
}

GRADWELL_LAZY void nonzero_kernel(const Launch& launch) {
  auto* output = launch.data<std::int64_t>(ops::Nonzero::indices);
  const std::int64_t* const output_end = output + launch.view(ops::Nonzero::indices).numel;
  const Shape& sizes = launch.view(ops::Nonzero::mask).sizes;
  const std::int64_t width = sizes.back();
  const auto* mask = launch.data<std::uint8_t>(ops::Nonzero::mask);
  Shape place(sizes);
  std::fill(place.begin(), place.end(), 0);
  const std::int64_t leading = sizes.ndim() - 1;
  for (; output != output_end; mask += width) {
    // Write every coordinate, but advance only if the mask is true: a branch would be mispredicted half of the time.
    for (std::int64_t column = 0; column < width && output != output_end; ++column) {
      for (std::int64_t dim = 0; dim < leading; ++dim) output[dim] = place.data()[dim];
      output[leading] = column;
      output += mask[column] * (leading + 1);
    }
    for (std::int64_t dim = leading; dim-- > 0 && ++place[dim] == sizes[dim];) place[dim] = 0;
  }
}

template <class T>
inline constexpr CpuKernel kernel<ops::Gather, T> = &gather_kernel<>;
template <class T>
inline constexpr CpuKernel kernel<ops::Scatter, T> = &scatter_kernel<>;
template <class T>
inline constexpr CpuKernel kernel<ops::ScatterReduce, T> = &scatter_reduce_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::Nonzero, T> = &nonzero_kernel<>;

}  // namespace gradwell::detail::cpu
