// The Fourier transform, and the overlap-add that undoes framing.
#pragma once

#include <cmath>
#include <cstdint>

#include "gradwell/runtime/launch.hpp"

namespace gradwell::detail {

enum class FftKind : std::uint8_t {
  forward,
  inverse,
  from_real,  ///< forward, from n real numbers to the first n / 2 + 1 frequencies
  to_real,    ///< inverse, from those. It ignores the imaginary parts at 0 and at the Nyquist frequency.
};

struct FftParameters {
  std::int64_t n;
  double scale;
  /// A real transform's further factor for the frequencies whose mirror images are left out. With it, each real kind is
  /// the other's adjoint.
  double mirrored_scale;
  FftKind kind;
  Unused<7> unused = {};
};

namespace ops {

/// The operands are [groups, lines, length], with any strides, and each line is transformed. The window is absent, or
/// is contiguous [n] and multiplies the real side of a real transform. `dtype` is that of the parts.
struct Fft {
  GRADWELL_OPERANDS(output, input, window);
  using Parameters = FftParameters;
  static double flops(const Launch& launch) {
    const auto how = launch.parameters.as<FftParameters>();
    const auto n = static_cast<double>(how.n);
    const Shape& sizes = launch.output().sizes;
    return (how.kind <= FftKind::inverse ? 5 : 2.5) * n * std::log2(n) * static_cast<double>(sizes[0] * sizes[1]);
  }
  GRADWELL_OP(.name = "fft", .types = float_types, .flops = &flops);
};

/// Adds frames [batch, count, width] into signals [batch, length], each a hop after the one before. Both are
/// contiguous, and the parameter is the hop.
struct OverlapAdd {
  GRADWELL_OPERANDS(output, frames);
  using Parameters = std::int64_t;
  GRADWELL_OP(.name = "overlap_add", .types = float_types);
};

}  // namespace ops

/// An operand of ops::Fft, as real numbers. Strides count those, so adjacent complex elements have a step of 2.
template <class T>
struct FftLines {
  T* data;
  std::int64_t group_stride;
  std::int64_t line_stride;
  std::int64_t step;

  static FftLines of(const View& view) {
    const std::int64_t parts = is_complex(view.type().dtype) ? 2 : 1;
    return {view.data<T>(), parts * view.strides[0], parts * view.strides[1],
            view.sizes[2] == 1 ? parts : parts * view.strides[2]};
  }

  [[nodiscard]] GRADWELL_HOST_DEVICE T* at(std::int64_t group, std::int64_t line) const {
    return data + group * group_stride + line * line_stride;
  }
};

}  // namespace gradwell::detail
