// Norms of vectors and of matrices.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "gradwell/ops/linalg/decompositions.hpp"

namespace gradwell::linalg {

/// The arguments of `vector_norm`, by name.
struct VectorNormOptions {
  double ord = 2;        ///< any number, or an infinity; 0 counts the elements that are not 0
  Dims dim = {};         ///< all, if it is empty
  bool keepdim = false;  ///< keeps those dimensions, with size 1
};

/// The order of a matrix norm.
struct MatrixOrder {
  /// ±1 is the largest or smallest sum of a column's magnitudes, ±infinity of a row's, and ±2 that singular value.
  template <detail::Scalar Number>
  MatrixOrder(Number order) : number(static_cast<double>(order)) {}
  /// "fro" is the Frobenius norm, and "nuc" the sum of the singular values.
  MatrixOrder(const char* order) : name(order) {}
  /// The same names.
  MatrixOrder(std::string order) : name(std::move(order)) {}

  double number = 0;  ///< 0 where it has a name
  std::string name;   ///< empty where it is a number
};

/// The arguments of `matrix_norm`, by name.
struct MatrixNormOptions {
  MatrixOrder ord = "fro";  ///< which norm
  Dims dim = {-2, -1};      ///< those of the rows and of the columns
  bool keepdim = false;     ///< keeps those dimensions, with size 1
};

/// The norm of order `ord` over the dimensions `dim`, or over all. It takes the half types too.
/// @throws Error for a negative or infinite order over no elements.
template <class T>
Tensor<T> vector_norm(const Tensor<T>& input, double ord = 2, const Dims& dim = {}, bool keepdim = false) {
  using namespace detail;
  check_floating("vector_norm", input);
  const Shape& sizes = sizes_of(input);
  if (reduced_count(sizes, dims_to_reduce("vector_norm", dim, sizes)) == 0 && (ord < 0 || std::isinf(ord)))
    fail({"vector_norm: order ", ord, " has no value over an empty dimension of shape ", sizes});
  return gradwell::norm(input, dim, NormOptions{.p = ord, .keepdim = keepdim});
}

/// The same, as in `vector_norm(x, {.dim = -1})`.
template <class T>
Tensor<T> vector_norm(const Tensor<T>& input, const VectorNormOptions& options) {
  return linalg::vector_norm(input, options.ord, options.dim, options.keepdim);
}

/// The norm of each matrix that lies in the two dimensions `dim`. The orders that need no singular values take the half
/// types too.
/// @throws Error for an unknown order, or a negative one over no elements.
template <class T>
Tensor<T> matrix_norm(const Tensor<T>& input, const MatrixOrder& ord = "fro", const Dims& dim = {-2, -1},
                      bool keepdim = false) {
  using namespace detail;
  using namespace matrices;
  check_floating("matrix_norm", input);
  const Shape& sizes = sizes_of(input);
  check_matrices("matrix_norm", sizes);
  if (dim.ndim() != 2) fail({"matrix_norm: expected two dimensions, got ", dim});
  const DimSet both = dim_set("matrix_norm", dim, sizes);
  if (ord.name == "fro") return linalg::vector_norm(input, 2, dim, keepdim);
  const double magnitude = std::abs(ord.number);
  if (ord.name != "nuc" && magnitude != 1 && magnitude != 2 && !std::isinf(magnitude)) {
    fail({"matrix_norm: ", ord.name.empty() ? join({ord.number}) : ord.name,
          " is not an order: expected fro, nuc, or 1, 2 or infinity with either sign"});
  }
  const auto extreme = [&](const Tensor<T>& values, const Dims& over) -> Tensor<T> {
    const bool is_empty = reduced_count(sizes_of(values), dim_set("matrix_norm", over, sizes_of(values))) == 0;
    if (is_empty && ord.number < 0) fail({"matrix_norm: order ", ord.number, " has no value for shape ", sizes});
    return is_empty || ord.name == "nuc" ? sum(values, over) : ord.number > 0 ? amax(values, over) : amin(values, over);
  };
  Tensor<T> result;
  if (magnitude == 1 || std::isinf(magnitude)) {
    result = extreme(sum(abs(input), dim[magnitude == 1 ? 0 : 1], true), dim);
  } else if constexpr (Half<T>) {
    fail_element_type("matrix_norm", "this order needs float32 or float64", input.dtype());
  } else {
    Dims order;
    for (int each = 0; each < sizes.ndim(); ++each) {
      if (!contains(both, each)) order.push_back(each);
    }
    result = extreme(svd_of(Caller::matrix_norm, permute(input, with_batch(order, dim)), Vectors::if_needed).S, -1);
  }
  return typed<T>(as_new_tensor(reshape(result, reduced_shape(sizes, both, keepdim))));
}

/// The same, as in `matrix_norm(x, {.ord = "nuc", .keepdim = true})`.
template <class T>
Tensor<T> matrix_norm(const Tensor<T>& input, const MatrixNormOptions& options) {
  return linalg::matrix_norm(input, options.ord, options.dim, options.keepdim);
}

}  // namespace gradwell::linalg
