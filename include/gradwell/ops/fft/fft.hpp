// The functions of torch.fft.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/ops/creation/from_values.hpp"
#include "gradwell/ops/fft/transform.hpp"

/// Discrete Fourier transforms of any length. They take float, double and complex tensors, and integers as float.
namespace gradwell::fft {

/// Options of the transforms along one dimension.
struct FftOptions {
  /// The signal's length. The input is cut to fit it, or padded with zeros. By default it is the input's size, and for
  /// `irfft` 2 * (size - 1).
  std::optional<std::int64_t> n = {};
  std::int64_t dim = -1;  ///< the dimension to transform
  /// Which direction divides by n: "backward", "forward", or "ortho" for √n in both.
  std::string norm = "backward";
};

/// Options of the transforms along two dimensions.
struct Fft2Options {
  Shape s = {};                   ///< `FftOptions::n` for each of `dim`; -1 gives the default
  Dims dim = {-2, -1};            ///< the dimensions to transform
  std::string norm = "backward";  ///< as in FftOptions, where n is the product of the lengths
};

/// Options of the transforms along any number of dimensions.
struct FftnOptions {
  Shape s = {};                   ///< `FftOptions::n` for each of `dim`; -1 gives the default
  Dims dim = {};                  ///< the dimensions to transform: by default all, or as many of the last as `s` has
  std::string norm = "backward";  ///< as in FftOptions, where n is the product of the lengths
};

/// Options of `fftfreq` and `rfftfreq`.
struct FrequencyOptions {
  double d = 1;  ///< the time between samples
};

/// The discrete Fourier transform along one dimension.
/// @return The input's shape, with `n` in that dimension.
/// @throws Error if the dimension is out of range, the length is less than 1, or the norm is unknown.
template <class T>
Tensor<detail::ComplexOf<T>> fft(const Tensor<T>& input, const FftOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("fft", input, FftKind::forward, lengths_from("fft", options.n), {options.dim},
                               options.norm);
}

/// The inverse of `fft`, with its rules.
template <class T>
Tensor<detail::ComplexOf<T>> ifft(const Tensor<T>& input, const FftOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("ifft", input, FftKind::inverse, lengths_from("ifft", options.n), {options.dim},
                               options.norm);
}

/// `fft` of a real tensor, without the negative frequencies.
/// @return The input's shape, with n / 2 + 1 in that dimension.
/// @throws Error for a complex input.
template <class T>
Tensor<detail::ComplexOf<T>> rfft(const Tensor<T>& input, const FftOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("rfft", input, FftKind::from_real, lengths_from("rfft", options.n), {options.dim},
                               options.norm);
}

/// The inverse of `rfft`. Give `n` for a signal of odd length. The imaginary parts at frequency 0 and at the Nyquist
/// frequency are ignored.
/// @return A real tensor of the input's shape, with `n` in that dimension.
template <class T>
Tensor<detail::FftReal<T>> irfft(const Tensor<T>& input, const FftOptions& options = {}) {
  using namespace detail;
  return fftn_op<FftReal<T>>("irfft", input, FftKind::to_real, lengths_from("irfft", options.n), {options.dim},
                             options.norm);
}

/// `fft` along two dimensions.
/// @throws Error if a dimension is named twice, or if `s` does not match `dim`.
template <class T>
Tensor<detail::ComplexOf<T>> fft2(const Tensor<T>& input, const Fft2Options& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("fft2", input, FftKind::forward, options.s, options.dim, options.norm);
}

/// The inverse of `fft2`.
template <class T>
Tensor<detail::ComplexOf<T>> ifft2(const Tensor<T>& input, const Fft2Options& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("ifft2", input, FftKind::inverse, options.s, options.dim, options.norm);
}

/// `fft2` of a real tensor, without the negative frequencies of the last of `dim`.
template <class T>
Tensor<detail::ComplexOf<T>> rfft2(const Tensor<T>& input, const Fft2Options& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("rfft2", input, FftKind::from_real, options.s, options.dim, options.norm);
}

/// The inverse of `rfft2`, with the rules of `irfft` in the last of `dim`.
template <class T>
Tensor<detail::FftReal<T>> irfft2(const Tensor<T>& input, const Fft2Options& options = {}) {
  using namespace detail;
  return fftn_op<FftReal<T>>("irfft2", input, FftKind::to_real, options.s, options.dim, options.norm);
}

/// `fft` along any number of dimensions.
/// @throws Error if a dimension is named twice, or if `s` does not match `dim`.
template <class T>
Tensor<detail::ComplexOf<T>> fftn(const Tensor<T>& input, const FftnOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("fftn", input, FftKind::forward, options.s, options.dim, options.norm);
}

/// The inverse of `fftn`.
template <class T>
Tensor<detail::ComplexOf<T>> ifftn(const Tensor<T>& input, const FftnOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("ifftn", input, FftKind::inverse, options.s, options.dim, options.norm);
}

/// `fftn` of a real tensor, without the negative frequencies of the last of `dim`.
template <class T>
Tensor<detail::ComplexOf<T>> rfftn(const Tensor<T>& input, const FftnOptions& options = {}) {
  using namespace detail;
  return fftn_op<ComplexOf<T>>("rfftn", input, FftKind::from_real, options.s, options.dim, options.norm);
}

/// The inverse of `rfftn`, with the rules of `irfft` in the last of `dim`.
template <class T>
Tensor<detail::FftReal<T>> irfftn(const Tensor<T>& input, const FftnOptions& options = {}) {
  using namespace detail;
  return fftn_op<FftReal<T>>("irfftn", input, FftKind::to_real, options.s, options.dim, options.norm);
}

}  // namespace gradwell::fft

