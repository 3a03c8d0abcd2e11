// The one differentiable transform along a dimension, and the n-dimensional ones that are made of it.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/ops/complex/arithmetic.hpp"
#include "gradwell/ops/fft/cpu/transform.hpp"
#include "gradwell/runtime/gpu_extension.hpp"

GRADWELL_WANT_GPU_EXTENSION(fft);

namespace gradwell::detail {

/// The type of the parts that a transform of T computes in. Here `K` is always this, in both builds, so a program
/// compiles only the kernels of its own precision.
template <class T>
using FftReal = PartOf<ComplexOf<T>>;

template <class K>
CpuKernel kernel_of_precision([[maybe_unused]] DType dtype, const auto& pick) {
  if constexpr (Untyped<K>) {
    return visit_parts(dtype, pick);
  } else {
    return pick(std::type_identity<K>{});
  }
}

inline FftParameters adjoint_of(FftParameters how) {
  constexpr std::array<FftKind, 4> kinds{FftKind::inverse, FftKind::forward, FftKind::to_real, FftKind::from_real};
  how.mirrored_scale *= how.kind == FftKind::from_real ? 0.5 : how.kind == FftKind::to_real ? 2 : 1;
  how.kind = kinds[static_cast<std::size_t>(how.kind)];
  return how;
}

/// As [groups, lines, length]. It copies only if the other dimensions do not merge.
inline AnyTensor as_fft_lines(const char* op, const AnyTensor& tensor, int dim) {
  const Shape& sizes = sizes_of(tensor);
  const Axis axis = axis_of(sizes, dim);
  if (axis.inner > 1) return transposed(reshaped(op, tensor, {axis.outer, axis.length, axis.inner}), 1, 2);
  const std::int64_t lines = dim > 0 ? sizes[dim - 1] : 1;
  return reshaped(op, tensor, {axis.outer / lines, lines, axis.length});
}

/// The input has the type and the length that `how` needs. The window, if any, is contiguous and needs no gradient.
template <class K>
AnyTensor fourier_transform(const char* op, const AnyTensor& input, int dim, const FftParameters& how,
                            const AnyTensor& window = {}) {
  const DType dtype = part_type(input.dtype());
  if constexpr (!Untyped<K>) {
    if (dtype != dtype_of<K>) check_holds(input, dtype_of<K>);
  }
  require_gpu_extension(op, ops::Fft::def, dtype, view_of(input), {.header = "fft.cuh", .library = "cufft"});
  Shape shape = input.shape();
  shape[dim] = how.kind == FftKind::from_real ? how.n / 2 + 1 : how.n;
  AnyTensor result = allocate(op, how.kind == FftKind::to_real ? real_type_for(dtype) : complex_type_for(dtype), shape,
                              view_of(input).backend());
  if (result.numel() > 0) {
    const NoGrad no_grad;
    const AnyTensor to = as_fft_lines(op, result, dim);
    const AnyTensor from = as_fft_lines(op, input, dim);
    const std::array<Operand, ops::Fft::operand_count> operands{writes(to), reads(from), reads_if_defined(window)};
    const auto pick = []<class T>(std::type_identity<T>) -> CpuKernel { return &cpu::fft_kernel<T>; };
    run({&ops::Fft::def, kernel_of_precision<K>(dtype, pick), dtype, operands, how});
  }
  if (!needs_grad(input)) return result;
  record(op, result, {input}, {window}, [op, dim, how](Backward& pass) {
    pass.set(0, fourier_transform<K>(op, pass.grad(), dim, adjoint_of(how), pass.saved(0)));
  });
  return result;
}

/// Float for integers, and otherwise the tensor itself.
template <class T>
Tensor<Fractional<T>> fft_input(const char* op, const Tensor<T>& input) {
  static_assert(!Half<T>, "gradwell: Fourier transforms do not take half types; convert with cast<float>()");
  if (is_half(input.dtype())) fail_element_type(op, "it does not take half types", input.dtype());
  return typed<Fractional<T>>(fractional(input));
}

inline double fft_scale(const char* op, const std::string& norm, std::int64_t n, bool is_inverse) {
  if (norm == "ortho") return 1 / std::sqrt(static_cast<double>(n));
  if (norm != "backward" && norm != "forward")
    fail({op, ": norm must be backward, forward or ortho, but is \"", norm, "\""});
  return is_inverse == (norm == "backward") ? 1 / static_cast<double>(n) : 1;
}

/// Cuts one dimension to `length`, or pads its end with zeros.
inline AnyTensor with_length(const char* op, const AnyTensor& input, int dim, std::int64_t length) {
  if (length == input.size(dim)) return input;
  if (length < input.size(dim)) return sliced(op, input, {dim, 0, length, 1, false});
  Shape shape = input.shape();
  Shape before = shape;
  shape[dim] = length;
  std::fill(before.begin(), before.end(), 0);
  return pad_constant_impl(input, before, shape, 0);
}

/// The dimensions of an n-dimensional transform, and its length along each.
struct FftAxes {
  Dims dims;
  Shape lengths;

