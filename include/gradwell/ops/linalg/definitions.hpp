// The ops of linalg.hpp. They are in no list of ops/definitions.hpp, so that other programs do not compile them.
//
// An operand is a batch of matrices, [..., rows, columns]. One that an op writes is dense, with its matrices one after
// another. The factorizations and solvers work in place, on a copy that their caller makes, as cuSOLVER's do.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {
namespace matrices {

/// The public function that an error names.
enum class Caller : std::uint8_t {
  cholesky,
  cholesky_solve,
  solve,
  solve_triangular,
  inv,
  det,
  slogdet,
  lstsq,
  pinv,
  qr,
  svd,
  svdvals,
  eigh,
  eigvalsh,
  matrix_norm,
};

inline const char* name_of(Caller caller) {
  constexpr std::array<const char*, 15> names{
      "cholesky", "cholesky_solve", "solve", "solve_triangular", "inv",        "det", "slogdet", "lstsq", "pinv", "qr",
      "svd",      "svdvals",        "eigh",  "eigvalsh",         "matrix_norm"};
  return names[static_cast<std::size_t>(caller)];
}

/// The sizes before the last two.
inline Shape batch_of(const Shape& sizes) { return {sizes.begin(), sizes.end() - 2}; }

inline std::int64_t matrix_count(const View& view) { return count_elements("linalg", batch_of(view.sizes)); }

/// Such as "matrix [1, 0] of the batch [2, 3]".
[[gnu::cold]] inline std::string place_in(const Shape& batch, std::int64_t index) {
  if (batch.empty()) return "the matrix";
  Shape place = batch;
  for (int dim = batch.ndim() - 1; dim >= 0; index /= batch[dim--]) place[dim] = index % batch[dim];
  return join({"matrix ", place, " of the batch ", batch});
}

/// Cholesky stopped at this row, or a solver found 0 on the diagonal there.
[[gnu::cold]] inline std::string bad_pivot_message(Caller caller, const std::string& place, std::int64_t row) {
  if (caller == Caller::cholesky) {
    return join({"cholesky: ", place, " is not positive definite: its leading minor of order ", row + 1, " is not"});
  }
  if (caller == Caller::det || caller == Caller::slogdet)
    return join({name_of(caller), ": ", place, " is singular, and this derivative needs its inverse"});
  if (caller == Caller::qr) return join({"qr: ", place, " lacks full rank, which its derivative needs"});
  const bool is_given = caller == Caller::solve_triangular || caller == Caller::cholesky_solve;
  return join(
      {name_of(caller), ": ", place, " is singular: ", is_given ? "diagonal element " : "pivot ", row, " is 0"});
}

[[noreturn, gnu::cold]] inline void fail_pivot(Caller caller, const View& matrix, std::int64_t index,
                                               std::int64_t row) {
  throw Error(bad_pivot_message(caller, place_in(batch_of(matrix.sizes), index), row));
}

/// Finds an operand's part for each matrix of a batch that it is broadcast to.
class BatchOffsets {
 public:
  /// `operand` has `own_dims` dimensions after those of its batch.
  BatchOffsets(const Layout& operand, const Shape& batch, int own_dims = 2) {
    for (int dim = batch.ndim() - 1; dim >= 0; --dim) {
      const std::int64_t stride = broadcast_stride(operand, dim, batch.ndim() + own_dims);
      if (count_ > 0 && stride == strides_[count_ - 1] * sizes_[count_ - 1]) {
        sizes_[count_ - 1] *= batch[dim];
      } else {
        sizes_[count_] = batch[dim];
        strides_[count_++] = stride;
      }
    }
  }

  GRADWELL_HOST_DEVICE std::int64_t operator()(std::int64_t index) const {
    std::int64_t offset = 0;
    std::int64_t dim = 0;
    for (; dim + 1 < count_; index /= sizes_[dim++]) offset += index % sizes_[dim] * strides_[dim];
    return offset + index * strides_[dim];
  }

