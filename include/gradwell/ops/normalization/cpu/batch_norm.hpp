// Batch norm, with optional fused ReLU. Forward and backward each make two passes over memory: one to
// sum, one to write.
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

#define GRADWELL_LOOPS "gradwell/ops/normalization/cpu/batch_norm_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

template <class T, bool backward>
class BatchNormPass {
 public:
  explicit BatchNormPass(const Launch& launch)
      : launch_(launch),
        norm_(Normalization<T>::of(launch, backward)),
        axis_(norm_.how.axis),
        planar_(axis_.inner > 1),
        joined_(planar_ || axis_.length > 256 || axis_.outer < 256 ? 1 : 16 / std::gcd<std::int64_t>(axis_.length, 16)),
        padded_(round_up(joined_ * axis_.length, 16)),
        factors_(host_backend().pool(), factor_count * padded_),
        gradient_(backward ? launch.data<T>(ops::BatchNormBackward::grad_output) : nullptr),
        output_(backward ? launch.data<T>(ops::BatchNormBackward::grad_input)
                         : launch.data<T>(ops::BatchNorm::output)) {
    std::fill_n(factors_.get(), factor_count * padded_, T{0});
  }

  void run() const {
    if (backward) {
      for (std::int64_t channel = 0; channel < axis_.length; ++channel) set_factors(channel);
    }
    planar_ ? run_by_channels() : run_by_rows();
  }

 private:
  enum Factor : std::uint8_t { center, scale, shift, drift, slope, factor_count };

  [[nodiscard]] bool needs_sums() const { return backward || norm_.how.training; }
  [[nodiscard]] T* factor(Factor which) const { return factors_.get() + which * padded_; }

  void set_factors(std::int64_t channel) const {
    factor(center)[channel] = norm_.mean[channel];
    factor(scale)[channel] = norm_.scale(channel);
    factor(shift)[channel] = norm_.shift(channel);
  }

  [[nodiscard]] NormPatch<T> patch_at(std::int64_t offset, std::int64_t rows, std::int64_t columns,
                                      std::int64_t channel) const {
    const bool is_large = norm_.count() * axis_.length * std::int64_t{sizeof(T)} >= streamed_bytes;
    return {norm_.input + offset,
            backward ? gradient_ + offset : nullptr,
            rows,
            columns,
            factor(center) + channel,
            factor(scale) + channel,
            factor(shift) + channel,
            norm_.how.training ? factor(drift) + channel : nullptr,
            factor(slope) + channel,
            norm_.how.relu,
            is_large && !planar_};
  }

  /// Merges the patch's sums into `totals`. `work` holds three per-channel arrays, each `step` long.
  void add_patch(NormPatch<T> patch, Moments* totals, T* work, std::int64_t step) const {
    const auto sum =
        planar_ ? GRADWELL_DISPATCH(sum_patch<T, true, backward>) : GRADWELL_DISPATCH(sum_patch<T, false, backward>);
    const std::int64_t channels = planar_ ? 1 : patch.columns;
    const std::int64_t count = planar_ ? patch.columns : patch.rows;
    T* const sums = work;
    T* const products = work + step;
    T* const centers = work + 2 * step;
    std::fill_n(work, 3 * step, T{0});
    if constexpr (!backward) {  // find the mean first, to avoid cancellation in the variance
      patch.center = centers;
      sum(patch, sums, products);
      for (std::int64_t i = 0; i < channels; ++i) centers[i] = sums[i] / static_cast<T>(count);
      std::fill_n(work, 2 * step, T{0});
    }
    sum(patch, sums, products);
    for (std::int64_t i = 0; i < channels; ++i) {
      merge_totals<backward>(totals[i],
                             backward ? Moments{0, sums[i], products[i]}
                                      : Moments::around(centers[i], static_cast<double>(count), sums[i], products[i]));
    }
  }

  void conclude(std::int64_t channel, const Moments& total) const {
    if constexpr (backward) {
      T* const grad_bias = launch_.data<T>(ops::BatchNormBackward::grad_bias);
      T* const grad_weight = launch_.data<T>(ops::BatchNormBackward::grad_weight);
      norm_.set_gradients(channel, total, grad_bias, grad_weight);
      factor(drift)[channel] = norm_.drift(grad_bias[channel]);
      factor(slope)[channel] = norm_.slope(channel, grad_weight[channel]);
    } else {
      norm_.settle(channel, total, launch_.data<T>(ops::BatchNorm::running_mean),
                   launch_.data<T>(ops::BatchNorm::running_var));
      set_factors(channel);
    }
  }

