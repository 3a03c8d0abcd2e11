// Runs several small linear layers in one launch. Each thread takes a block of rows through all the layers, so threads
// synchronize only once, and the activations between layers stay in L1.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradwell/base/bounded_list.hpp"
#include "gradwell/ops/elementwise/cpu/chain.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"
#include "gradwell/ops/matmul/definitions.hpp"

#define GRADWELL_LOOPS "gradwell/ops/matmul/cpu/dense_loops.inl"
#include "gradwell/backends/cpu/isa/for_each.inl"

namespace gradwell::detail::cpu {

inline constexpr std::size_t max_dense_layers = 16;

template <class T>
class DenseLayers {
 public:
  explicit DenseLayers(const Launch& launch)
      : launch_(launch),
        count_(ops::Dense::layers_among(launch.operands.size())),
        rows_(launch.output().sizes.data()[0]) {
    for (std::size_t i = 0; i < count_; ++i) {
      const View& weight = launch.view(ops::Dense::weight_of(i));
      const auto how = launch.fusion[i].parameters.as<MatmulParameters>();
      const std::int64_t columns = weight.sizes.data()[how.transpose_right ? 0 : 1];
      // Vector-aligned rows are faster to write, but a fused elementwise chain needs rows without padding.
      const bool is_padded = i + 1 < count_ && launch.fusion[i].chain.links.empty();
      GemmProblem<T>& layer = layers_.push_back({.a = i == 0 ? matrix_of<T>(launch.view(ops::Dense::input), false)
                                                             : Matrix<T>{nullptr, layers_[i - 1].c_step, 1},
                                                 .b = matrix_of<T>(weight, how.transpose_right),
                                                 .c = nullptr,
                                                 .c_step = is_padded ? round_up(columns, 16) : columns,
                                                 .bias = launch.data<T>(ops::Dense::bias_of(i)),
                                                 .rows = rows_,
                                                 .columns = columns,
                                                 .depth = weight.sizes.data()[how.transpose_right ? 1 : 0],
                                                 .accumulate = false,
                                                 .relu = how.relu});
      unpacked_[i] = layer.b;
      gemm_.use_panels(layer, *launch.fusion[i].packed, weight);
      widest_ = std::max(widest_, round_up(std::max(layer.depth, i + 1 < count_ ? columns : 0), 16));
      work_ += layer.depth * std::max<std::int64_t>(columns, 16);
    }
  }

  void run() const {
    if (rows_ <= 2 * strip_rows) return run_by_rows({0, rows_});
    const std::int64_t width = loops_.tile_width();
    const std::int64_t grain = std::max(matmul_grain / work_, strip_rows);
    const bool has_whole_blocks = rows_ >= width * task_count(rows_, grain);
    const auto run_share = [&](Range own) {
      // Transposing rows into lanes pays only if several layers use the result, and the block is nearly full.
      for (; count_ > 1 && 4 * own.size() >= 3 * width && layers_[0].depth <= 256; own.begin += width)
        run_across_lanes({own.begin, std::min(own.begin + width, own.end)});
      if (own.size() > 0) run_by_rows(own);
    };
    parallel_for(rows_, grain, run_share, has_whole_blocks ? width : 2);
  }

 private:
  void apply_chain(std::size_t layer, T* values, std::int64_t count) const {
    const Chain& chain = launch_.fusion[layer].chain;
    if (chain.links.empty()) return;
    const std::array<std::byte*, 2> in_place{reinterpret_cast<std::byte*>(values),
                                             reinterpret_cast<std::byte*>(values)};
    run_chain(chain, {in_place.data(), count, 0});
  }

  [[nodiscard]] T* output_at(std::int64_t row) const {
    return launch_.output().template data<T>() + row * layers_[count_ - 1].columns;
  }

  void run_by_rows(Range own) const {
    constexpr std::int64_t step = 2 * strip_rows;
    const std::int64_t block =
        own.size() <= step ? own.size() : std::clamp<std::int64_t>(3072 / widest_ / step, 1, 16) * step;
    T* const between = thread_scratch<T>(static_cast<std::size_t>(2 * block * widest_));
    const auto multiply_row = GRADWELL_DISPATCH(row_times_panels<T>);
    for (std::int64_t row = own.begin; row < own.end; row += block) {
      const T* from = layers_[0].a.at(row, 0);
      for (std::size_t i = 0; i < count_; ++i) {
        GemmProblem<T> part = layers_[i];
        part.a.data = from;
        part.rows = std::min(block, own.end - row);
        from = part.c = i + 1 < count_ ? between + i % 2 * block * widest_ : output_at(row);
        part.rows == 1 && part.is_packed ? multiply_row(part) : gemm_.multiply(part);
        apply_chain(i, part.c, part.rows * part.columns);
      }
    }
  }

  void run_across_lanes(Range own) const {
    const std::int64_t width = loops_.tile_width();
    T* from = thread_scratch<T>(static_cast<std::size_t>(2 * width * widest_));
    T* to = from + width * widest_;
    if (own.size() < width) std::fill_n(from, width * layers_[0].depth, T{0});
    loops_.pack(from, layers_[0].a.from(own.begin, 0).transposed(), layers_[0].depth, own.size());
    const auto run_layer = GRADWELL_DISPATCH(layer_across_rows<T>);
    GemmProblem<T> layer = layers_[0];
    for (std::size_t i = 0; i < count_; ++i, std::swap(from, to)) {
      layer = layers_[i];
      // A wide last layer uses the ordinary GEMM, which reads the transposed input and writes row-major output.
      if (i + 1 == count_ && layer.columns > std::max<std::int64_t>(loops_.lanes - 1, dot_columns)) {
        layer.a = {from, 1, width};
        layer.c = output_at(own.begin);
        layer.rows = own.size();
        gemm_.multiply(layer);
        return apply_chain(i, layer.c, layer.rows * layer.columns);
      }
      layer.b = unpacked_[i];
      run_layer(layer, to, from);
      apply_chain(i, to, width * layer.columns);
    }
    constexpr std::int64_t bytes = sizeof(T);
    copy_block(bytes, {reinterpret_cast<std::byte*>(output_at(own.begin)),
                       {layer.columns * bytes, bytes},
                       reinterpret_cast<const std::byte*>(from),
                       {bytes, width * bytes},
                       layer.columns,
                       own.size()});
  }

  const Launch& launch_;
  const GemmLoops<T>& loops_ = *GRADWELL_DISPATCH(gemm_loops<T>);
  Gemm<T> gemm_{loops_};
  std::size_t count_;
  std::int64_t rows_;
  std::int64_t widest_ = 0;
  std::int64_t work_ = 0;
  BoundedList<GemmProblem<T>, max_dense_layers> layers_;
  std::array<Matrix<T>, max_dense_layers> unpacked_;
};

template <class T>
void dense_kernel(const Launch& launch) {
  DenseLayers<T>(launch).run();
}

}  // namespace gradwell::detail::cpu
