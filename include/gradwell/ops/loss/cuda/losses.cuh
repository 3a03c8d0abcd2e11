// Launches the losses' kernels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cuda/reals.cuh"
#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell_kernels/losses.cuh"

namespace gradwell::detail::cuda {

inline bool has_aligned_rows(const View& matrix) {
  return is_aligned(matrix.address(), pack_bytes) && matrix.strides[0] % wide_lanes == 0;
}

template <class T>
CrossEntropyBatch<T> cross_entropy_batch(const Launch& launch, int width) {
  const View& logits = launch.view(ops::CrossEntropy::logits);
  return {.how = launch.parameters.as<CrossEntropyParameters>(),
          .teams = teams_for({logits.sizes[0], logits.sizes[1] / width, 1}),
          .classes = logits.sizes[1],
          .summaries = launch.data<T>(ops::CrossEntropy::summaries),
          .divisor = launch.data<T>(ops::CrossEntropy::divisor),
          .logits = reals_of<T>(launch, ops::CrossEntropy::logits),
          .row_stride = logits.strides[0],
          .labels = launch.data<std::int64_t>(ops::CrossEntropy::labels),
          .weights = launch.data<T>(ops::CrossEntropy::weights)};
}

/// An empty batch is launched too: its loss is 0, or NaN for a mean.
template <class T, int width>
void launch_cross_entropy(Context& gpu, const Launch& launch) {
  const CrossEntropyBatch<T> batch = cross_entropy_batch<T>(launch, width);
  // The grid size must not depend on the GPU, since it decides the order of summation.
  const auto blocks =
      static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(batch.teams.lines, batch.teams.per_block()), 1, 1024));
  const Scratch<LossTotals> of_block(gpu.backend().pool(), blocks);
  gpu.launch(&cross_entropy_kernel<T, width>, blocks, launch.data<T>(ops::CrossEntropy::loss), batch, of_block.get(),
             gpu.last_block_counter(), gpu.faults().sink());
}

inline void run_cross_entropy(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    visit_width<T>(has_aligned_rows(launch.view(ops::CrossEntropy::logits)),
                   [&]<int width>(Width<width>) { launch_cross_entropy<T, width>(gpu, launch); });
  });
}

inline void run_cross_entropy_backward(Context& gpu, const Launch& launch) {
  using Op = ops::CrossEntropyBackward;
  const View& output = launch.output();
  if (output.numel == 0) return;
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    visit_width<T>(has_aligned_rows(output) && has_aligned_rows(launch.view(Op::logits)), [&]<int width>(Width<width>) {
      const CrossEntropyBatch<T> batch = cross_entropy_batch<T>(launch, width);
      gpu.launch(&cross_entropy_backward_kernel<T, width>, blocks_for(gpu, batch.teams),
                 reals_of<T>(launch, Op::grad_logits), output.strides[0], batch, launch.data<T>(Op::grad_loss));
    });
  });
}

inline void run_check_probabilities(Context& gpu, const Launch& launch) {
  const std::int64_t count = launch.output().numel;
  if (count == 0) return;
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    gpu.launch(&check_probabilities_kernel<T>, gpu.blocks_for(count), launch.data<T>(ops::CheckProbabilities::output),
               launch.data<T>(ops::CheckProbabilities::input), count, gpu.faults().sink());
  });
}

template <>
inline constexpr Launcher launcher<ops::CrossEntropy> = &run_cross_entropy;
template <>
inline constexpr Launcher launcher<ops::CrossEntropyBackward> = &run_cross_entropy_backward;
template <>
inline constexpr Launcher launcher<ops::CheckProbabilities> = &run_check_probabilities;

}  // namespace gradwell::detail::cuda
