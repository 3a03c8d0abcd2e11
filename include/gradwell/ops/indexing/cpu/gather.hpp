// Gather, scatter and nonzero.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/indexing/definitions.hpp"

namespace gradwell::detail::cpu {

using IndexLines = Lines<const std::int64_t>;

inline void check_indices(const IndexLines& all, std::int64_t length, const IndexingParameters& how) {
  const IndexLines index = all.distinct();
  parallel_for(index.outer * index.length, 4 * elementwise_grain / index.inner, [&](Range rows) {
    std::int64_t i = rows.begin / index.length;
    std::int64_t j = rows.begin % index.length;
    for (std::int64_t row = rows.begin; row < rows.end; ++row, j = j + 1 < index.length ? j + 1 : (++i, 0)) {
      for (std::int64_t k = 0; k < index.inner; ++k) {
        if (how.place_of(index.at(i, j, k), length) < 0)
          fail({bad_index_message(how.op, index.at(i, j, k), how.dim, length)});
      }
    }
  });
}

/// Wraps a negative index. The index must already have been bounds-checked.
inline std::int64_t wrapped(std::int64_t index, std::int64_t length) { return index < 0 ? index + length : index; }

template <class Word>
void gather_words(Word* output, const Lines<const Word> source, const IndexLines index) {
  const bool has_rows = index.inner >= 8 && index.inner_stride == 0 && source.inner_stride == 1;
  parallel_for(index.outer * index.length, elementwise_grain / index.inner, [&, source, index](Range rows) {
    std::int64_t i = rows.begin / index.length;
    std::int64_t j = rows.begin % index.length;
    for (std::int64_t row = rows.begin; row < rows.end; ++row, j = j + 1 < index.length ? j + 1 : (++i, 0)) {
      Word* const to = output + row * index.inner;
      if (has_rows) {
        std::copy_n(&source.at(i, wrapped(index.at(i, j, 0), source.length), 0), index.inner, to);
      } else {
        for (std::int64_t k = 0; k < index.inner; ++k)
          to[k] = source.at(i, wrapped(index.at(i, j, k), source.length), k);
      }
    }
  });
}

/// Threads split the work across lines, never along one, so writes to the same element happen in index order.
template <class Word>
void scatter_words(const Lines<Word> target, const Lines<const Word> source, const IndexLines index, bool adds) {
  constexpr std::int64_t width = 256;
  constexpr std::int64_t lanes = baseline::lanes<Word>;
  const std::int64_t across = divide_up(index.inner, width);
  const bool has_rows = adds && index.inner_stride == 0 && source.inner_stride == 1;
  const std::int64_t grain = elementwise_grain / (index.length * std::min(index.inner, width));
  parallel_for(index.outer * across, grain, [&, target, source, index](Range blocks) {
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      const std::int64_t i = block / across;
      const std::int64_t first = block % across * width;
      const std::int64_t end = std::min(index.inner, first + width);
      for (std::int64_t j = 0; j < index.length; ++j) {
        std::int64_t k = first;
        for (; has_rows && k + lanes <= end; k += lanes) {
          Word* const to = &target.at(i, wrapped(index.at(i, j, 0), target.length), k);
          baseline::store(to, baseline::load(to) + baseline::load(&source.at(i, j, k)));
        }
        for (; k < end; ++k) {
          Word& to = target.at(i, wrapped(index.at(i, j, k), target.length), k);
          to = adds ? static_cast<Word>(to + source.at(i, j, k)) : source.at(i, j, k);
        }
      }
    }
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
    scatter_words(Lines<Word>::of(target), Lines<const Word>::of(launch.view(ops::Scatter::source)), index, how.adds);
  });
}

template <class T>
void scatter_reduce_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<IndexingParameters>();
  const auto index = IndexLines::of(launch.view(ops::Scatter::index));
  const auto target = Lines<T>::of(launch.view(ops::Scatter::target));
  const auto source = Lines<const T>::of(launch.view(ops::Scatter::source));
  check_indices(index, target.length, how);
  // Each thread takes the writes to its own share of the places, so it needs no lock even along a single line.
  const bool splits_places = index.outer < 4 && index.inner >= 16 && index.inner_stride == 0;
  const std::int64_t count = splits_places ? target.length : index.outer;
  const std::int64_t work = index.outer * index.length * index.inner;
  parallel_for(
      count, divide_up(count, task_count(work, elementwise_grain)), [&, target, source, index, how](Range own) {
        for (std::int64_t i = splits_places ? 0 : own.begin; i < (splits_places ? index.outer : own.end); ++i) {
          for (std::int64_t j = 0; j < index.length; ++j) {
            if (splits_places && (index.at(i, j, 0) < own.begin || index.at(i, j, 0) >= own.end)) continue;
            std::int64_t k = 0;
            if constexpr (std::floating_point<T>) {
              const bool has_rows = index.inner_stride == 0 && source.inner_stride == 1 && target.inner_stride == 1;
              for (; has_rows && k + baseline::lanes<T> <= index.inner; k += baseline::lanes<T>) {
                T* const to = &target.at(i, index.at(i, j, 0), k);
                const auto old = baseline::load(to);
                const auto value = baseline::load(&source.at(i, j, k));
                baseline::store(to, how.reduction == ScatterReduction::prod   ? old * value
                                    : how.reduction == ScatterReduction::amax ? baseline::raised(old, value)
                                                                              : baseline::capped(old, value));
              }
            }
            for (; k < index.inner; ++k) {
              T& to = target.at(i, index.at(i, j, k), k);
              to = ops::ScatterReduce::combine(how.reduction, to, source.at(i, j, k));
            }
          }
        }
      });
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
