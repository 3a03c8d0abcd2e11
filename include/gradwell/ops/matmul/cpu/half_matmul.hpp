// Matrix products with operands rounded to a half type and accumulation in float. AVX-512 BF16 multiplies pairs of
// bfloat16 directly. In all other cases the rounded operands are widened back to float.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "gradwell/backends/cpu/kernel.hpp"
#include "gradwell/ops/matmul/cpu/pairs.hpp"
#include "gradwell/ops/matmul/definitions.hpp"

namespace gradwell::detail::cpu {

/// An operand before conversion, stored as float or H. It has `count` "lines" of length `depth`: A's
/// rows or B's columns.
template <class H>
struct HalfOperand {
  const std::byte* data;
  bool holds_floats;
  std::int64_t count, depth;
  std::int64_t line_stride, depth_stride;

  static HalfOperand of(const View& view, std::int64_t offset, int depth_dim) {
    const auto stride = [&](int dim) { return view.sizes[dim] == 1 ? 1 : view.strides[dim]; };
    const int line_dim = -3 - depth_dim;
    return {view.address() + offset * view.type().bytes,
            view.type().bytes == 4,
            view.sizes[line_dim],
            view.sizes[depth_dim],
            stride(line_dim),
            stride(depth_dim)};
  }

  [[nodiscard]] HalfOperand some_lines(std::int64_t first, std::int64_t most) const {
    HalfOperand part = *this;
    part.data += first * line_stride * (holds_floats ? 4 : 2);
    part.count = std::min(most, count - first);
    return part;
  }

  [[nodiscard]] const H* halves() const { return reinterpret_cast<const H*>(data); }

  /// Returns `length` contiguous elements of type H, read from `offset` on. Uses `room` if they need
  /// rounding or gathering.
  const H* fetch(H* room, std::int64_t offset, std::int64_t stride, std::int64_t length) const {
    const auto* const floats = reinterpret_cast<const float*>(data);
    if (stride == 1 && !holds_floats) return halves() + offset;
    if (stride == 1) return GRADWELL_DISPATCH(narrow_run<H>)(room, floats + offset, length), room;
    for (std::int64_t i = 0; i < length; ++i)
      room[i] = holds_floats ? H(floats[offset + i * stride]) : halves()[offset + i * stride];
    return room;
  }
};

/// An operand converted for the micro-kernels: each 32-bit lane holds a float or a pair of bfloat16. It keeps the
/// source's order in memory, unless `along_depth` forces each line to be contiguous.
template <class H>
class Lanes {
 public:
  Lanes(const HalfOperand<H>& source, bool in_pairs, bool along_depth)
      : source_(source),
        in_pairs_(in_pairs),
        along_depth_(along_depth || source.depth_stride == 1 || source.line_stride != 1),
        lanes_(in_pairs ? divide_up(source.depth, 2) : source.depth),
        step_(padded_step(along_depth_ ? lanes_ : source.count)),
        values_(host_backend().pool(), step_ * (along_depth_ ? source.count : lanes_)) {
    parallel_for(along_depth_ ? source.count : lanes_, elementwise_grain / step_, [this](Range own) {
      for (std::int64_t i = own.begin; i < own.end; ++i) along_depth_ ? convert_line(i) : convert_lane(i);
    });
  }

  [[nodiscard]] std::int64_t lanes() const { return lanes_; }
  [[nodiscard]] Matrix<float> matrix() const {
    return {values_.get(), along_depth_ ? step_ : 1, along_depth_ ? 1 : step_};
  }

 private:
  static constexpr std::int64_t piece = 512;

  void convert_line(std::int64_t line) const {
    float* const to = values_.get() + line * step_;
    const std::int64_t whole = in_pairs_ ? source_.depth / 2 : lanes_;
    std::fill(to + whole, to + step_, 0.0F);
    std::array<H, piece> room;
    for (std::int64_t k = 0; k < source_.depth; k += piece) {
      const std::int64_t length = std::min(piece, source_.depth - k);
      const H* const from = source_.fetch(room.data(), line * source_.line_stride + k * source_.depth_stride,
                                          source_.depth_stride, length);
      if (in_pairs_) {
        std::memcpy(to + k / 2, from, static_cast<std::size_t>(length) * sizeof(H));
      } else {
        GRADWELL_DISPATCH(widen_run<H>)(to + k, from, length);
      }
    }
  }

  void convert_lane(std::int64_t lane) const {
    float* const to = values_.get() + lane * step_;
    std::array<H, piece> room;
    std::array<H, piece> odd_room{};
    const std::int64_t k = in_pairs_ ? 2 * lane : lane;
    for (std::int64_t line = 0; line < source_.count; line += piece) {
      const std::int64_t length = std::min(piece, source_.count - line);
      const std::int64_t offset = k * source_.depth_stride + line;
      const H* const even = source_.fetch(room.data(), offset, 1, length);
      if (in_pairs_) {
        const H* const odd = k + 1 < source_.depth
                                 ? source_.fetch(odd_room.data(), offset + source_.depth_stride, 1, length)
                                 : odd_room.data();
        GRADWELL_DISPATCH(zip_run<H>)(to + line, even, odd, length);
      } else {
        GRADWELL_DISPATCH(widen_run<H>)(to + line, even, length);
      }
    }
  }

