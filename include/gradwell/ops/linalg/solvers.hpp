// Cholesky, and solving square systems.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gradwell/ops/linalg/matrices.hpp"
#include "gradwell/runtime/gpu_extension.hpp"

namespace gradwell {
namespace detail::matrices {

/// A copy of `source`, broadcast to `sizes`, for `Op` to work on in place. Our CPU kernels run along rows, and
/// NVIDIA's libraries along columns.
template <class Op>
AnyTensor working_copy(Caller caller, const AnyTensor& source, const Shape& sizes, bool by_columns = false) {
  const View& view = view_of(source);
  const char* const name = name_of(caller);
  require_gpu_extension(name, Op::def, source.dtype(), view, {.header = "linalg.cuh", .library = "cusolver"});
  const NoGrad no_grad;
  const bool is_row_major = !by_columns && source.device().is_cpu();
  return copy_into(
      is_row_major ? allocate(name, view.type(), sizes, view.backend()) : allocate_column_major(name, source, sizes),
      source);
}

/// For a new result that is column-major in PyTorch.
template <class K>
Tensor<K> nominally_column_major(Tensor<K> result) {
  set_nominal_layout(view_of(result), column_major(sizes_of(result)));
  return result;
}

/// A copy of the right-hand sides, to become the solution.
template <class Op>
AnyTensor new_solution(Caller caller, const AnyTensor& a, const AnyTensor& b) {
  const Shape batch = broadcast_shapes(name_of(caller), batch_of(sizes_of(a)), batch_of(sizes_of(b)));
  return nominally_column_major(working_copy<Op>(caller, b, with_batch(batch, {b.size(-2), b.size(-1)})));
}

inline AnyTensor with_contiguous_lines(const AnyTensor& a) {
  const View& view = view_of(a);
  const std::int64_t size = view.sizes[-1];
  const auto [inner, outer] = std::minmax({view.strides[-1], view.strides[-2]});
  const NoGrad no_grad;
  return size == 1 || (inner == 1 && outer >= size) ? a : row_major_copy(a);
}

/// A⁻¹ B, for checked shapes.
template <class K>
Tensor<K> substituted(const Tensor<K>& a, const Tensor<K>& b, TriangularParameters how) {
  const auto x = typed<K>(new_solution<ops::TriangularSolve>(how.caller, a, b));
  if (x.numel() > 0)
    start<ops::TriangularSolve, K>(x.dtype(), {.solution = updates(x), .matrix = reads(with_contiguous_lines(a))}, how);
  if (!needs_grad(a, b)) return x;
  record(name_of(how.caller), x, {a, b}, {a, for_gradient_of(a, x)}, [how](Backward& pass) {
    const Tensor<K> grad =
        substituted(transposed(pass.saved<K>(0)), pass.grad<K>(), {how.caller, !how.upper, how.unit_diagonal});
    pass.set(1, grad);
    if (!pass.needs(0)) return;
    const Tensor<K> whole = times(-grad, pass.saved<K>(1), right_transposed);
    const std::int64_t offset = how.unit_diagonal ? 1 : 0;
    pass.set(0, how.upper ? triu(whole, offset) : tril(whole, -offset));
  });
  return x;
}

/// B A⁻¹
template <class K>
Tensor<K> substituted_from_right(const Tensor<K>& a, const Tensor<K>& b, TriangularParameters how) {
  how.upper = !how.upper;
  return typed<K>(as_new_tensor(transposed(substituted(transposed(a), transposed(b), how))));
}

template <class K>
Tensor<K> lower_cholesky(const Tensor<K>& a) {
  const auto lower = typed<K>(working_copy<ops::Cholesky>(Caller::cholesky, a, sizes_of(a), true));
  if (lower.numel() > 0) start<ops::Cholesky, K>(a.dtype(), {.matrix = updates(lower)});
  if (!needs_grad(a)) return lower;
  record("cholesky", lower, {a}, {lower}, [](Backward& pass) {
    const Tensor<K> factor = pass.saved<K>(0);
    const Tensor<K> half = tril(times(factor, pass.grad<K>(), left_transposed)) * 0.5;
    const Tensor<K> inner =
        substituted(transposed(factor), half + transposed(tril(half, -1)), {Caller::solve_triangular, true});
    pass.set(0, substituted_from_right(factor, inner, {Caller::solve_triangular, false}));
  });
  return lower;
}

/// The outputs of ops::Lu. They have no history.
struct LuFactors {
  AnyTensor matrix;
  AnyTensor pivots;
  AnyTensor sign;
};

template <class K>
LuFactors lu_of(Caller caller, const Tensor<K>& a) {
  const Shape batch = batch_of(sizes_of(a));
  const char* const name = name_of(caller);
  LuFactors lu{working_copy<ops::Lu>(caller, a, sizes_of(a)),
               allocate_beside<std::int32_t>(name, a, with_batch(batch, {a.size(-1)})),
               a.numel() > 0 ? allocate_beside<K>(name, a, batch) : filled_beside(name, a, batch, 1)};
  if (a.numel() > 0)
    start<ops::Lu, K>(a.dtype(), {.matrix = updates(lu.matrix), .pivots = writes(lu.pivots), .sign = writes(lu.sign)});
  return lu;
}

/// A⁻¹ B or A⁻ᵀ B. Only the derivative needs `a`, and every order of it uses the same factors.
template <class K>
Tensor<K> lu_solved(const Tensor<K>& a, const LuFactors& lu, const Tensor<K>& b, LuSolveParameters how) {
  const auto x = typed<K>(new_solution<ops::LuSolve>(how.caller, a, b));
  if (x.numel() > 0) {
    const Shape& sizes = sizes_of(x);
    const AnyTensor pivots =
        x.device().is_cpu() ? lu.pivots : contiguous_of(expand(lu.pivots, Shape(sizes.begin(), sizes.end() - 1)));
    start<ops::LuSolve, K>(x.dtype(), {.solution = updates(x), .matrix = reads(lu.matrix), .pivots = reads(pivots)},
                           how);
  }
  if (!needs_grad(a, b)) return x;
  record(name_of(how.caller), x, {a, b}, {a, lu.matrix, lu.pivots, for_gradient_of(a, x)}, [how](Backward& pass) {
    const Tensor<K> grad =
        lu_solved(pass.saved<K>(0), {pass.saved(1), pass.saved(2), {}}, pass.grad<K>(), {how.caller, !how.transposed});
    pass.set(1, grad);
    if (!pass.needs(0)) return;
    const Tensor<K> solution = pass.saved<K>(3);
    pass.set(0, how.transposed ? times(solution, -grad, right_transposed) : times(-grad, solution, right_transposed));
  });
  return x;
}

template <class K>
Tensor<K> solution_of(const Tensor<K>& a, const Tensor<K>& b, bool left) {
  check_square("solve", sizes_of(a));
  const bool has_vectors = are_vectors(sizes_of(a), sizes_of(b));
  if (has_vectors && !left)
    fail({"solve: with left = false the right-hand sides must be matrices, but ", sizes_of(b), " counts as vectors"});
  const Tensor<K> sides = has_vectors ? unsqueeze(b, -1) : b;
  check_system("solve", a, sides, left);
  const Tensor<K> x = lu_solved(a, lu_of(Caller::solve, a), left ? sides : transposed(sides), {Caller::solve, !left});
  return typed<K>(as_new_tensor(has_vectors ? squeeze(x, -1) : left ? x : transposed(x)));
}

}  // namespace detail::matrices

/// Which triangle holds a Cholesky factor.
struct CholeskyOptions {
  bool upper = false;  ///< U with A = Uᵀ U, in place of L with A = L Lᵀ
};

/// Solves A X = B, given the Cholesky factor of A. The batches broadcast.
/// @param input  B, [..., n, k].
/// @param factor  [..., n, n]. Only its triangle is read, and only that gets a gradient.
/// @throws Error if the shapes do not fit, or if a factor has 0 on its diagonal.
template <class T, class U>
Tensor<T> cholesky_solve(const Tensor<T>& input, const Tensor<U>& factor, const CholeskyOptions& options = {}) {
  using namespace detail;
  using namespace matrices;
  check_same_type("cholesky_solve", input, factor);
  check_real("cholesky_solve", input);
  check_square("cholesky_solve", sizes_of(factor));
  check_system("cholesky_solve", factor, input);
  const Tensor<T> lower = typed<T>(AnyTensor(options.upper ? transposed(factor) : factor));
  return substituted(transposed(lower), substituted(lower, input, {Caller::cholesky_solve, false}),
                     {Caller::cholesky_solve, true});
}

/// Linear algebra on batches of matrices, as `torch.linalg`. It takes float and double.
namespace linalg {

/// The options of `solve`.
struct SolveOptions {
  bool left = true;  ///< false solves X A = B
};

/// The options of `solve_triangular`.
struct SolveTriangularOptions {
  std::optional<bool> upper = {};  ///< which triangle is read; it must be given
  bool left = true;                ///< false solves X A = B
  bool unitriangular = false;      ///< takes the diagonal as ones, and does not read it
};

/// The Cholesky factor of symmetric, positive definite matrices [..., n, n]. Only the factor's own triangle is read.
/// @throws Error that names the first matrix that is not positive definite.
template <class T>
Tensor<T> cholesky(const Tensor<T>& input, const CholeskyOptions& options = {}) {
  using namespace detail;
  using namespace matrices;
  check_real("cholesky", input);
  check_square("cholesky", sizes_of(input));
  if (!options.upper) return lower_cholesky(input);
  return nominally_column_major(typed<T>(as_new_tensor(transposed(lower_cholesky(transposed(input))))));
}

/// Solves A X = B, by LU with partial pivoting. The batches broadcast.
/// @param a  [..., n, n]
/// @param b  Matrices [..., n, k]; or vectors, if its shape is [n] or that of `a` less the last size.
/// @throws Error if the shapes do not fit, or one that names the first singular matrix.
template <class T, class U>
Tensor<T> solve(const Tensor<T>& a, const Tensor<U>& b, const SolveOptions& options = {}) {
  using namespace detail;
  check_same_type("solve", a, b);
  matrices::check_real("solve", a);
  return matrices::solution_of(a, typed<T>(AnyTensor(b)), options.left);
}

/// Solves A X = B for triangular matrices `a` [..., n, n], and `b` [..., n, k]. The batches broadcast.
/// @throws Error if the shapes do not fit, or one that names the first matrix with 0 on its diagonal.
template <class T, class U>
Tensor<T> solve_triangular(const Tensor<T>& a, const Tensor<U>& b, const SolveTriangularOptions& options) {
  using namespace detail;
  using namespace matrices;
  check_same_type("solve_triangular", a, b);
  check_real("solve_triangular", a);
  check_square("solve_triangular", sizes_of(a));
  check_system("solve_triangular", a, b, options.left);
  if (!options.upper) fail({"solve_triangular: say which triangle to read, with {.upper = true} or {.upper = false}"});
  const TriangularParameters how{Caller::solve_triangular, *options.upper, options.unitriangular};
  const Tensor<T> sides = typed<T>(AnyTensor(b));
  return options.left ? substituted(a, sides, how) : nominally_column_major(substituted_from_right(a, sides, how));
}

/// The inverse of matrices [..., n, n]. To multiply by it, `solve` is faster and more accurate.
/// @throws Error that names the first singular matrix.
template <class T>
Tensor<T> inv(const Tensor<T>& input) {
  using namespace detail;
  using namespace matrices;
  check_real("inv", input);
  check_square("inv", sizes_of(input));
  return lu_solved(input, lu_of(Caller::inv, input), identity_beside(input, input.size(-1)), {Caller::inv});
}

}  // namespace linalg
}  // namespace gradwell
