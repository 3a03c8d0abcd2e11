// Window functions and Fourier transforms. A transform is a product with the DFT matrix, which suits the short frames
// of audio models, and spares every program the FFT's kernels.
#pragma once

#include <numbers>

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

inline constexpr std::int64_t longest_transform = 8192;

inline void give_window(Call& call, double constant, double first, double second) {
  const std::int64_t size = call.one_int(0);
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const auto angles = arange<double>(size, call.device) * (2 * std::numbers::pi / period);
  call.give(
      cast(constant - cos(angles) * first + cos(angles * 2) * second, call.dtype("output_datatype", DType::float32)));
}

/// The first `bins` of the transform of `x` [..., samples, 1 or 2], as [..., bins, 2]. Samples past `length` are cut.
inline AnyTensor transformed(const AnyTensor& x, std::int64_t length, std::int64_t bins, bool is_inverse) {
  if (length < 1 || length > longest_transform)
    fail({"its length must lie from 1 to ", longest_transform, ", but is ", length});
  if (x.size(-1) != 1 && x.size(-1) != 2) fail({"the last size of its input must be 1 or 2, but is ", x.size(-1)});
  const std::vector<AnyTensor> parts = unbind(wide(slice(x, -2, 0, length)), -1);
  const Indices turns =
      outer(arange<std::int64_t>(bins, x.device()), arange<std::int64_t>(parts[0].size(-1), x.device())) % length;
  const auto angles =
      arange<double>(length, x.device()) * ((is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length));
  const auto matrix = [&](const AnyTensor& wave) {
    return reshape(index_select(in(parts[0].dtype(), is_inverse ? wave / length : wave), 0, flatten(turns)),
                   turns.shape());
  };
  const AnyTensor cosines = matrix(cos(angles));
  const AnyTensor sines = matrix(sin(angles));
  const AnyTensor real = linear(parts[0], cosines);
  const AnyTensor imaginary = linear(parts[0], sines);
  if (parts.size() == 1) return in(x.dtype(), stack({real, imaginary}, -1));
  return in(x.dtype(), stack({real - linear(parts[1], sines), imaginary + linear(parts[1], cosines)}, -1));
}

inline void run_dft(Call& call) {
  const int axis = wrap_dim("axis", call.has(2) ? call.one_int(2) : call.integer("axis", call.node.opset < 20 ? 1 : -2),
                            call[0].shape());
  AnyTensor x = transpose(call[0], axis, -2);
  const bool gives_reals = call.flag("inverse") && call.flag("onesided");
  const std::int64_t length = call.has(1) ? call.one_int(1) : gives_reals ? 2 * (x.size(-2) - 1) : x.size(-2);
  if (gives_reals) {
    // Each bin but the first, and the middle one of an even length, also stands for its mirror image.
    x = slice(x, -2, 0, length / 2 + 1);
    const Indices bins = unsqueeze(arange<std::int64_t>(x.size(-2), call.device), 1);
    x = where((bins == 0) | (bins * 2 == length), x, x * 2);
  }
  x = transformed(x, length, call.flag("onesided") && !gives_reals ? length / 2 + 1 : length, call.flag("inverse"));
  call.give(transpose(gives_reals ? slice(x, -1, 0, 1) : x, axis, -2));
}

inline void run_stft(Call& call) {
  const AnyTensor signal = call[0].ndim() == 2 ? unsqueeze(call[0], -1) : call[0];
  const std::int64_t length = call.has(3) ? call.one_int(3) : call.has(2) ? call[2].size(0) : signal.size(1);
  const AnyTensor frames = unfold(signal, 1, length, call.one_int(1));
  call.give(transformed((call.has(2) ? frames * call[2] : frames).mT(), length,
                        call.flag("onesided", true) ? length / 2 + 1 : length, false));
}

inline Operators signal_operators() {
  constexpr auto hamming = [](Call& call) {
    const bool is_rounded = call.node.opset >= 29;
    give_window(call, call.number("alpha", is_rounded ? 0.54 : 25.0 / 46),
                call.number("beta", is_rounded ? 0.46 : 21.0 / 46), 0);
  };
  return {
      {"BlackmanWindow", {[](Call& call) { give_window(call, 0.42, 0.5, 0.08); }, "output_datatype periodic"}},
      {"DFT", {&run_dft, "axis inverse onesided"}},
      {"HammingWindow", {hamming, "alpha beta output_datatype periodic"}},
      {"HannWindow", {[](Call& call) { give_window(call, 0.5, 0.5, 0); }, "output_datatype periodic"}},
      {"STFT", {&run_stft, "onesided", 0, inputs<2>}},
  };
}

}  // namespace gradwell::detail::onnx
