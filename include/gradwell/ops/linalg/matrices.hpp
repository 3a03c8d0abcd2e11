// What the functions of linalg.hpp share: their checks, their layouts and their way to a kernel.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "gradwell/ops/linalg/definitions.hpp"
#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/reduction/statistics.hpp"
#include "gradwell/ops/shape/rearranging.hpp"

// gradwell::linalg defines this macro, and holds the kernels.
#if !defined(GRADWELL_LINALG_PRECOMPILED)
#include "gradwell/ops/linalg/cpu/decompositions.hpp"
#include "gradwell/ops/linalg/cpu/kernel_table.hpp"
#include "gradwell/ops/linalg/cpu/matrix_exp.hpp"
#include "gradwell/ops/linalg/cpu/solvers.hpp"
#endif

namespace gradwell::detail::matrices {

/// As `launch`. Empty operands are the caller's concern.
template <class Op, class K>
void start(DType dtype, const typename Op::Operands& operands, const typename Op::Parameters& parameters = {}) {
#if defined(GRADWELL_LINALG_PRECOMPILED)
  const CpuKernel kernel = cpu::linalg_kernel<Op, AnyType>(dtype);
#else
  const CpuKernel kernel = cpu::linalg_kernel<Op, K>(dtype);
#endif
  const auto in_order = std::bit_cast<std::array<Operand, Op::operand_count>>(operands);
  run({&Op::def, kernel, dtype, in_order, parameters});
}

template <class T>
void check_real(const char* op, const Tensor<T>& input) {
  static_assert(std::is_floating_point_v<T> || Untyped<T>,
                "gradwell: linear algebra needs float or double; convert with cast<float>()");
  if (!float_types.contains(input.dtype())) fail_element_type(op, "it needs float32 or float64", input.dtype());
}

inline void check_matrices(const char* op, const Shape& sizes) {
  if (sizes.ndim() < 2) fail({op, ": expected matrices [..., rows, columns], got shape ", sizes});
}

inline void check_square(const char* op, const Shape& sizes) {
  if (sizes.ndim() < 2 || sizes[-1] != sizes[-2])
    fail({op, ": expected square matrices [..., n, n], got shape ", sizes});
}

inline Shape with_batch(Shape batch, const Shape& own) {
  for (const std::int64_t size : own) batch.push_back(size);
  return batch;
}

/// Checks the shapes in A X = B, or unless `left` in X A = B.
inline void check_system(const char* op, const AnyTensor& a, const AnyTensor& b, bool left = true) {
  const Shape& sizes = sizes_of(b);
  check_matrices(op, sizes);
  check_same_device(op, view_of(a), view_of(b));
  const int dim = left ? -2 : -1;
  if (sizes[dim] != a.size(dim)) {
    fail({op, ": the matrices ", sizes_of(a), " and the right-hand sides ", sizes, " do not fit: ", a.size(dim),
          left ? " rows against " : " columns against ", sizes[dim]});
  }
  (void)broadcast_shapes(op, batch_of(sizes_of(a)), batch_of(sizes));
}

/// PyTorch's rule for when right-hand sides are vectors, and not matrices.
inline bool are_vectors(const Shape& a, const Shape& b) { return b.ndim() == 1 || b == Shape(a.begin(), a.end() - 1); }

inline Layout column_major(Shape sizes) {
  std::swap(sizes[-1], sizes[-2]);
  Layout layout = row_major(sizes);
  std::swap(layout.sizes[-1], layout.sizes[-2]);
  std::swap(layout.strides[-1], layout.strides[-2]);
  return layout;
}

inline AnyTensor allocate_column_major(const char* op, const AnyTensor& neighbour, const Shape& sizes) {
  (void)count_elements(op, sizes);
  return allocate_strided(op, view_of(neighbour).type(), column_major(sizes), view_of(neighbour).backend());
}

template <class K>
Tensor<K> transposed(const Tensor<K>& input) {
  return transpose(input, -2, -1);
}

inline constexpr MatmulParameters left_transposed{.transpose_left = true};
inline constexpr MatmulParameters right_transposed{.transpose_right = true};

/// A matrix product that an Autocast does not round.
template <class K>
Tensor<K> times(const Tensor<K>& left, const Tensor<K>& right, MatmulParameters how = {}) {
  return typed<K>(product<Kernels<K>>(left, right, how, {}, {}));
}

/// Matrices with `values` [..., n] on their diagonals, and `rest` elsewhere.
template <class K, class Rest>
Tensor<K> with_diagonal(const Tensor<K>& values, const Rest& rest) {
  return where(eye<bool>(values.size(-1), values.device()), unsqueeze(values, -2), rest);
}

template <class K>
Tensor<K> identity_beside(const Tensor<K>& neighbour, std::int64_t size) {
  return cast_like(eye<bool>(size, neighbour.device()), neighbour);
}

/// As `record`, for an op with several outputs.
template <class Derivative>
void record_outputs(const char* op, std::initializer_list<MaybeTensor> outputs, const AnyTensor& input,
                    std::initializer_list<MaybeTensor> saved, Derivative derivative) {
  const MaybeTensor source = input;
  link_node(new DerivativeNode<Derivative>(op, std::move(derivative)), outputs, {&source, 1}, saved);
}

}  // namespace gradwell::detail::matrices
