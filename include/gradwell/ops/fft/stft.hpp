// The short-time Fourier transform and its inverse. Frames are overlapping views of the signal, and the transform's
// kernel applies the window, so no frame is ever copied.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "gradwell/ops/fft/transform.hpp"

namespace gradwell {

/// Options of `stft`.
struct StftOptions {
  std::optional<std::int64_t> hop_length = {};  ///< the samples from one frame to the next; by default n_fft / 4
  std::optional<std::int64_t> win_length = {};  ///< by default n_fft; a shorter window is centered, between zeros
  AnyTensor window = {};                        ///< [win_length], in the input's precision; by default ones
  bool center = true;                           ///< pads n_fft / 2 samples at each end, to center frame t on t * hop
  std::string pad_mode = "reflect";             ///< a mode of `pad`
  bool normalized = false;                      ///< divides by √n_fft
  std::optional<bool> onesided = {};  ///< leaves out negative frequencies; by default, if input and window are real
  bool return_complex = true;         ///< must be true: call `view_as_real` for pairs of real numbers
};

/// Options of `istft`. Give it those that `stft` had.
struct IstftOptions {
  std::optional<std::int64_t> hop_length = {};  ///< as in StftOptions
  std::optional<std::int64_t> win_length = {};  ///< as in StftOptions
  AnyTensor window = {};                        ///< as in StftOptions
  bool center = true;                           ///< removes the padding that `stft` added
  bool normalized = false;                      ///< multiplies by √n_fft
  std::optional<bool> onesided = {};            ///< by default, if the input does not have n_fft frequencies
  std::optional<std::int64_t> length = {};      ///< of the result, which is cut to it or padded with zeros
  bool return_complex = false;                  ///< gives a complex signal; the input must then be an AnyTensor
};

namespace detail {

template <class K>
AnyTensor overlap_added(const AnyTensor& frames, std::int64_t hop, std::int64_t length);

/// From signals [batch, length] to [batch, count, width]. The result shares their memory, so it is only for reading.
template <class K>
AnyTensor frames_of(const AnyTensor& signals, std::int64_t count, std::int64_t width, std::int64_t hop) {
  const View& view = view_of(signals);
  const Layout layout{{view.sizes[0], count, width},
                      {view.strides[0], count > 1 ? hop * view.strides[1] : 0, view.strides[1]},
                      view.offset};
  AnyTensor result = alias(make_view("stft", view.storage, layout));
  if (!needs_grad(signals)) return result;
  record("frames", result, {signals}, {},
         [hop](Backward& pass) { pass.set(0, overlap_added<K>(pass.grad(), hop, pass.input_shape(0)[1])); });
  return result;
}

/// The adjoint of `frames_of`.
template <class K>
AnyTensor overlap_added(const AnyTensor& frames, std::int64_t hop, std::int64_t length) {
  if (is_complex(frames.dtype())) {
    return from_parts(overlap_added<K>(complex_part(frames, false), hop, length),
                      overlap_added<K>(complex_part(frames, true), hop, length));
  }
  const AnyTensor dense = contiguous_of(frames);
  AnyTensor result = allocate_beside<AnyType>("overlap_add", frames, {frames.size(0), length});
  if (result.numel() > 0) {
    const std::array<Operand, ops::OverlapAdd::operand_count> operands{writes(result), reads(dense)};
    const auto pick = []<class T>(std::type_identity<T>) -> CpuKernel { return &cpu::overlap_add_kernel<T>; };
    run({&ops::OverlapAdd::def, kernel_of_precision<K>(result.dtype(), pick), result.dtype(), operands, hop});
  }
  if (!needs_grad(dense)) return result;
  record("overlap_add", result, {dense}, {}, [hop](Backward& pass) {
    pass.set(0, frames_of<K>(pass.grad(), pass.input_shape(0)[1], pass.input_shape(0)[2], hop));
  });
  return result;
}

/// Either tensor may be complex.
template <class K>
AnyTensor windowed(const AnyTensor& frames, const AnyTensor& window) {
  return has_complex<AnyType>(frames, window) ? complex_mul(frames, window) : mul_impl<Kernels<K>>(frames, window);
}

/// The checked arguments that `stft` and `istft` share.
struct Framing {
  std::int64_t hop;
  std::int64_t window_length;
  AnyTensor window;  ///< contiguous [n_fft]

