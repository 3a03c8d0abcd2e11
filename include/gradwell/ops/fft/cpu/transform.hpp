// Transforms of any length, and overlap-add.
//
// Many short lines go straight into the lanes of vectors. Other lines are first made contiguous. A long or lone one is
// then split by the four-step algorithm into many short ones, and one with a large prime factor becomes a convolution
// of a smooth length, by Bluestein's algorithm. Lines never share arithmetic, so a NaN in one reaches no other.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "gradwell/ops/fft/cpu/lanes.hpp"

namespace gradwell::detail::cpu {

template <class T>
void transform_lines(FftJob<T> job);

/// Contiguous complex lines, `stride` real numbers apart.
template <class T>
FftLines<T> complex_lines(T* data, std::int64_t stride) {
  return {data, 0, stride, 2};
}

template <class T>
const T* numbers_of(const std::vector<Parts<T>>& table) {
  return reinterpret_cast<const T*>(table.data());
}

// From here to `transform_block`, a job has one group, and contiguous lines.

/// The output holds the first step's transposed results, which the second transforms in place.
template <class T>
void transform_in_four_steps(const FftJob<T>& job) {
  const auto plan = cached_plan<FourStepPlan<T>>(job.n);
  const std::int64_t rows = plan->rows;
  const std::int64_t columns = plan->columns;
  const FftLines<T> to = job.to;
  transform_in_lanes<T>({{to.data, to.line_stride, 2 * rows, 2},
                         {job.from.data, job.from.line_stride, 2, 2 * columns},
                         job.lines,
                         columns,
                         rows,
                         job.kind},
                        plan.get());
  transform_in_lanes<T>({{to.data, to.line_stride, 2, 2 * rows},
                         {to.data, to.line_stride, 2, 2 * rows},
                         job.lines,
                         rows,
                         columns,
                         job.kind,
                         job.scale});
}

/// Since 2jk = j² + k² - (k - j)², a transform is a convolution with a chirp, between two products with its conjugate.
template <class T>
struct ChirpPlan {
  explicit ChirpPlan(std::int64_t n) {
    const auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1)));
    padded = power;
    for (const std::int64_t sixteenths : {15, 12, 10, 9})
      padded = power / 16 * sixteenths >= 2 * n - 1 ? power / 16 * sixteenths : padded;
    std::vector<Parts<T>> taps(static_cast<std::size_t>(padded));
    for (std::int64_t k = 0, square = 0; k < n; square = (square + 2 * k + 1) % (2 * n), ++k) {
      const Parts<T> root = chirp.emplace_back(unit_root<T>(square, 2 * n));
      taps[static_cast<std::size_t>(k)] = taps[static_cast<std::size_t>((padded - k) % padded)] = {root.re, -root.im};
    }
    filter.resize(taps.size());
    transform_lines<T>({complex_lines(reinterpret_cast<T*>(filter.data()), 0), complex_lines(numbers_of(taps), 0), 1, 1,
                        padded, FftKind::forward, 1 / static_cast<T>(padded)});
  }

  std::int64_t padded;  ///< the convolution's length
  std::vector<Parts<T>> chirp;
  std::vector<Parts<T>> filter;  ///< the spectrum of the chirp's conjugate
};

template <class T>
void transform_by_chirp(const FftJob<T>& job) {
  const auto plan = cached_plan<ChirpPlan<T>>(job.n);
  const auto multiply = GRADWELL_DISPATCH(fourier::multiply_line<T>);
  const bool is_inverse = job.kind == FftKind::inverse;
  const std::int64_t stride = 2 * plan->padded;
  const Scratch<T> memory = fft_scratch<T>(2 * job.lines * stride);
  T* const signals = memory.get();
  T* const spectra = signals + job.lines * stride;
  const auto transform = [&](T* to, const T* from, FftKind kind) {
    transform_lines<T>({complex_lines(to, stride), complex_lines(from, stride), 1, job.lines, plan->padded, kind});
  };
  for (std::int64_t line = 0; line < job.lines; ++line) {
    multiply(signals + line * stride, job.from.at(0, line), numbers_of(plan->chirp), job.n, is_inverse, 1);
    std::fill(signals + line * stride + 2 * job.n, signals + (line + 1) * stride, T{});
  }
  transform(spectra, signals, FftKind::forward);
  for (std::int64_t line = 0; line < job.lines; ++line)
    multiply(spectra + line * stride, spectra + line * stride, numbers_of(plan->filter), plan->padded, is_inverse, 1);
  transform(signals, spectra, FftKind::inverse);
  for (std::int64_t line = 0; line < job.lines; ++line)
    multiply(job.to.at(0, line), signals + line * stride, numbers_of(plan->chirp), job.n, is_inverse, job.scale);
}