namespace gradwell::detail {

GRADWELL_LAZY AnyTensor with_halves_swapped(const char* op, const AnyTensor& input, const Dims& dims, bool is_inverse) {
  const DimSet set = dims_to_reduce(op, dims, sizes_of(input));
  AnyTensor result = input;
  for (int dim = 0; dim < input.ndim(); ++dim) {
    if (!contains(set, dim)) continue;
    const std::int64_t size = input.size(dim);
    const std::int64_t cut = is_inverse ? size / 2 : (size + 1) / 2;
    const std::vector<AnyTensor> halves = parts_of(op, result, dim, {cut, size - cut}, false);
    result = joined(op, {halves[1], halves[0]}, dim);
  }
  return result.is_same(input) ? clone_of(input) : result;
}

/// `count` multiples of 1 / (n * d). Those from number `positives` on have n taken off.
template <class T>
Tensor<T> frequencies(const char* op, std::int64_t n, double d, std::int64_t count, std::int64_t positives,
                      Device device) {
  static_assert(Floating<T>, "gradwell: frequencies need a floating type");
  if (n < 0) fail({op, ": n must be 0 or more, but is ", n});
  const double spacing = 1 / (static_cast<double>(n) * d);
  return from_host<T>(count, {count}, device, [=](T* values) {
    for (std::int64_t k = 0; k < count; ++k)
      values[k] = convert<T>(static_cast<double>(k < positives ? k : k - n) * spacing);
  });
}

}  // namespace gradwell::detail

namespace gradwell::fft {

/// A copy with frequency 0 moved to the middle, so that the frequencies rise.
/// @param dim  The dimensions to shift; `{}` means all.
/// @throws Error if one is out of range, or is named twice.
template <class T>
Tensor<T> fftshift(const Tensor<T>& input, const Dims& dim = {}) {
  return detail::typed<T>(detail::with_halves_swapped("fftshift", input, dim, false));
}

/// The inverse of `fftshift`, which differs from it where a size is odd.
template <class T>
Tensor<T> ifftshift(const Tensor<T>& input, const Dims& dim = {}) {
  return detail::typed<T>(detail::with_halves_swapped("ifftshift", input, dim, true));
}

/// The frequency of each result of an `fft` of length `n`: 0 and the positive ones, and then the negative ones.
/// @throws Error if `n` is negative.
template <class T = float>
Tensor<T> fftfreq(std::int64_t n, const FrequencyOptions& options = {}, Device device = {}) {
  return detail::frequencies<T>("fftfreq", n, options.d, n, n - n / 2, device);
}

/// The frequency of each of the n / 2 + 1 results of an `rfft` of length `n`.
/// @throws Error if `n` is negative.
template <class T = float>
Tensor<T> rfftfreq(std::int64_t n, const FrequencyOptions& options = {}, Device device = {}) {
  return detail::frequencies<T>("rfftfreq", n, options.d, n / 2 + 1, n / 2 + 1, device);
}

}  // namespace gradwell::fft
