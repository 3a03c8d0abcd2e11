// A linear layer with int8 weights. Each input row is quantized to int16 with its own scale, since int8 lacks the range
// for the outliers in a transformer's activations. The integer sums are exact on every instruction set.
#pragma once

#include <cstdint>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/matmul/cpu/pairs.hpp"
#include "gradwell/ops/matmul/definitions.hpp"

namespace gradwell::detail::cpu {

template <std::same_as<float> T>
void int8_linear_kernel(const Launch& launch) {
  using Weight = std::int8_t;
  const View& output = launch.output();
  if (output.numel == 0) return;
  const std::int64_t rows = output.sizes[0];
  const std::int64_t columns = output.sizes[1];
  const std::int64_t depth = launch.view(ops::LinearInt8::input).sizes[1];
  const std::int64_t step = padded_step(divide_up(depth, 2));
  const bool streams = rows <= most_streamed_rows || depth == 0;
  auto* const c = output.data<float>();
  const auto* const weights = launch.data<Weight>(ops::LinearInt8::weight);

  const Scratch<float> input(host_backend().pool(), rows * (step + 1));
  float* const units = input.get() + rows * step;
  parallel_for(rows, elementwise_grain / step, [&](Range own) {
    for (std::int64_t row = own.begin; row < own.end; ++row)
      units[row] = GRADWELL_DISPATCH(quantize_row<>)(input.get() + row * step,
                                                     launch.data<float>(ops::LinearInt8::input) + row * depth, depth);
  });
  const auto finish = [&](Range down, Range across) {
    const float* const bias =
        launch.has(ops::LinearInt8::bias) ? launch.data<float>(ops::LinearInt8::bias) + across.begin : nullptr;
    const auto finish_row = GRADWELL_DISPATCH(finish_row<>);
    for (std::int64_t row = down.begin; row < down.end; ++row) {
      finish_row(c + row * columns + across.begin, across.size(), units[row],
                 launch.data<float>(ops::LinearInt8::scales) + across.begin, bias,
                 launch.parameters.as<MatmulParameters>().relu);
    }
  };

  using Plain = std::bool_constant<sizeof(Weight) == 0>;
  auto tiles = GRADWELL_DISPATCH_WITH(streamed_tiles, Int16Products<Plain::value>, Weight);
  const GemmLoops<float>* loops = GRADWELL_DISPATCH_WITH(pair_loops, Int16Products<Plain::value>);
#if GRADWELL_X86
  if (active_extensions().vnni) {
    tiles = &avx512::streamed_tiles<avx512::Int16Products<!Plain::value>, Weight>;
    loops = &avx512::pair_loops<avx512::Int16Products<!Plain::value>>;
  }
#endif

  for_each_product(output, depth, [&](std::int64_t /*index*/, int tasks) {
    if (streams) {
      return stream_in_parallel<Weight>({input.get(), step, weights, depth, c, columns, rows, columns, depth}, tasks,
                                        tiles, [&](Range across) {
                                          finish({0, rows}, across);
                                        });
    }
    const std::int64_t slab = slab_columns(columns, tasks);
    const Scratch<float> pairs(host_backend().pool(), slab * step);
    for (std::int64_t first = 0; first < columns; first += slab) {
      const std::int64_t count = std::min(slab, columns - first);
      parallel_for(count, elementwise_grain / step, [&](Range own) {
        for (std::int64_t j = own.begin; j < own.end; ++j)
          GRADWELL_DISPATCH(pair_up_int8<>)(pairs.get() + j * step, weights + (first + j) * depth, depth);
      });
      multiply_in_parallel<float>({{input.get(), step, 1},
                                   {pairs.get(), 1, step},
                                   c + first,
                                   columns,
                                   nullptr,
                                   rows,
                                   count,
                                   divide_up(depth, 2),
                                   false,
                                   false},
                                  tasks, *loops);
      parallel_for(rows, elementwise_grain / count, [&](Range down) { finish(down, {first, first + count}); });
    }
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::LinearInt8, T> = &int8_linear_kernel<T>;

}  // namespace gradwell::detail::cpu
