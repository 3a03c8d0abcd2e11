// The two sweeps over memory that batch and group norm make, forward and backward: one sums each channel, and one
// writes the result from factors for each channel.
//
// Sums are accumulated in T within a cache-sized "patch" of the input, and in double across patches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/backends/cpu/strided.hpp"
#include "gradwell/backends/cpu/vectors.hpp"
#include "gradwell/ops/normalization/definitions.hpp"
#include "gradwell/runtime/fusion.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// One patch, with its per-channel factors. The factor arrays are padded to whole vectors.
template <class T>
struct NormPatch {
  const T* input;
  const T* gradient;
  std::int64_t rows, columns;
  const T *center, *scale, *shift, *drift, *slope;
  bool relu, streaming;
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/normalization/cpu/channel_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// A "plane" is a run of elements of one channel. "Rows" have one element of each channel.
template <class T, bool backward>
class ChannelSweeps {
 public:
  struct Options {
    std::int64_t channels;
    std::int64_t rows;  ///< that one sweep takes; 0 if it takes planes
    bool relu = false;
    bool has_drift = true;  ///< the statistics are the input's own, so the gradient flows through them too
  };

  ChannelSweeps(const Launch& launch, const Options& options)
      : launch_(launch),
        options_(options),
        channels_(options.channels),
        joined_(channels_ > 256 || options.rows < 256 ? 1 : 16 / std::gcd<std::int64_t>(channels_, 16)),
        padded_(round_up(joined_ * channels_, 16)),
        factors_(host_backend().pool(), factor_count * padded_),
        input_(launch.data<T>(ops::Norm::input)),
        output_(launch.data<T>(backward ? std::size_t{ops::NormBackward::grad_input} : std::size_t{ops::Norm::output})),
        // A prologue leaves the gradient in the output.
        gradient_(backward && launch.fusion == nullptr ? launch.data<T>(ops::NormBackward::grad_output) : output_) {
    std::fill_n(factors_.get(), factor_count * padded_, T{0});
  }

  /// output = (input - center) * scale + shift. The backward pass needs these before it sums.
  void set_forward(std::int64_t channel, T its_center, T its_scale, T its_shift) const {
    set(center, channel, its_center);
    set(scale, channel, its_scale);
    set(shift, channel, its_shift);
  }
  /// The input's gradient = gradient * scale - drift - (input - center) * slope
  void set_backward(std::int64_t channel, T its_drift, T its_slope) const {
    set(drift, channel, its_drift);
    set(slope, channel, its_slope);
  }

  void sum_plane(std::int64_t offset, std::int64_t count, std::int64_t channel, Moments& total) const {
    T work[3];
    for (std::int64_t at = 0; at < count; at += run)
      add_patch<true>(patch_at(offset + at, 1, std::min(run, count - at), channel), &total, work, 1);
  }

  void write_plane(std::int64_t offset, std::int64_t count, std::int64_t channel) const {
    for (std::int64_t at = 0; output_ != nullptr && at < count; at += run)
      write_patch<true>(patch_at(offset + at, 1, std::min(run, count - at), channel));
  }

  /// Gives each channel's total.
  [[nodiscard]] List<Moments> sum_rows(std::int64_t offset, int tasks) const {
    List<Moments> totals(static_cast<std::size_t>(tasks * padded_));
    parallel_tasks(tasks, [&](int task) {
      T* const work = thread_scratch<T>(static_cast<std::size_t>(4 * padded_ + run));
      for_patches(offset, share_of(options_.rows, task, tasks, joined_), 128, [&](const NormPatch<T>& patch) {
        add_patch<false>(patch, totals.data() + task * padded_, work, padded_);
      });
    });
    for (std::int64_t part = 1; part < tasks * joined_; ++part) {
      const Moments* const own = totals.data() + part / joined_ * padded_ + part % joined_ * channels_;
      for (std::int64_t channel = 0; channel < channels_; ++channel)
        merge_totals<backward>(totals.data()[channel], own[channel]);
    }
    return totals;
  }

  void write_rows(std::int64_t offset, int tasks) const {
    if (output_ == nullptr) return;
    parallel_tasks(tasks, [&](int task) {
      for_patches(offset, share_of(options_.rows, task, tasks, joined_), divide_up(run, padded_),
                  [&](const NormPatch<T>& patch) { write_patch<false>(patch); });
      baseline::finish_streaming();
    });
  }

 private:
  enum Factor : std::uint8_t { center, scale, shift, drift, slope, factor_count };

  static constexpr std::int64_t run = 2048;  // elements that stay in L1 between two loops

  [[nodiscard]] T* factor(Factor which) const { return factors_.get() + which * padded_; }

