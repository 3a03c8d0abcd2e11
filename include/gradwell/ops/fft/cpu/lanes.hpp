// Transforms of a smooth length, with one line in each lane of a vector.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "gradwell/backends/cpu/copy_block.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/ops/complex/cpu/parts.hpp"
#include "gradwell/ops/fft/cpu/plans.hpp"
#include "gradwell/ops/fft/definitions.hpp"
#include "gradwell/runtime/scratch.hpp"

namespace gradwell::detail::cpu {

/// What ops::Fft asks for.
template <class T>
struct FftJob {
  FftLines<T> to;
  FftLines<const T> from;
  std::int64_t groups;
  std::int64_t lines;
  std::int64_t n;
  FftKind kind;
  T scale = 1;
  T mirrored_scale = 1;
  const T* window = nullptr;

  [[nodiscard]] bool is_real() const { return kind > FftKind::inverse; }
  /// The length of the complex transform that does the work.
  [[nodiscard]] std::int64_t points() const { return is_real() && n % 2 == 0 ? n / 2 : n; }
  [[nodiscard]] std::int64_t input_length() const { return kind == FftKind::to_real ? n / 2 + 1 : n; }
  [[nodiscard]] std::int64_t output_length() const { return kind == FftKind::from_real ? n / 2 + 1 : n; }
  [[nodiscard]] std::int64_t input_parts() const { return kind == FftKind::from_real ? 1 : 2; }
  [[nodiscard]] std::int64_t output_parts() const { return kind == FftKind::to_real ? 1 : 2; }
};

template <class T>
struct LaneJob : FftJob<T> {
  const StagePlan<T>* plan;
  const Parts<T>* real_twiddles;
  const FourStepPlan<T>* four_step;  ///< if set, its twiddles multiply the results, in place of `scale`

  [[nodiscard]] std::int64_t buffer_points() const { return this->points() + 1; }
};

}  // namespace gradwell::detail::cpu

#define GRADWELL_LOOPS "gradwell/ops/fft/cpu/butterfly_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
#define GRADWELL_LOOPS "gradwell/ops/fft/cpu/lane_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"
#define GRADWELL_LOOPS "gradwell/ops/fft/cpu/line_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

/// Fewer points than this are not worth another thread.
inline constexpr std::int64_t fft_grain = 8192;

template <class T>
std::int64_t fft_lanes() {
  return *GRADWELL_DISPATCH(fourier::lane_count<T>);
}

/// Working space for `count` real numbers, aligned for any vector.
template <class T>
Scratch<T> fft_scratch(std::int64_t count) {
  return {host_backend().pool(), count};
}

/// The output may be the input, laid out alike.
template <class T>
void transform_in_lanes(const FftJob<T>& job, const FourStepPlan<T>* four_step = nullptr) {
  const auto plan = cached_plan<StagePlan<T>>(job.points());
  const auto real_plan = job.points() < job.n ? cached_plan<RealPlan<T>>(job.n) : nullptr;
  const LaneJob<T> planned{job, plan.get(), real_plan ? real_plan->twiddles.data() : nullptr, four_step};
  const std::int64_t width = fft_lanes<T>();
  parallel_for(job.groups * divide_up(job.lines, width), divide_up(fft_grain, width * job.points()), [&](Range range) {
    const Scratch<T> memory = fft_scratch<T>(4 * width * planned.buffer_points());
    GRADWELL_DISPATCH(fourier::transform_lanes<T>)(planned, range, memory.get());
  });
}

}  // namespace gradwell::detail::cpu