  HalfOperand<H> source_;
  bool in_pairs_;
  bool along_depth_;
  std::int64_t lanes_;
  std::int64_t step_;
  Scratch<float> values_;
};

template <class H>
class HalfGemm {
 public:
  HalfGemm(const float* bias, bool relu) : bias_(bias), relu_(relu) {
#if GRADWELL_X86
    if constexpr (std::same_as<H, bfloat16>) {
      if (!active_extensions().bf16) return;
      using Products = avx512::Bf16Products;
      in_pairs_ = true;
      loops_ = &avx512::pair_loops<Products>;
      tiles_ = &avx512::streamed_tiles<Products, H>;
    }
#endif
  }

  /// The output is dense, and holds floats or H.
  void multiply(std::byte* output, bool gives_floats, const HalfOperand<H>& a, const HalfOperand<H>& b,
                int tasks) const {
    const bool streams = a.depth == 0 || (a.count <= most_streamed_rows && !b.holds_floats && b.depth_stride == 1);
    const Lanes<H> left(a, in_pairs_, streams);
    const std::int64_t slab = streams ? b.count : slab_columns(b.count, tasks);
    std::optional<Scratch<float>> sums;
    if (!gives_floats) sums.emplace(host_backend().pool(), a.count * padded_step(slab));
    for (std::int64_t first = 0; first < b.count; first += slab) {
      const HalfOperand<H> right = b.some_lines(first, slab);
      GemmProblem<float> p{left.matrix(),
                           {},
                           sums ? sums->get() : reinterpret_cast<float*>(output) + first,
                           sums ? padded_step(slab) : b.count,
                           bias_ != nullptr ? bias_ + first : nullptr,
                           a.count,
                           right.count,
                           left.lanes(),
                           false,
                           relu_};
      if (streams) {
        stream(p, right, tasks);
      } else {
        const Lanes<H> converted(right, in_pairs_, false);
        p.b = converted.matrix().transposed();
        multiply_in_parallel(p, tasks, *loops_);
      }
      if (!sums) continue;
      parallel_for(p.rows, elementwise_grain / p.columns, [&](Range rows) {
        const auto narrow = GRADWELL_DISPATCH(narrow_run<H>);
        for (std::int64_t row = rows.begin; row < rows.end; ++row)
          narrow(reinterpret_cast<H*>(output) + row * b.count + first, p.c + row * p.c_step, p.columns);
      });
    }
  }

 private:
  void stream(const GemmProblem<float>& p, const HalfOperand<H>& b, int tasks) const {
    const auto finish = [&](Range across) {
      for (std::int64_t row = 0; row < p.rows; ++row) {
        GRADWELL_DISPATCH(finish_row<H>)
        (p.c + row * p.c_step + across.begin, across.size(), 1, nullptr,
         p.bias != nullptr ? p.bias + across.begin : nullptr, p.relu);
      }
    };
    stream_in_parallel<H>(
        {p.a.data, p.a.row_stride, b.halves(), b.line_stride, p.c, p.c_step, p.rows, p.columns, b.depth}, tasks, tiles_,
        finish);
  }

  const float* bias_;
  bool relu_;
  bool in_pairs_ = false;
  const GemmLoops<float>* loops_ = GRADWELL_DISPATCH(gemm_loops<Widened<H>>);
  void (*tiles_)(const StreamedProduct<H>&) = GRADWELL_DISPATCH_WITH(streamed_tiles, WidenedProducts, H);
};

template <class H>
void half_matmul_kernel(const Launch& launch) {
  const View& output = launch.output();
  if (output.numel == 0) return;
  const auto how = launch.parameters.as<MatmulParameters>();
  const bool gives_floats = output.type().dtype == DType::float32;
  std::optional<Scratch<float>> wide_bias;
  if (launch.has(ops::Matmul::bias) && !gives_floats) {
    wide_bias.emplace(host_backend().pool(), output.sizes[-1]);
    GRADWELL_DISPATCH(widen_run<H>)(wide_bias->get(), launch.data<H>(ops::Matmul::bias), output.sizes[-1]);
  }
  const HalfGemm<H> gemm(wide_bias ? wide_bias->get() : launch.data<float>(ops::Matmul::bias), how.relu);
  const auto operand = [&](std::size_t which, std::int64_t index, int depth_dim) {
    const View& view = launch.view(which);
    return HalfOperand<H>::of(view, view.numel > 0 ? batch_offset(view, output, index) : 0, depth_dim);
  };
  const int left_depth = how.transpose_left ? -2 : -1;
  for_each_product(output, launch.view(ops::Matmul::input).sizes[left_depth], [&](std::int64_t index, int tasks) {
    gemm.multiply(output.address() + index * output.sizes[-2] * output.sizes[-1] * output.type().bytes, gives_floats,
                  operand(ops::Matmul::input, index, left_depth),
                  operand(ops::Matmul::weight, index, how.transpose_right ? -1 : -2), tasks);
  });
}

template <class T>
inline constexpr CpuKernel kernel<ops::MatmulBFloat16, T> = &half_matmul_kernel<T>;
template <class T>
inline constexpr CpuKernel kernel<ops::MatmulFloat16, T> = &half_matmul_kernel<T>;

}  // namespace gradwell::detail::cpu