  template <class Options>
  Framing(const char* op, const AnyTensor& input, std::int64_t n_fft, const Options& options)
      : hop(options.hop_length.value_or(n_fft / 4)), window_length(options.win_length.value_or(n_fft)) {
    if (n_fft < 1 || n_fft > std::int64_t{1} << 40) fail({op, ": n_fft must be from 1 to 2^40, but is ", n_fft});
    if (hop < 1) fail({op, ": hop_length must be 1 or more, but is ", hop});
    if (window_length < 1 || window_length > n_fft)
      fail({op, ": win_length must be from 1 to n_fft, ", n_fft, ", but is ", window_length});
    const AnyTensor& given = options.window;
    if (given.defined()) {
      if (sizes_of(given) != Shape{window_length})
        fail({op, ": the window must have shape [", window_length, "], as win_length says, but has ", sizes_of(given)});
      if (part_type(given.dtype()) != part_type(input.dtype())) fail_mixed_types(op, input.dtype(), given.dtype());
      check_same_device(op, view_of(input), view_of(given));
    }
    window = given.defined() ? contiguous_of(given)
                             : filled(op, real_type_for(input.dtype()), {window_length}, 1, view_of(input).backend());
    if (window_length < n_fft) window = pad_constant_impl(window, {(n_fft - window_length) / 2}, {n_fft}, 0);
  }

