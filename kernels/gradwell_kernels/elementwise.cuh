// One kernel for formulas, copies and casts, in any layout. Each thread handles `width` adjacent elements at a time: a
// vectorized `Pack` where strides and alignment allow, and a single element otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "gradwell/base/shape.hpp"
#include "gradwell_kernels/fast_divmod.cuh"
#include "gradwell_kernels/grid.cuh"
#include "gradwell_kernels/pack.cuh"

namespace gradwell::detail::cuda {

struct WalkOperand {
  std::byte* data;  ///< null for an immediate
  std::uint64_t immediate;
  std::int64_t strides[max_dims];  ///< in bytes. Along the first dimension, 0 repeats one element across a pack.
};

/// The iteration space. Dimensions run from fastest to slowest, and the first is counted in packs.
/// Operand 0 is the output.
template <int operand_count>
struct Walk {
  std::int64_t packs;
  int last_dim;
  FastDivmod sizes[max_dims - 1];
  WalkOperand operands[operand_count];
};

template <class T, int width>
__device__ Pack<T, width> load_operand(const WalkOperand& operand, std::int64_t offset) {
  T value;
  if (operand.data == nullptr) {
    const std::uint64_t bits = operand.immediate;
    memcpy(&value, &bits, sizeof(T));
  } else if (width == 1 || operand.strides[0] == 0) {
    value = *reinterpret_cast<const T*>(operand.data + offset);
  } else {
    return *reinterpret_cast<const Pack<T, width>*>(operand.data + offset);
  }
  Pack<T, width> pack;
  for (T& lane : pack.lanes) lane = value;
  return pack;
}

/// `Op::apply` on elements of the types `Inputs`.
template <class Op, class Output, class... Inputs>
struct Elementwise {
  static constexpr int operand_count = 1 + sizeof...(Inputs);

  template <int width, std::size_t... input>
  __device__ static void step(const WalkOperand* operands, const std::int64_t* offsets,
                              std::index_sequence<input...> /*inputs*/) {
    *reinterpret_cast<Pack<Output, width>*>(operands[0].data + offsets[0]) =
        apply<width>(load_operand<Inputs, width>(operands[1 + input], offsets[1 + input])...);
  }

  template <int width>
  __device__ static Pack<Output, width> apply(const Pack<Inputs, width>&... inputs) {
    Pack<Output, width> result;
    for (int lane = 0; lane < width; ++lane) result.lanes[lane] = static_cast<Output>(Op::apply(inputs.lanes[lane]...));
    return result;
  }
};

template <class Function, int width>
__global__ void __launch_bounds__(block_threads)
    elementwise_kernel(const __grid_constant__ Walk<Function::operand_count> walk) {
  constexpr int count = Function::operand_count;
  for_each_index(walk.packs, [&](std::int64_t rest) {
    std::int64_t offsets[count] = {};
    GRADWELL_KEEP_ROLLED
    for (int dim = 0; dim < walk.last_dim; ++dim) {
      const Division place = walk.sizes[dim].divide(rest);
      for (int i = 0; i < count; ++i) offsets[i] += place.remainder * walk.operands[i].strides[dim];
      rest = place.quotient;
    }
    for (int i = 0; i < count; ++i) offsets[i] += rest * walk.operands[i].strides[walk.last_dim];
    Function::template step<width>(walk.operands, offsets, std::make_index_sequence<count - 1>{});
  });
}

struct Identity {
  template <class T>
  __device__ static T apply(T value) {
    return value;
  }
};

}  // namespace gradwell::detail::cuda