  /// For channels-first input. Each channel is written straight after it is summed, while it may still be in cache.
  void run_by_channels() const {
    constexpr std::int64_t run = 2048;
    const auto map = GRADWELL_DISPATCH(map_patch<T, true, backward>);
    parallel_for(axis_.length, elementwise_grain / 2 / norm_.count(), [&](Range channels) {
      for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        Moments total{};
        T work[3];
        for (std::int64_t outer = 0; needs_sums() && outer < axis_.outer; ++outer) {
          const std::int64_t first = (outer * axis_.length + channel) * axis_.inner;
          for (std::int64_t at = 0; at < axis_.inner; at += run) {
            add_patch(patch_at(first + at, 1, std::min(run, axis_.inner - at), channel), &total, work, 1);
          }
        }
        conclude(channel, total);
        for (std::int64_t outer = 0; output_ != nullptr && outer < axis_.outer; ++outer) {
          const std::int64_t first = (outer * axis_.length + channel) * axis_.inner;
          map(patch_at(first, 1, axis_.inner, channel), output_ + first);
        }
      }
    });
  }

  /// Calls `body(patch, its offset)` for one task's rows.
  template <class Body>
  void for_patches(int task, int tasks, const Body& body) const {
    constexpr std::int64_t patch_rows = 128;
    const Range rows = share_of(axis_.outer, task, tasks, joined_);
    for (std::int64_t row = rows.begin; row < rows.end;) {
      const std::int64_t joined = rows.end - row >= joined_ ? joined_ : 1;
      const std::int64_t count = std::min(patch_rows, (rows.end - row) / joined);
      body(patch_at(row * axis_.length, count, joined * axis_.length, 0), row * axis_.length);
      row += count * joined;
    }
  }

  /// Repeats the per-channel factors `joined_` times, to match rows that are processed as one.
  void repeat_factors() const {
    for (std::int64_t i = 0; i < factor_count * joined_; ++i) {
      T* const first = factors_.get() + i / joined_ * padded_;
      if (i % joined_ > 0) std::copy_n(first, axis_.length, first + i % joined_ * axis_.length);
    }
  }

  void run_by_rows() const {
    const std::int64_t channels = axis_.length;
    const auto tasks =
        static_cast<int>(std::min<std::int64_t>(task_count(axis_.outer * channels, elementwise_grain), axis_.outer));
    List<Moments> totals(static_cast<std::size_t>(tasks * padded_));
    repeat_factors();
    if (needs_sums()) {
      parallel_tasks(tasks, [&](int task) {
        T* const work = thread_scratch<T>(static_cast<std::size_t>(3 * padded_));
        for_patches(task, tasks, [&](const NormPatch<T>& patch, std::int64_t /*offset*/) {
          add_patch(patch, totals.data() + task * padded_, work, padded_);
        });
      });
    }
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      Moments total{};
      for (std::int64_t part = 0; part < tasks * joined_; ++part) {
        merge_totals<backward>(total, totals.data()[part / joined_ * padded_ + part % joined_ * channels + channel]);
      }
      conclude(channel, total);
    }
    if (output_ == nullptr) return;
    repeat_factors();
    const auto map = GRADWELL_DISPATCH(map_patch<T, false, backward>);
    parallel_tasks(tasks, [&](int task) {
      for_patches(task, tasks, [&](const NormPatch<T>& patch, std::int64_t offset) { map(patch, output_ + offset); });
      baseline::finish_streaming();
    });
  }

  const Launch& launch_;
  Normalization<T> norm_;
  Axis axis_;
  bool planar_;
  std::int64_t joined_;  // rows processed as one, so that any number of channels fills whole vectors
  std::int64_t padded_;
  Scratch<T> factors_;
  const T* gradient_;
  T* output_;
};

/// The input is not empty.
template <class T, bool backward>
void batch_norm_kernel(const Launch& launch) {
  BatchNormPass<T, backward>(launch).run();
}

template <class T>
inline constexpr CpuKernel kernel<ops::BatchNorm, T> = &batch_norm_kernel<T, false>;
template <class T>
inline constexpr CpuKernel kernel<ops::BatchNormBackward, T> = &batch_norm_kernel<T, true>;

}  // namespace gradwell::detail::cpu
