// The matrix exponential.
#pragma once

#include <cstdint>

#include "gradwell/ops/linalg/matrices.hpp"
#include "gradwell/ops/shape/joining.hpp"

namespace gradwell::linalg {

/// The exponential of matrices [..., n, n]. One that holds a NaN or an infinity gives NaNs.
template <class T>
Tensor<T> matrix_exp(const Tensor<T>& input) {
  using namespace detail;
  using namespace matrices;
  check_real("matrix_exp", input);
  check_square("matrix_exp", sizes_of(input));
  const Tensor<T> result = allocate_beside<T>("matrix_exp", input, sizes_of(input));
  if (input.numel() > 0) start<ops::MatrixExp, T>(input.dtype(), {.output = writes(result), .input = reads(input)});
  if (!needs_grad(input)) return result;
  // The gradient is the upper right block of exp([Aᵀ, G; 0, Aᵀ]). That is linear in G, which is scaled so that a
  // large one does not add squarings, and with them rounding errors.
  record("matrix_exp", result, {input}, {input}, [](Backward& pass) {
    const Tensor<T> a = transposed(pass.saved<T>(0));
    const Tensor<T> grad = pass.grad<T>();
    if (a.numel() == 0) return pass.set(0, grad);
    const std::int64_t size = a.size(-1);
    const Tensor<T> scale = clamp_min(amax(abs(detach(grad)), {-2, -1}, true), 1);
    const Tensor<T> blocks = cat({cat({a, grad / scale}, -1), cat({zeros_like(a), a}, -1)}, -2);
    pass.set(0, slice(slice(linalg::matrix_exp(blocks), -2, 0, size), -1, size) * scale);
  });
  return result;
}

}  // namespace gradwell::linalg