  void set(Factor which, std::int64_t channel, T value) const {
    for (std::int64_t i = 0; i < joined_; ++i) factor(which)[i * channels_ + channel] = value;
  }

  [[nodiscard]] NormPatch<T> patch_at(std::int64_t offset, std::int64_t rows, std::int64_t columns,
                                      std::int64_t channel) const {
    const bool is_large = options_.rows * channels_ * std::int64_t{sizeof(T)} >= streamed_bytes;
    return {input_ + offset,
            backward ? gradient_ + offset : nullptr,
            rows,
            columns,
            factor(center) + channel,
            factor(scale) + channel,
            factor(shift) + channel,
            options_.has_drift ? factor(drift) + channel : nullptr,
            factor(slope) + channel,
            options_.relu,
            is_large && launch_.fusion == nullptr && output_ != input_ && (!backward || output_ != gradient_)};
  }

  template <class Body>
  void for_patches(std::int64_t offset, Range rows, std::int64_t patch_rows, const Body& body) const {
    for (std::int64_t row = rows.begin; row < rows.end;) {
      const std::int64_t joined = rows.end - row >= joined_ ? joined_ : 1;
      const std::int64_t count = std::min(patch_rows, (rows.end - row) / joined);
      body(patch_at(offset + row * channels_, count, joined * channels_, 0));
      row += count * joined;
    }
  }

  /// Computes the forward pass's output again, a piece at a time, for the chain that gives the patch's gradient.
  template <bool planar>
  void run_prologue(const NormPatch<T>& patch, T* values) const {
    const auto map = GRADWELL_DISPATCH(map_patch<T, planar, false>);
    const std::int64_t rows = divide_up(run, patch.columns);
    for (std::int64_t row = 0; row < patch.rows; row += planar ? 1 : rows) {
      NormPatch<T> part = patch;
      part.input += row * patch.columns;
      part.rows = std::min(rows, patch.rows - row);
      map(part, values);
      launch_.fusion->start(launch_, part.input - input_, part.rows * part.columns, values);
    }
  }

  /// Merges the patch's sums into `totals`. `work` holds three per-channel arrays, each `step` long, and for rows then
  /// has room for the prologue.
  template <bool planar>
  void add_patch(NormPatch<T> patch, Moments* totals, T* work, std::int64_t step) const {
    const auto sum = GRADWELL_DISPATCH(sum_patch<T, planar, backward>);
    const std::int64_t channels = planar ? 1 : patch.columns;
    const std::int64_t count = planar ? patch.columns : patch.rows;
    T* const sums = work;
    T* const products = work + step;
    T* const centers = work + 2 * step;
    std::fill_n(work, 3 * step, T{0});
    if constexpr (!backward) {
      // Sum distances from the mean of an eighth of the values. It is too near the true mean for the variance to
      // cancel.
      patch.center = centers;
      NormPatch<T> sample = patch;
      const std::int64_t sampled = (planar ? sample.columns : sample.rows) = divide_up(count, 8);
      sum(sample, sums, products);
      for (std::int64_t i = 0; i < channels; ++i) centers[i] = sums[i] / static_cast<T>(sampled);
      std::fill_n(work, 2 * step, T{0});
    } else if (launch_.fusion != nullptr) {
      run_prologue<planar>(patch, planar ? thread_scratch<T>(run) : work + 3 * step);
    }
    sum(patch, sums, products);
    for (std::int64_t i = 0; i < channels; ++i) {
      merge_totals<backward>(totals[i],
                             backward ? Moments{0, sums[i], products[i]}
                                      : Moments::around(centers[i], static_cast<double>(count), sums[i], products[i]));
    }
  }

  template <bool planar>
  void write_patch(const NormPatch<T>& patch) const {
    T* const first = output_ + (patch.input - input_);
    GRADWELL_DISPATCH(map_patch<T, planar, backward>)(patch, first);
    if (!backward && launch_.fusion != nullptr) launch_.fusion->finish(launch_, first, patch.rows * patch.columns);
  }

  const Launch& launch_;
  Options options_;
  std::int64_t channels_;
  std::int64_t joined_;  // rows processed as one, so that any number of channels fills whole vectors
  std::int64_t padded_;
  Scratch<T> factors_;
  const T* input_;
  T* output_;
  const T* gradient_;
};

/// How many threads share a sweep over rows.
inline int tasks_for_rows(std::int64_t rows, std::int64_t channels) {
  return static_cast<int>(std::min<std::int64_t>(task_count(rows * channels, elementwise_grain), rows));
}

}  // namespace gradwell::detail::cpu