/// Even and odd samples are the parts of a complex line of half the length.
template <class T>
void transform_even_real(const FftJob<T>& job) {
  const std::int64_t half = job.n / 2;
  const auto plan = cached_plan<RealPlan<T>>(job.n);
  const bool is_inverse = job.kind == FftKind::to_real;
  const auto combine = [&](T* to, const T* from, T factor) {
    parallel_for(
        half / 2, fft_grain,
        [&](Range range) {
          GRADWELL_DISPATCH(fourier::combine_line<T>)
          (to, from, numbers_of(plan->twiddles), half, {range.begin + 1, range.end + 1}, is_inverse, factor);
        },
        16);
  };
  if (!is_inverse) {
    transform_lines<T>(
        {job.to, complex_lines(job.from.data, job.from.line_stride), 1, job.lines, half, FftKind::forward});
    for (std::int64_t line = 0; line < job.lines; ++line) {
      T* const x = job.to.at(0, line);
      combine(x, x, job.scale * job.mirrored_scale / 2);
      x[job.n] = (x[0] - x[1]) * job.scale;
      x[0] = (x[0] + x[1]) * job.scale;
      x[1] = x[job.n + 1] = 0;
    }
    return;
  }
  const Scratch<T> combined = fft_scratch<T>(job.lines * job.n);
  for (std::int64_t line = 0; line < job.lines; ++line) {
    const T* const x = job.from.at(0, line);
    T* const z = combined.get() + line * job.n;
    combine(z, x, job.scale * job.mirrored_scale);
    z[0] = (x[0] + x[job.n]) * job.scale;
    z[1] = (x[0] - x[job.n]) * job.scale;
  }
  transform_lines<T>({complex_lines(job.to.data, job.to.line_stride), complex_lines<const T>(combined.get(), job.n), 1,
                      job.lines, half, FftKind::inverse});
}

/// As a complex transform of the whole length. The inverse is the real part of that of the one-sided spectrum, with the
/// mirrored frequencies doubled.
template <class T>
void transform_odd_real(const FftJob<T>& job) {
  const std::int64_t stride = 2 * job.n;
  const bool is_inverse = job.kind == FftKind::to_real;
  const Scratch<T> memory = fft_scratch<T>(2 * job.lines * stride);
  T* const inputs = memory.get();
  T* const outputs = inputs + job.lines * stride;
  const auto copy_spectrum = [&](T* to, const T* from, T factor) {
    to[0] = from[0];
    to[1] = 0;
    for (std::int64_t i = 2; i <= job.n; ++i) to[i] = from[i] * factor;
  };
  std::fill(inputs, outputs, T{});
  for (std::int64_t line = 0; line < job.lines; ++line) {
    const T* const from = job.from.at(0, line);
    if (is_inverse) copy_spectrum(inputs + line * stride, from, 2 * job.mirrored_scale);
    for (std::int64_t j = 0; !is_inverse && j < job.n; ++j) inputs[line * stride + 2 * j] = from[j];
  }
  transform_lines<T>({complex_lines(outputs, stride), complex_lines<const T>(inputs, stride), 1, job.lines, job.n,
                      is_inverse ? FftKind::inverse : FftKind::forward, job.scale});
  for (std::int64_t line = 0; line < job.lines; ++line) {
    T* const to = job.to.at(0, line);
    if (!is_inverse) copy_spectrum(to, outputs + line * stride, job.mirrored_scale);
    for (std::int64_t j = 0; is_inverse && j < job.n; ++j) to[j] = outputs[line * stride + 2 * j];
  }
}

template <class T>
void copy_lines(FftLines<T> to, FftLines<const T> from, std::int64_t lines, std::int64_t length, std::int64_t parts) {
  constexpr std::int64_t size = sizeof(T);
  copy_block(parts * size, {reinterpret_cast<std::byte*>(to.data),
                            {to.step * size, to.line_stride * size},
                            reinterpret_cast<const std::byte*>(from.data),
                            {from.step * size, from.line_stride * size},
                            lines,
                            length});
}

/// Lines of one group, with any strides.
template <class T>
void transform_block(const FftJob<T>& job) {
  FftJob<T> dense = job;
  const auto apply_window = [&](const FftLines<T>& real) {
    for (std::int64_t line = 0; job.window != nullptr && line < job.lines; ++line)
      GRADWELL_DISPATCH(fourier::window_line<T>)(real.at(0, line), job.window, job.n);
  };
  std::optional<Scratch<T>> inputs;
  std::optional<Scratch<T>> outputs;
  const auto stage = [&](std::optional<Scratch<T>>& memory, std::int64_t length, std::int64_t parts) {
    return FftLines<T>{memory.emplace(host_backend().pool(), job.lines * length * parts).get(), 0, length * parts,
                       parts};
  };
  if (job.from.step != job.input_parts() || (job.kind == FftKind::from_real && job.window != nullptr)) {
    const FftLines<T> staged = stage(inputs, job.input_length(), job.input_parts());
    copy_lines(staged, job.from, job.lines, job.input_length(), job.input_parts());
    if (job.kind == FftKind::from_real) apply_window(staged);
    dense.from = {staged.data, 0, staged.line_stride, staged.step};
  }
  if (job.to.step != job.output_parts()) dense.to = stage(outputs, job.output_length(), job.output_parts());

  if (job.is_real()) {
    job.n % 2 == 0 ? transform_even_real(dense) : transform_odd_real(dense);
  } else {
    is_smooth(job.n) ? transform_in_four_steps(dense) : transform_by_chirp(dense);
  }

  if (job.kind == FftKind::to_real) apply_window(dense.to);
  if (outputs) {
    copy_lines(job.to, {dense.to.data, 0, dense.to.line_stride, dense.to.step}, job.lines, job.output_length(),
               job.output_parts());
  }
}

