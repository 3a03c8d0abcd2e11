// Launches formulas on complex numbers, and copies of them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradwell/backends/cuda/extension.cuh"
#include "gradwell/backends/cuda/walk.hpp"
#include "gradwell_kernels/complex.cuh"

namespace gradwell::detail::cuda {

template <class Op, class Output, class... Inputs>
void launch_complex_walk(Context& gpu, const Launch& launch, Output (* /*signature*/)(Inputs...)) {
  using Function = ComplexElementwise<Op, Output, Inputs...>;
  if (launch.output().numel == 0) return;
  const WalkPlan<4> plan(launch.operands);
  const Walk<Function::operand_count> walk = plan.walk<Function::operand_count>(1, 0, plan.run());
  gpu.launch(&elementwise_kernel<Function, 1>, gpu.blocks_for(walk.packs), walk);
}

template <class Op>
void run_complex_formula(Context& gpu, const Launch& launch) {
  visit_parts(launch.dtype, [&]<class T>(std::type_identity<T>) {
    using Formula = complex_math::Formula<Op, T>;
    launch_complex_walk<Formula>(gpu, launch, static_cast<typename Formula::Signature*>(nullptr));
  });
}

template <class Op>
constexpr ExtensionLauncher complex_launcher() {
  return {&Op::def, &run_complex_formula<Op>};
}

inline void run_complex_copy(Context& gpu, const Launch& launch) {
  visit_parts(launch.dtype, [&]<class T>(std::type_identity<T>) {
    using Signature = Parts<T>(Parts<T>);
    launch_complex_walk<Identity>(gpu, launch, static_cast<Signature*>(nullptr));
  });
}

inline void run_copy_parts(Context& gpu, const Launch& launch) {
  const View& output = launch.output();
  const View& input = launch.view(ops::CopyParts::input);
  const std::int64_t count = ops::CopyParts::count(output);
  if (count == 0) return;
  visit_parts(output.type().dtype, [&]<class To>(std::type_identity<To>) {
    visit_parts(input.type().dtype, [&]<class From>(std::type_identity<From>) {
      gpu.launch(&copy_parts_kernel<To, From>, gpu.blocks_for(count), output.data<To>(), input.data<From>(), count);
    });
  });
}

}  // namespace gradwell::detail::cuda