  /// Whether the transform's kernel can apply the window.
  [[nodiscard]] bool is_window_plain() const { return !is_complex(window.dtype()) && !needs_grad(window); }
};

/// Pads both ends of signals [batch, length]. Reflection reads only the ends through an index.
template <class T>
Tensor<T> centered(const Tensor<T>& signals, std::int64_t amount, const std::string& mode) {
  const std::int64_t length = signals.size(1);
  if (mode != "reflect" || amount == 0) return pad(signals, {amount, amount}, {.mode = mode});
  if (amount >= length) fail({"stft: reflecting n_fft / 2 = ", amount, " samples needs a longer signal than ", length});
  return cat(
      {flip(narrow(signals, 1, 1, amount), {1}), signals, flip(narrow(signals, 1, length - 1 - amount, amount), {1})},
      1);
}

template <class T>
AnyTensor stft_impl(const Tensor<T>& input, std::int64_t n_fft, const StftOptions& options) {
  using K = FftReal<T>;
  const char* op = "stft";
  if (input.ndim() != 1 && input.ndim() != 2)
    fail({op, ": the input must be [length] or [batch, length], but has shape ", sizes_of(input)});
  if (!options.return_complex) fail({op, ": return_complex must be true: call view_as_real on the result"});
  const Framing framing(op, input, n_fft, options);
  const bool is_real = !is_complex(input.dtype()) && !is_complex(framing.window.dtype());
  const bool onesided = options.onesided.value_or(is_real);
  if (onesided && !is_real) fail({op, ": a complex input or window has no one-sided spectrum"});
  Tensor<T> signals = input.ndim() == 1 ? unsqueeze(input, 0) : input;
  if (options.center) signals = centered(signals, n_fft / 2, options.pad_mode);
  if (signals.size(1) < n_fft) fail({op, ": n_fft is ", n_fft, ", but there are only ", signals.size(1), " samples"});

  AnyTensor frames = frames_of<K>(signals, (signals.size(1) - n_fft) / framing.hop + 1, n_fft, framing.hop);
  const bool fuses = onesided && framing.is_window_plain();
  if (!fuses) frames = windowed<K>(frames, framing.window);
  if (!onesided) frames = complex_cast(frames, complex_type(frames.dtype()));
  const FftParameters how{n_fft, fft_scale(op, options.normalized ? "ortho" : "backward", n_fft, false), 1,
                          onesided ? FftKind::from_real : FftKind::forward};
  const AnyTensor spectra =
      transposed(fourier_transform<K>(op, frames, 2, how, fuses ? framing.window : AnyTensor{}), 1, 2);
  return as_new_tensor(input.ndim() == 1 ? squeeze(spectra, 0) : spectra);
}

inline void check_spectra(const AnyTensor& input, std::int64_t n_fft, const Framing& framing,
                          const IstftOptions& options) {
  const Shape& sizes = sizes_of(input);
  if ((sizes.ndim() != 2 && sizes.ndim() != 3) || input.numel() == 0)
    fail({"istft: the input must be [frequencies, frames] or a batch of those, and not empty, but has shape ", sizes});
  const bool onesided = options.onesided.value_or(sizes[-2] != n_fft);
  if (const std::int64_t expected = onesided ? n_fft / 2 + 1 : n_fft; sizes[-2] != expected)
    fail({"istft: n_fft ", n_fft, " gives ", expected, " frequencies, but the input has shape ", sizes});
  if (framing.hop > framing.window_length)
    fail({"istft: hop_length ", framing.hop, " leaves gaps between windows of length ", framing.window_length});
  if (options.return_complex && onesided) fail({"istft: a one-sided spectrum cannot give a complex signal"});
  if (!options.return_complex && is_complex(framing.window.dtype()))
    fail({"istft: a complex window needs return_complex"});
  if (options.length && (*options.length < 1 || *options.length > std::int64_t{1} << 59))
    fail({"istft: length must be from 1 to 2^59, but is ", *options.length});
}

template <class K>
AnyTensor istft_impl(const AnyTensor& input, std::int64_t n_fft, const IstftOptions& options) {
  const char* op = "istft";
  const Framing framing(op, input, n_fft, options);
  check_spectra(input, n_fft, framing, options);
  const AnyTensor& window = framing.window;
  const std::int64_t count = input.size(-1);
  const std::int64_t whole = n_fft + framing.hop * (count - 1);
  const std::int64_t first = options.center ? n_fft / 2 : 0;
  const std::int64_t length = options.length.value_or(whole - 2 * first);
  const Slicing kept{1, first, std::min(length, whole - first), 1, false};
  if (length == 0) fail({op, ": nothing is left of one centered frame: give length"});

  const AnyTensor squares = windowed<K>(window, is_complex(window.dtype()) ? conjugated(window) : window);
  const AnyTensor weights =
      expanded(is_complex(window.dtype()) ? complex_part(squares, false) : squares, {1, count, n_fft});
  const Tensor<K> envelope = typed<K>(sliced(op, overlap_added<K>(weights, framing.hop, whole), kept));
  if (const double least = amin(detach(envelope)).item(); least < 1e-11) {
    fail({op, ": the squared windows add up to only ", least,
          " at some sample, which is therefore lost: use a smaller hop_length, or center"});
  }

  AnyTensor spectra = transposed(input.ndim() == 2 ? unsqueeze(input, 0) : input, 1, 2);
  if (!options.return_complex) spectra = with_length(op, spectra, 2, n_fft / 2 + 1);
  const bool fuses = !options.return_complex && framing.is_window_plain();
  const FftParameters how{n_fft, fft_scale(op, options.normalized ? "ortho" : "backward", n_fft, true), 1,
                          options.return_complex ? FftKind::inverse : FftKind::to_real};
  AnyTensor frames = fourier_transform<K>(op, spectra, 2, how, fuses ? window : AnyTensor{});
  if (!fuses) frames = windowed<K>(frames, window);
  const AnyTensor total = sliced(op, overlap_added<K>(frames, framing.hop, whole), kept);
  const AnyTensor signals = with_length(
      op, options.return_complex ? complex_div(total, envelope) : div_impl<Kernels<K>>(total, envelope), 1, length);
  return input.ndim() == 2 ? as_new_tensor(squeeze(signals, 0)) : signals;
}

}  // namespace detail

/// The short-time Fourier transform of a floating or complex signal, [length] or [batch, length]. Gradients reach the
/// window too.
/// @return [frequencies, frames], or a batch of those, with n_fft / 2 + 1 frequencies if it is one-sided.
/// @throws Error if the signal is too short for `n_fft`, or if an option does not fit it.
template <class T>
Tensor<detail::ComplexOf<T>> stft(const Tensor<T>& input, std::int64_t n_fft, const StftOptions& options = {}) {
  using namespace detail;
  static_assert(may_be_floating<T>, "gradwell: this op needs a floating type; convert with cast<float>()");
  if (!has_fractions(input.dtype())) fail_element_type("stft", "it needs a floating or complex type", input.dtype());
  return typed<ComplexOf<T>>(stft_impl(fft_input("stft", input), n_fft, options));
}

/// The inverse of `stft`: the signal whose transform is closest to a complex [frequencies, frames], or a batch of
/// those. It waits for a GPU, to check the windows' overlap.
/// @return [length] or [batch, length]
/// @throws Error if the shape does not fit `n_fft`, or if the windows leave a sample with no weight.
template <class T>
Tensor<detail::PartOf<T>> istft(const Tensor<T>& input, std::int64_t n_fft, const IstftOptions& options = {}) {
  using namespace detail;
  check_complex("istft", input);
  if (!Untyped<T> && options.return_complex)
    fail({"istft: return_complex changes the result's type, so pass the input as an AnyTensor"});
  return typed<PartOf<T>>(istft_impl<PartOf<T>>(input, n_fft, options));
}

}  // namespace gradwell
