// Launches the losses' kernels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradwell/backends/cuda/teams.cuh"
#include "gradwell/ops/loss/definitions.hpp"
#include "gradwell_kernels/losses.cuh"

namespace gradwell::detail::cuda {

template <class T>
CrossEntropyBatch<T> cross_entropy_batch(const Launch& launch) {
  const Shape& sizes = launch.view(ops::CrossEntropy::logits).sizes;
  return {.how = launch.parameters.as<CrossEntropyParameters>(),
          .teams = teams_for({sizes[0], sizes[1], 1}),
          .classes = sizes[1],
          .summaries = launch.data<T>(ops::CrossEntropy::summaries),
          .divisor = launch.data<T>(ops::CrossEntropy::divisor),
          .logits = launch.data<T>(ops::CrossEntropy::logits),
          .labels = launch.data<std::int64_t>(ops::CrossEntropy::labels),
          .weights = launch.data<T>(ops::CrossEntropy::weights)};
}

/// An empty batch is launched too: its loss is 0, or NaN for a mean.
inline void run_cross_entropy(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const CrossEntropyBatch<T> batch = cross_entropy_batch<T>(launch);
    // The grid size must not depend on the GPU, since it decides the order of summation.
    const auto blocks =
        static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(batch.teams.lines, batch.teams.per_block()), 1, 1024));
    const Scratch<LossTotals> of_block(gpu.backend().pool(), blocks);
    gpu.launch(&cross_entropy_kernel<T>, blocks, launch.data<T>(ops::CrossEntropy::loss), batch, of_block.get(),
               gpu.last_block_counter(), gpu.faults().sink());
  });
}

inline void run_cross_entropy_backward(Context& gpu, const Launch& launch) {
  if (launch.view(ops::CrossEntropyBackward::grad_logits).numel == 0) return;
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    const CrossEntropyBatch<T> batch = cross_entropy_batch<T>(launch);
    gpu.launch(&cross_entropy_backward_kernel<T>, blocks_for(gpu, batch.teams),
               launch.data<T>(ops::CrossEntropyBackward::grad_logits), batch,
               launch.data<T>(ops::CrossEntropyBackward::grad_loss));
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
