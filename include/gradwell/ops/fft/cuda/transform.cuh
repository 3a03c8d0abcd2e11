// Launches transforms through cuFFT, and overlap-add. cuFFT is given only contiguous lines and applies no factor, so a
// side that has other strides, a window or a factor goes through a copy.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "gradwell/ops/fft/cuda/plans.hpp"
#include "gradwell/runtime/scratch.hpp"
#include "gradwell_kernels/fft.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

template <class T>
cufftType fft_type(FftKind kind) {
  constexpr bool is_single = std::is_same_v<T, float>;
  if (kind == FftKind::from_real) return is_single ? CUFFT_R2C : CUFFT_D2Z;
  if (kind == FftKind::to_real) return is_single ? CUFFT_C2R : CUFFT_Z2D;
  return is_single ? CUFFT_C2C : CUFFT_Z2Z;
}

inline cufftResult execute_fft(cufftHandle plan, FftKind kind, float* from, float* to) {
  auto* const input = reinterpret_cast<cufftComplex*>(from);
  auto* const output = reinterpret_cast<cufftComplex*>(to);
  if (kind == FftKind::from_real) return cufftExecR2C(plan, from, output);
  if (kind == FftKind::to_real) return cufftExecC2R(plan, input, to);
  return cufftExecC2C(plan, input, output, kind == FftKind::forward ? CUFFT_FORWARD : CUFFT_INVERSE);
}

inline cufftResult execute_fft(cufftHandle plan, FftKind kind, double* from, double* to) {
  auto* const input = reinterpret_cast<cufftDoubleComplex*>(from);
  auto* const output = reinterpret_cast<cufftDoubleComplex*>(to);
  if (kind == FftKind::from_real) return cufftExecD2Z(plan, from, output);
  if (kind == FftKind::to_real) return cufftExecZ2D(plan, input, to);
  return cufftExecZ2Z(plan, input, output, kind == FftKind::forward ? CUFFT_FORWARD : CUFFT_INVERSE);
}

/// The memory in which cuFFT sees an operand: its own, or a contiguous copy.
template <class T>
class FftOperand {
 public:
  FftOperand(Context& gpu, const Launch& launch, std::size_t operand) : view_(launch.view(operand)) {
    const auto how = launch.parameters.as<FftParameters>();
    const bool is_output = operand == ops::Fft::output;
    const bool is_real = !is_complex(view_.type().dtype);
    const bool is_one_sided = !is_real && how.kind > FftKind::inverse;
    const double scale = is_output ? how.scale : 1;
    side_ = {view_.numel,
             FastDivmod::by(view_.sizes[1]),
             FastDivmod::by(view_.sizes[2]),
             how.n,
             is_real,
             is_one_sided,
             is_real ? launch.data<T>(ops::Fft::window) : nullptr,
             static_cast<T>(scale),
             static_cast<T>(is_one_sided ? scale * how.mirrored_scale : scale)};
    // cuFFT wants real data aligned as complex data is, and its inverse real transform overwrites its input.
    const bool is_usable =
        view_.contiguous && is_aligned(view_.address(), 2 * sizeof(T)) && (is_output || !is_one_sided);
    if (!is_usable || side_.window != nullptr || side_.scale != 1 || side_.mirrored_scale != 1)
      copy_.emplace(gpu.backend().pool(), view_.numel * (is_real ? 1 : 2));
  }

  [[nodiscard]] T* data() const { return copy_ ? copy_->get() : view_.data<T>(); }

  void copy_in(Context& gpu) const {
    if (copy_) launch_side(gpu, dense<T>(), FftLines<const T>::of(view_));
  }
  void copy_out(Context& gpu) const {
    if (copy_) launch_side(gpu, FftLines<T>::of(view_), dense<const T>());
  }

 private:
  template <class U>
  [[nodiscard]] FftLines<U> dense() const {
    const std::int64_t step = side_.is_real ? 1 : 2;
    return {data(), view_.sizes[1] * view_.sizes[2] * step, view_.sizes[2] * step, step};
  }

  void launch_side(Context& gpu, FftLines<T> to, FftLines<const T> from) const {
    gpu.launch(&copy_fft_side_kernel<T>, gpu.blocks_for(side_.count), to, from, side_);
  }

  const View& view_;
  FftSide<T> side_{};
  std::optional<Scratch<T>> copy_;
};

template <class T>
void run_typed_fft(Context& gpu, const Launch& launch) {
  const auto how = launch.parameters.as<FftParameters>();
  const Shape& sizes = launch.output().sizes;
  const FftPlan& plan = gpu.extension<FftPlans>().plan_for(gpu, {fft_type<T>(how.kind), how.n, sizes[0] * sizes[1]});
  const FftOperand<T> input(gpu, launch, ops::Fft::input);
  const FftOperand<T> output(gpu, launch, ops::Fft::output);
  const Scratch<std::byte> work(gpu.backend().pool(), plan.work_bytes());
  input.copy_in(gpu);
  check(cufftSetStream(plan.handle(), gpu.queue()), "cufftSetStream");
  check(cufftSetWorkArea(plan.handle(), work.get()), "cufftSetWorkArea");
  check(execute_fft(plan.handle(), how.kind, input.data(), output.data()), "cufftExec");
  output.copy_out(gpu);
}

inline void run_fft(Context& gpu, const Launch& launch) {
  launch.dtype == DType::float32 ? run_typed_fft<float>(gpu, launch) : run_typed_fft<double>(gpu, launch);
}

inline void run_overlap_add(Context& gpu, const Launch& launch) {
  const View& output = launch.output();
  const View& frames = launch.view(ops::OverlapAdd::frames);
  const std::int64_t hop = std::min(launch.parameters.as<std::int64_t>(), output.sizes[1]);
  const Overlap overlap{output.numel, FastDivmod::by(output.sizes[1]), FastDivmod::by(hop), frames.sizes[1],
                        frames.sizes[2]};
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&overlap_add_kernel<T>, gpu.blocks_for(output.numel), output.data<T>(), frames.data<T>(), overlap);
  });
}

}  // namespace gradwell::detail::cuda