 private:
  std::int64_t count_ = 0;
  std::int64_t sizes_[max_dims] = {};  // the innermost first
  std::int64_t strides_[max_dims] = {};
};

struct TriangularParameters {
  Caller caller;
  bool upper;
  bool unit_diagonal = false;
};

struct LuSolveParameters {
  Caller caller;
  bool transposed = false;
};

enum class LstsqMethod : std::int64_t { full_rank, pivoted_qr, svd };

struct LstsqParameters {
  double rcond;
  LstsqMethod method;
};

/// The flops of an op that takes `thirds` / 3 times k² for each column or row along the longer side of an operand's
/// matrices, where k is their shorter side.
template <int thirds, std::size_t operand = 0>
double cubic_flops(const Launch& launch) {
  const View& view = launch.view(operand);
  return thirds / 3.0 * static_cast<double>(view.numel) * static_cast<double>(std::min(view.sizes[-1], view.sizes[-2]));
}

template <int triangles>
double substitution_flops(const Launch& launch) {
  return triangles * static_cast<double>(launch.output().numel) * static_cast<double>(launch.output().sizes[-2]);
}

}  // namespace matrices

namespace ops {

/// Column-major. The lower triangle becomes L, and the rest zeros.
struct Cholesky {
  GRADWELL_OPERANDS(matrix);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "cholesky", .types = float_types, .flops = &matrices::cubic_flops<1>, .checks_values = true);
};

/// LU with partial pivoting, row-major on the CPU and column-major on a GPU. `pivots` is int32 [..., n] and counts
/// from 1, as LAPACK's does. `sign` is the determinant of that permutation. A singular matrix is no error.
struct Lu {
  GRADWELL_OPERANDS(matrix, pivots, sign);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "lu", .types = float_types, .flops = &matrices::cubic_flops<2>);
};

/// `solution` begins as the right-hand sides, and is laid out as Lu's matrix. `matrix` broadcasts to its batch, and
/// has contiguous rows or columns.
struct TriangularSolve {
  GRADWELL_OPERANDS(solution, matrix);
  using Parameters = matrices::TriangularParameters;
  GRADWELL_OP(.name = "solve_triangular", .types = float_types, .flops = &matrices::substitution_flops<1>,
              .checks_values = true);
};

/// The same, with the results of Lu. On a GPU, `pivots` has the whole batch of `solution`.
struct LuSolve {
  GRADWELL_OPERANDS(solution, matrix, pivots);
  using Parameters = matrices::LuSolveParameters;
  GRADWELL_OP(.name = "lu_solve", .types = float_types, .flops = &matrices::substitution_flops<2>,
              .checks_values = true);
};

// The rest have only CPU kernels. Their inputs have any strides, and their flops are estimates.

/// Row-major.
struct MatrixExp {
  GRADWELL_OPERANDS(output, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "matrix_exp", .types = float_types, .flops = &matrices::cubic_flops<48>);
};

/// The outputs from here on are column-major. `q` may be absent.
struct Qr {
  GRADWELL_OPERANDS(r, q, input);
  using Parameters = NoParameters;
  GRADWELL_OP(.name = "qr", .types = float_types, .flops = &matrices::cubic_flops<8, input>);
};

/// `u` and `vh` may both be absent.
struct Svd {
  GRADWELL_OPERANDS(values, u, vh, input);
  using Parameters = matrices::Caller;
  GRADWELL_OP(.name = "svd", .types = float_types, .flops = &matrices::cubic_flops<36, input>, .checks_values = true);
};

/// Reads the lower triangle. `vectors` may be absent.
struct Eigh {
  GRADWELL_OPERANDS(values, vectors, input);
  using Parameters = matrices::Caller;
  GRADWELL_OP(.name = "eigh", .types = float_types, .flops = &matrices::cubic_flops<14, input>, .checks_values = true);
};

/// `rank` is int64. `singular_values` is there only with LstsqMethod::svd. Both inputs have the batch of `solution`.
struct Lstsq {
  GRADWELL_OPERANDS(solution, rank, singular_values, matrix, targets);
  using Parameters = matrices::LstsqParameters;
  GRADWELL_OP(.name = "lstsq", .types = float_types, .flops = &matrices::cubic_flops<8, matrix>, .checks_values = true);
};

}  // namespace ops

namespace cpu {

/// As `cpu_kernel`, for these ops. Defined in cpu/kernel_table.hpp.
template <class Op, class K>
CpuKernel linalg_kernel(DType dtype);

}  // namespace cpu
}  // namespace gradwell::detail