/// Merges the groups into the lines where the strides allow it. Otherwise, few lines trade places with many groups.
template <class T>
void fill_lanes(FftJob<T>& job) {
  if (job.lines < std::min(job.groups, fft_lanes<T>() / 2)) {
    std::swap(job.groups, job.lines);
    std::swap(job.to.group_stride, job.to.line_stride);
    std::swap(job.from.group_stride, job.from.line_stride);
  }
  if (job.to.group_stride == job.lines * job.to.line_stride &&
      job.from.group_stride == job.lines * job.from.line_stride)
    job.lines *= std::exchange(job.groups, 1);
}

template <class T>
void transform_lines(FftJob<T> job) {
  constexpr std::int64_t least_split = 256;       // shorter lines give the four steps too few lanes
  constexpr std::int64_t most_in_lanes = 2048;    // the two buffers then fill half of L2
  constexpr std::int64_t block_points = 1 << 14;  // taken through all the steps together
  fill_lanes(job);
  const std::int64_t points = job.points();
  // A strided line costs two transpositions to make contiguous. A multiple of 16 * 16 splits with no lane wasted.
  const std::int64_t limit = job.to.step != job.output_parts() ? 16 * most_in_lanes
                             : points % least_split == 0       ? least_split
                                                               : most_in_lanes;
  const bool fills_lanes = 2 * job.lines >= fft_lanes<T>() && points <= limit;
  if ((points < least_split || fills_lanes) && is_smooth(points)) return transform_in_lanes(job);

  const std::int64_t block_lines =
      std::max<std::int64_t>(block_points / points / 16 * 16, divide_up(block_points, 4 * points));
  const std::int64_t per_group = divide_up(job.lines, block_lines);
  const std::int64_t blocks = job.groups * per_group;
  const auto run_blocks = [&](Range range) {
    for (std::int64_t block = range.begin; block < range.end; ++block) {
      const std::int64_t first = block % per_group * block_lines;
      FftJob<T> part = job;
      part.groups = 1;
      part.lines = std::min(block_lines, job.lines - first);
      part.to.data = job.to.at(block / per_group, first);
      part.from.data = job.from.at(block / per_group, first);
      transform_block(part);
    }
  };
  // The threads share the blocks if there are enough, and otherwise each block's steps.
  if (blocks < 2 * std::int64_t{thread_pool.threads()}) return run_blocks({0, blocks});
  parallel_for(blocks, 1, [&](Range range) {
    const Scoped<bool> alone(this_thread.works_alone, true);
    run_blocks(range);
  });
}

template <class T>
void fft_kernel(const Launch& launch) {
  const auto how = launch.parameters.as<FftParameters>();
  const View& output = launch.output();
  transform_lines<T>({FftLines<T>::of(output), FftLines<const T>::of(launch.view(ops::Fft::input)), output.sizes[0],
                      output.sizes[1], how.n, how.kind, static_cast<T>(how.scale), static_cast<T>(how.mirrored_scale),
                      launch.data<T>(ops::Fft::window)});
}

/// Each thread takes a stretch of the output, and adds the frames that touch it in their order.
template <class T>
void overlap_add_kernel(const Launch& launch) {
  const View& frames = launch.view(ops::OverlapAdd::frames);
  const auto hop = launch.parameters.as<std::int64_t>();
  const std::int64_t count = frames.sizes[1];
  const std::int64_t width = frames.sizes[2];
  const std::int64_t length = launch.output().sizes[1];
  const auto add = GRADWELL_DISPATCH(fourier::add_line<T>);
  T* const output = launch.data<T>(ops::OverlapAdd::output);
  const T* const terms = frames.data<T>();
  parallel_for(launch.output().numel, 2 * fft_grain, [&](Range range) {
    std::fill(output + range.begin, output + range.end, T{});
    for (std::int64_t signal = range.begin / length; signal * length < range.end; ++signal) {
      const std::int64_t begin = std::max<std::int64_t>(range.begin - signal * length, 0);
      const std::int64_t end = std::min(range.end - signal * length, length);
      for (std::int64_t frame = begin < width ? 0 : (begin - width) / hop + 1; frame < count && frame * hop < end;
           ++frame) {
        const std::int64_t first = std::max(begin, frame * hop);
        add(output + signal * length + first, terms + (signal * count + frame) * width + (first - frame * hop),
            std::min(end, frame * hop + width) - first);
      }
    }
  });
}

}  // namespace gradwell::detail::cpu
