// Launches the optimizers' kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "gradwell/backends/cuda/context.cuh"
#include "gradwell/ops/update/definitions.hpp"
#include "gradwell_kernels/update.cuh"

namespace gradwell::detail::cuda {

// A launch copies its whole argument, so the tensor list has two capacities: one within 4 KB, which launches fastest,
// and one at CUDA's limit of 32,764 bytes. Graph replay always uses the small one: extra nodes are cheap in a graph,
// and some drivers fail on large ones.
inline constexpr int short_update_list = 48;
inline constexpr int long_update_list = 448;

template <UpdateRule rule, class T, int capacity>
void update_tensors(Context& gpu, const Launch& launch) {
  UpdateList<T, capacity> list{};
  list.skip = launch.data<bool>(ops::Update::skip);
  for (std::size_t first = 0; first < launch.operands.size(); first += ops::Update::operand_count) {
    const auto array = [&](std::size_t role) { return launch.data<T>(first + role); };
    const std::int64_t count = launch.view(first).numel;
    list.tensors[list.size++] = {
        .first_chunk = list.chunks,
        .count = count,
        .parameter = array(ops::Update::parameter),
        .gradient = array(ops::Update::gradient),
        .states = {array(ops::Update::state0), array(ops::Update::state1), array(ops::Update::state2)},
        .steps_taken = launch.data<std::int64_t>(first + ops::Update::step),
        .settings = launch.data<UpdateSettings>(first + ops::Update::settings)};
    list.chunks += ceil_div(count, update_chunk<T>);
    if (list.size < capacity && first + ops::Update::operand_count < launch.operands.size()) continue;
    gpu.launch(&update_kernel<rule, T, capacity>, gpu.blocks_for(list.chunks, 1), list, gpu.last_block_counter(),
               gpu.faults().sink());
    list.size = 0;
    list.chunks = 0;
  }
}

template <UpdateRule rule>
void run_update(Context& gpu, const Launch& launch) {
  visit_floats(launch, [&]<class T>(std::type_identity<T>) {
    if (launch.operands.size() / ops::Update::operand_count <= short_update_list || current_workspace != nullptr) {
      update_tensors<rule, T, short_update_list>(gpu, launch);
    } else {
      update_tensors<rule, T, long_update_list>(gpu, launch);
    }
  });
}

template <>
inline constexpr Launcher launcher<ops::Sgd> = &run_update<UpdateRule::sgd>;
template <>
inline constexpr Launcher launcher<ops::Adam> = &run_update<UpdateRule::adam>;
template <>
inline constexpr Launcher launcher<ops::Rmsprop> = &run_update<UpdateRule::rmsprop>;
template <>
inline constexpr Launcher launcher<ops::Adagrad> = &run_update<UpdateRule::adagrad>;

}  // namespace gradwell::detail::cuda
