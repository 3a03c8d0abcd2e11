// The formulas of ops/complex/formulas.inl on one element at a time, and the copy of a complex tensor's parts.
#pragma once

#include <cstdint>

#include "gradwell/ops/complex/definitions.hpp"
#include "gradwell_kernels/elementwise.cuh"
#include "gradwell_kernels/formulas.cuh"

namespace gradwell::detail::cuda {

namespace complex_math {

template <class V>
using Element = V;

#define GRADWELL_HELPER __device__
#include "gradwell/ops/complex/formula_helpers.inl"
#undef GRADWELL_HELPER

template <class Op, class V>
struct Formula;

#define GRADWELL_COMPLEX_FORMULA(op, name, result, arguments, ...)   \
  template <class V>                                                 \
  struct Formula<complex_formulas::op, V> {                          \
    using C = Parts<V>;                                              \
    using Signature = result arguments;                              \
    __device__ static result apply arguments { return __VA_ARGS__; } \
  };
#include "gradwell/ops/complex/formulas.inl"
#undef GRADWELL_COMPLEX_FORMULA

}  // namespace complex_math

/// Like Elementwise, for one element at a time. Only a real input may be an immediate.
template <class Op, class Output, class... Inputs>
struct ComplexElementwise {
  static constexpr int operand_count = 1 + sizeof...(Inputs);

  template <int width, std::size_t... input>
  __device__ static void step(const WalkOperand* operands, const std::int64_t* offsets,
                              std::index_sequence<input...> /*inputs*/) {
    *reinterpret_cast<Pack<Output, 1>*>(operands[0].data + offsets[0]) = {
        {Op::apply(read<Inputs>(operands[1 + input], offsets[1 + input])...)}};
  }

  template <class T>
  __device__ static T read(const WalkOperand& operand, std::int64_t offset) {
    if constexpr (std::is_floating_point_v<T>) {
      return load_operand<T, 1>(operand, offset).lanes[0];
    } else {
      const Pack<T, 1> both = *reinterpret_cast<const Pack<T, 1>*>(operand.data + offset);
      return both.lanes[0];
    }
  }
};

template <class To, class From>
__global__ void __launch_bounds__(block_threads) copy_parts_kernel(To* to, const From* from, std::int64_t count) {
  for_each_index(count, [&](std::int64_t i) { to[i] = static_cast<To>(from[i]); });
}

}  // namespace gradwell::detail::cuda
