// Launches the passes of a convolution through cuDNN, whose fast engines want all three tensors dense in one layout.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradwell/backends/cuda/limits.hpp"
#include "gradwell/ops/convolution/definitions.hpp"
#include "gradwell/ops/matmul/cuda/without_bfloat16.cuh"
#include "gradwell/ops/reduction/cuda/reductions.cuh"

namespace gradwell::detail::cuda {

/// Returns `view` as a dense row-major or channels-last tensor, in scratch memory if necessary. Copies the data only if
/// `is_read`.
inline View in_layout(Context& gpu, const View& view, bool channels_come_last, bool is_read) {
  Layout layout = channels_come_last ? channels_last(view.sizes) : row_major(view.sizes);
  // Half types must be 16-byte aligned to use the tensor cores.
  const bool needs_aligning = is_read && is_half(view.type().dtype) && !is_aligned(view.address(), 16);
  if (same_steps(view, layout) && !needs_aligning) {
    layout.offset = view.offset;
    return make_view("convolution", view.storage, layout);
  }
  View copy = scratch_view(view, view.type(), layout);
  if (is_read) copy_elements(gpu, copy, reads(view));
  return copy;
}

inline std::int64_t alignment_for_cudnn(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 32U;
  return static_cast<std::int64_t>(bits & (~bits + 1));
}

inline void add_channel_bias(Context& gpu, const View& result, const View& bias) {
  Layout layout{{bias.numel}, {1}, bias.offset};
  while (layout.ndim() + 1 < result.ndim()) layout.push_back(1, 0);
  const View lined_up = make_view("convolution", bias.storage, layout);
  const std::array<Operand, 3> operands{updates(result), reads(result), reads(lined_up)};
  run_formula::add(gpu, {&formulas::add::def, nullptr, result.type().dtype, operands});
}

inline void convolve(Context& gpu, const ConvolutionProblem& problem, const std::array<void*, 3>& data) {
  if (gpu.run_cudnn(problem, {ConvolutionProblem::ids, data})) return;
  const auto& [images, filter, results] = problem.operands;
  fail({"convolution: cuDNN has no repeatable engine for the input ", problem.shape_of(images), " and the weight ",
        problem.shape_of(filter)});
}

/// Finds the weight's gradient from `samples` of the batch at a time, and adds those up in float.
inline void convolve_in_turns(Context& gpu, ConvolutionProblem problem, const std::array<View, 3>& views,
                              std::int64_t samples) {
  const auto& [images, filter, results] = views;
  const std::int64_t turns = ceil_div(images.sizes[0], samples);
  const std::int64_t step = ceil_div(filter.numel, 16) * 16;  // keeps the alignment
  const View of_turn = scratch_view(filter, filter.type(), {{turns, step}, {step, 1}, 0});
  if (step > filter.numel) copy_elements(gpu, of_turn, immediate(std::int64_t{0}));
  for (std::int64_t turn = 0; turn < turns; ++turn) {
    const std::int64_t count = std::min(samples, images.sizes[0] - turn * samples);
    const std::array<void*, 3> data{part_of(images, 0, turn * samples, count).address(),
                                    part_of(of_turn, 0, turn, 1).address(),
                                    part_of(results, 0, turn * samples, count).address()};
    problem.operands[0].sizes[0] = problem.operands[2].sizes[0] = count;
    for (std::size_t i = 0; i < 3; ++i) problem.operands[i].alignment = alignment_for_cudnn(data[i]);
    convolve(gpu, problem, data);
  }
  const View sums = scratch_view(filter, scratch_type<float>, row_major({step}));
  sum_reals(gpu, sums.data<float>(), {of_turn.address(), filter.type().dtype}, {1, turns, step});
  convert_elements(gpu, filter, make_view("convolution", sums.storage, {filter.sizes, filter.strides, 0}));
}

/// How many parts of the batch get their own gradient of the weight. Without tensor cores, cuDNN's repeatable engines
/// spread that pass only over the weight's elements, so a small weight would leave most of the GPU idle.
inline std::int64_t batch_parts(const ConvolutionProblem& problem, const View& images, const View& filter,
                                const View& results) {
  constexpr std::int64_t elements_to_fill_a_gpu = 1 << 21;
  constexpr std::int64_t most_parts = 32;
  constexpr std::int64_t most_groups = 1024;  // cuDNN's engines have limits on the groups, and on one image's size
  if (problem.pass != ConvolutionPass::weight || is_half(problem.dtype) || problem.allows_tf32 ||
      !problem.must_repeat || std::max(images.numel, results.numel) > INT32_MAX)
    return 1;
  const std::int64_t groups = images.sizes[1] / filter.sizes[1];
  std::int64_t parts = std::min({elements_to_fill_a_gpu / filter.numel, most_groups / groups, most_parts});
  while (parts > 1 && images.sizes[0] % parts != 0) --parts;
  return std::max<std::int64_t>(parts, 1);
}

/// Runs the parts as groups: dense NCHW images [N, C, H, W] are also [N / parts, parts * C, H, W]. Then adds up the
/// groups' gradients.
template <class T>
void convolve_in_parts(Context& gpu, ConvolutionProblem problem, const std::array<void*, 3>& data, std::int64_t parts) {
  auto& [images, filter, results] = problem.operands;
  const auto [image_data, filter_data, result_data] = data;
  for (ConvolutionProblem::Operand* batched : {&images, &results}) {
    batched->sizes[0] /= parts;
    batched->sizes[1] *= parts;
    batched->strides[0] *= parts;
  }
  const std::int64_t elements = filter.sizes[0] * filter.strides[0];
  filter.sizes[0] *= parts;
  const Scratch<T> of_part(gpu.backend().pool(), parts * elements);
  convolve(gpu, problem, {image_data, of_part.get(), result_data});
  reduce_axis<Sum<T>>(gpu, static_cast<T*>(filter_data), Elements<T>{of_part.get()}, {1, parts, elements});
}

inline void run_convolution(Context& gpu, const Launch& launch) {
  if (lacks_bfloat16_for(gpu, launch)) return run_on_floats(gpu, launch, &run_convolution);
  const auto how = launch.parameters.as<ConvolutionParameters>();
  const DType dtype = launch.output().type().dtype;
  const int ndim = launch.output().ndim();
  ConvolutionProblem problem{{},
                             {},
                             {},
                             {},
                             static_cast<std::size_t>(ndim - 2),
                             how.pass,
                             dtype,
                             dtype == DType::float32 && tf32_allowed.load(std::memory_order_relaxed),
                             gpu_must_repeat.load(std::memory_order_relaxed)};
  for (std::size_t axis = 0; axis < problem.axes; ++axis) {
    const Slide& slide = how.along(static_cast<int>(axis) + 2 - ndim);
    problem.stride[axis] = slide.stride;
    problem.padding[axis] = slide.padding;
    problem.dilation[axis] = slide.dilation;
  }
  const auto roles = ops::Convolution::roles_in(how.pass);
  const std::array<std::size_t, 3> order{roles.images, roles.filter, roles.results};  // as cuDNN takes them
  const std::int64_t parts =
      batch_parts(problem, launch.view(roles.images), launch.view(roles.filter), launch.view(roles.results));
  const bool uses_tensor_cores = gpu.backend().has_tensor_cores_for(dtype);
  const bool channels_come_last =
      uses_tensor_cores || (parts == 1 && is_channels_last(launch.view(ops::Convolution::input)));
  std::array<View, 3> views;
  std::array<void*, 3> data{};
  for (std::size_t i = 0; i < 3; ++i) {
    views[i] = in_layout(gpu, launch.view(order[i]), channels_come_last, order[i] != ops::Convolution::output);
    data[i] = views[i].address();
    ConvolutionProblem::Operand& operand = problem.operands[i];
    std::copy_n(views[i].sizes.begin(), ndim, operand.sizes.begin());
    std::copy_n(views[i].strides.begin(), ndim, operand.strides.begin());
    operand.alignment = alignment_for_cudnn(data[i]);
  }
  const std::int64_t largest = std::max(views[0].numel, views[2].numel);
  if (how.pass == ConvolutionPass::weight && uses_tensor_cores && largest > most_convolved_elements) {
    convolve_in_turns(gpu, problem, views,
                      std::max<std::int64_t>(most_convolved_elements / (largest / views[0].sizes[0]), 1));
  } else if (parts == 1) {
    convolve(gpu, problem, data);
  } else {
    visit_floats(launch, [&]<class T>(std::type_identity<T>) { convolve_in_parts<T>(gpu, problem, data, parts); });
  }
  // The result is in scratch if the output has another layout, as can happen when a strided input was copied to float.
  const View& written =
      views[static_cast<std::size_t>(std::find(order.begin(), order.end(), ops::Convolution::output) - order.begin())];
  if (written.address() != launch.output().address()) copy_elements(gpu, launch.output(), reads(written));
  if (launch.has(ops::Convolution::bias)) add_channel_bias(gpu, launch.output(), launch.view(ops::Convolution::bias));
  if (how.relu) rectify_output(gpu, launch);
}

template <>
inline constexpr Launcher launcher<ops::Convolution> = &run_convolution;

}  // namespace gradwell::detail::cuda
