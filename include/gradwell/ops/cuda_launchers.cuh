// Every op's CUDA launcher, found by its OpDef.
#pragma once

#include <unordered_map>

#include "gradwell/ops/attention/cuda/attention.cuh"
#include "gradwell/ops/attention/cuda/fused_attention.cuh"
#include "gradwell/ops/convolution/cuda/convolution.cuh"
#include "gradwell/ops/creation/cuda/sequence.cuh"
#include "gradwell/ops/definitions.hpp"
#include "gradwell/ops/elementwise/cuda/chain.cuh"
#include "gradwell/ops/elementwise/cuda/elementwise.cuh"
#include "gradwell/ops/indexing/cuda/gather.cuh"
#include "gradwell/ops/indexing/cuda/take_rows.cuh"
#include "gradwell/ops/loss/cuda/losses.cuh"
#include "gradwell/ops/matmul/cuda/int8_linear.cuh"
#include "gradwell/ops/matmul/cuda/matmul.cuh"
#include "gradwell/ops/normalization/cuda/batch_norm.cuh"
#include "gradwell/ops/normalization/cuda/row_norm.cuh"
#include "gradwell/ops/ordering/cuda/running_sums.cuh"
#include "gradwell/ops/ordering/cuda/sorting.cuh"
#include "gradwell/ops/pooling/cuda/pooling.cuh"
#include "gradwell/ops/random/cuda/random.cuh"
#include "gradwell/ops/reduction/cuda/reductions.cuh"
#include "gradwell/ops/sampling/cuda/grid_sample.cuh"
#include "gradwell/ops/update/cuda/update.cuh"

namespace gradwell::detail::cuda {

/// Clears CUDA's last error first, so that any error afterwards comes from the user's launch.
inline void run_users_kernel(Context& gpu, const Launch& launch) {
  (void)cudaGetLastError();
  launch.gpu_kernel(launch, gpu.queue());
  check(cudaGetLastError(), launch.name());
}

/// Null for an op that has none, and so runs on the CPU.
inline Launcher find_launcher(const OpDef& op) {
  // Never destroyed: another thread may still be computing as the process ends.
  static const auto* const launchers = [] {
    auto* const all = new std::unordered_map<const OpDef*, Launcher>{
        {&ops::Cast::def, &run_cast}, {&ops::Fused::def, &run_chain}, {&ops::UserCode::def, &run_users_kernel}};
    for_each_op([&]<class Op>(Op /*op*/) { all->emplace(&Op::def, launcher<Op>); });
#define GRADWELL_ADD(Op) all->emplace(&Op::def, launcher<Op>);
    GRADWELL_GPU_OPS(GRADWELL_ADD)
#undef GRADWELL_ADD
    return all;
  }();
  const auto found = launchers->find(&op);
  return found != launchers->end() ? found->second : nullptr;
}

}  // namespace gradwell::detail::cuda
