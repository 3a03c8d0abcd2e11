// Formulas on the half types, computed in float. They are memory-bound, so one kernel handles both types with a branch.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "gradwell_kernels/convert.cuh"
#include "gradwell_kernels/elementwise.cuh"

namespace gradwell::detail::cuda {

/// Each type argument is bool, or float to stand for a half type. The output's `immediate` is nonzero for bfloat16.
template <class Op, class Output, class... Inputs>
struct HalfElementwise {
  static constexpr int operand_count = 1 + sizeof...(Inputs);

  template <class T, int width>
  __device__ static Pack<T, width> load(const WalkOperand& operand, std::int64_t offset, bool is_bfloat16) {
    if constexpr (std::is_same_v<T, bool>) {
      return load_operand<bool, width>(operand, offset);
    } else {
      Pack<float, width> wide;
      if (operand.data == nullptr) {
        const float number = load_operand<float, 1>(operand, 0).lanes[0];
        for (float& lane : wide.lanes) lane = number;
        return wide;
      }
      const Pack<std::uint16_t, width> bits = load_operand<std::uint16_t, width>(operand, offset);
      for (int lane = 0; lane < width; ++lane) {
        wide.lanes[lane] = is_bfloat16 ? Convert<float, bfloat16>::apply(bits.lanes[lane])
                                       : Convert<float, float16>::apply(bits.lanes[lane]);
      }
      return wide;
    }
  }

  template <int width, std::size_t... input>
  __device__ static void step(const WalkOperand* operands, const std::int64_t* offsets,
                              std::index_sequence<input...> /*inputs*/) {
    const bool is_bfloat16 = operands[0].immediate != 0;
    const Pack<Output, width> result = Elementwise<Op, Output, Inputs...>::template apply<width>(
        load<Inputs, width>(operands[1 + input], offsets[1 + input], is_bfloat16)...);
    if constexpr (std::is_same_v<Output, bool>) {
      *reinterpret_cast<Pack<bool, width>*>(operands[0].data + offsets[0]) = result;
    } else {
      Pack<std::uint16_t, width> bits;
      for (int lane = 0; lane < width; ++lane) {
        bits.lanes[lane] = is_bfloat16 ? Convert<bfloat16, float>::apply(result.lanes[lane])
                                       : Convert<float16, float>::apply(result.lanes[lane]);
      }
      *reinterpret_cast<Pack<std::uint16_t, width>*>(operands[0].data + offsets[0]) = bits;
    }
  }
};

}  // namespace gradwell::detail::cuda