  /// An empty list is one that was not given. A length of -1 is the input's, as is one that was not given, except that
  /// a real result has the even length whose spectrum fills the last dimension.
  FftAxes(const char* op, const Shape& sizes, const Shape& s, const Dims& dim, bool gives_real) : dims(dim) {
    if (sizes.empty()) fail({op, ": a 0-d tensor has no dimension to transform"});
    if (!s.empty() && !dim.empty() && s.size() != dim.size())
      fail({op, ": s ", s, " must have one length for each of dim ", dim});
    if (s.size() > sizes.size()) fail({op, ": s ", s, " has more lengths than shape ", sizes, " has dimensions"});
    for (int each = s.empty() ? 0 : sizes.ndim() - s.ndim(); dim.empty() && each < sizes.ndim(); ++each)
      dims.push_back(each);
    (void)dim_set(op, dims, sizes);
    for (int i = 0; i < dims.ndim(); ++i) {
      dims[i] = wrap_dim(op, dims[i], sizes);
      const std::int64_t own = gives_real && i + 1 == dims.ndim() ? 2 * (sizes[dims[i]] - 1) : sizes[dims[i]];
      lengths.push_back(s.empty() || s[i] == -1 ? own : s[i]);
      if (lengths[i] < 1) {
        fail({op, ": the length must be 1 or more, but is ", lengths[i], " for dimension ", dims[i], " of shape ",
              sizes});
      }
    }
  }
};

/// A real transform is along the last of the dimensions, and complex ones are along the others. `input` is floating or
/// complex.
template <class K>
AnyTensor fftn_impl(const char* op, const AnyTensor& input, FftKind kind, const Shape& s, const Dims& dim,
                    const std::string& norm) {
  if (kind == FftKind::from_real && is_complex(input.dtype()))
    fail({op, ": it needs a real tensor, but got ", input.dtype(), ": use the transform without the r, or real()"});
  const FftAxes axes(op, sizes_of(input), s, dim, kind == FftKind::to_real);
  const bool is_inverse = kind == FftKind::inverse || kind == FftKind::to_real;
  const int last = axes.dims.ndim() - 1;
  AnyTensor result = kind == FftKind::from_real ? input : complex_cast(input, complex_type(input.dtype()));
  for (int turn = 0; turn <= last; ++turn) {
    const int i = is_inverse ? turn : last - turn;
    const FftKind own = i == last ? kind : is_inverse ? FftKind::inverse : FftKind::forward;
    const auto along = static_cast<int>(axes.dims[i]);
    const std::int64_t n = axes.lengths[i];
    const FftParameters how{n, fft_scale(op, norm, n, is_inverse), 1, own};
    result =
        fourier_transform<K>(op, with_length(op, result, along, own == FftKind::to_real ? n / 2 + 1 : n), along, how);
  }
  return result;
}

template <class Result, class T>
Tensor<Result> fftn_op(const char* op, const Tensor<T>& input, FftKind kind, const Shape& s, const Dims& dim,
                       const std::string& norm) {
  return typed<Result>(fftn_impl<FftReal<T>>(op, fft_input(op, input), kind, s, dim, norm));
}

inline Shape lengths_from(const char* op, std::optional<std::int64_t> n) {
  if (n && *n < 1) fail({op, ": n must be 1 or more, but is ", *n});
  return n ? Shape{*n} : Shape{};
}

}  // namespace gradwell::detail
