// A linear layer with int8 weights, for few rows. Reading the weights is the bottleneck, so the arithmetic is in float.
#pragma once

#include <cstdint>

#include "gradwell_kernels/pack.cuh"
#include "gradwell_kernels/reduce.cuh"

namespace gradwell::detail::cuda {

struct Dequantize {
  __device__ static float apply(std::int8_t value, float scale) { return static_cast<float>(value) * scale; }
};

struct Int8Linear {
  float* output;
  const float* input;
  const std::int8_t* weights;
  const float* bias;  ///< may be null
  const float* scales;
  FastDivmod rows;
  std::int64_t columns, depth;
  bool relu;
};

/// Each team computes one output element. Teams that use the same weights are adjacent, so all but one hit the cache.
static __global__ void __launch_bounds__(block_threads)
    int8_linear_kernel(const __grid_constant__ Int8Linear p, Teams teams) {
  constexpr int width = full_width<std::int8_t>;
  teams.for_each_line([&](std::int64_t line, bool in_bounds) {
    const Division place = p.rows.divide(line);
    const std::int64_t column = place.quotient;
    const float* const input = p.input + place.remainder * p.depth;
    float sum = 0;
    for (std::int64_t k = std::int64_t{teams.member()} * width; in_bounds && k < p.depth;
         k += std::int64_t{teams.size} * width) {
      const Pack<std::int8_t> weights = load_some(p.weights + column * p.depth + k, p.depth - k);
      for (int first = 0; first < width; first += full_width<float>) {
        if (k + first >= p.depth) continue;
        const Pack<float> values = load_some(input + k + first, p.depth - k - first);
        for (int lane = 0; lane < full_width<float>; ++lane)
          sum += values.lanes[lane] * static_cast<float>(weights.lanes[first + lane]);
      }
    }
    sum = teams.combine<Sum<float>>(sum);
    if (!in_bounds || teams.member() != 0) return;
    const float value = sum * p.scales[column] + (p.bias != nullptr ? p.bias[column] : 0);
    p.output[place.remainder * p.columns + column] = p.relu && value <= 0 ? 0 : value;
  });
}

}  // namespace gradwell::detail::cuda
