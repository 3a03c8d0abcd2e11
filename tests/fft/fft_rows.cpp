// Complex tensors and Fourier transforms. The table's inputs and results are real, so a complex one is a pair in the
// last dimension. PyTorch's results are the reference.
#include <gradwell/fft.hpp>

#include "ops/table.hpp"

namespace op_table {
namespace fourier_rows {

namespace fft = gw::fft;
using gw::AnyTensor;

/// Complex parts are float or double.
AnyTensor wide(const AnyTensor& x) { return x.dtype() == gw::DType::float64 ? x : AnyTensor(x.cast<float>()); }
AnyTensor z(const AnyTensor& pairs) { return gw::view_as_complex(wide(pairs)); }
AnyTensor pairs(const Inputs& x, const AnyTensor& result) {
  const AnyTensor real = result.is_complex() ? gw::view_as_real(result) : result;
  return x[0].is_floating_point() ? like(x, real) : real;
}

#define PAIRS(...) OP(pairs(x, __VA_ARGS__))

AnyTensor changed_in_place(const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor result = a.clone();
  result.select(0, 1) *= b;
  result += 0.5;
  result.select(0, 0) /= b;
  return result.masked_fill(places({3}, 2) > 0, 2);
}

/// Two complex types that meet are refused under their own names, which fft_test.cpp checks.
std::vector<Row> complex_rows() {
  static constexpr std::complex<double> number(0.5, -2);
  return {
      Row{"complex", PAIRS(gw::complex(wide(x[0]), wide(x[1])))}.refusing({{2}, {3}}, "broadcast"),
      {"polar", PAIRS(gw::polar(wide(x[0]), wide(x[1])))},
      Row{"parts", OP(flat(x, {z(x[0]).real(), z(x[0]).imag(), pairs(x, z(x[0]).conj())}))}.refusing(
          {{2, 3}}, "the last size must be 2"),
      {"abs_and_angle", OP(flat(x, {z(x[0]).abs(), z(x[0]).angle(), wide(x[0]).angle()}))},
      {"exp", PAIRS(z(x[0]).exp())},
      {"powers", PAIRS(gw::add(z(x[0]).square(), z(x[0]).pow(5) + z(x[0]).pow(-2), {.alpha = 0.25}))},
      Row{"arithmetic", PAIRS(z(x[0]) * z(x[1]) - z(x[1]) / z(x[0]) + -z(x[0]))}.mixing_types(),
      {"with_reals", PAIRS((z(x[0]) * wide(x[1]) + wide(x[1])) / 3 - wide(x[1]) / z(x[0]))},
      {"with_numbers", PAIRS(z(x[0]) * number + number / wide(x[0]).select(-1, 0) - (1 - z(x[0])))},
      Row{"in_place", PAIRS(changed_in_place(z(x[0]), z(x[1])))}.mixing_types(),
      {"sum_and_mean", PAIRS(z(x[0]).sum(0) + z(x[0]).t().mean(1) + z(x[0]).sum())},
      {"rearranged", PAIRS(gw::cat({z(x[0]).t().flip(0), z(x[0]).index_select(1, places({4}, 3)).t()}))},
      Row{"matmul", PAIRS(gw::matmul(z(x[0]), z(x[1])))}
          .refusing({{2, 3, 2}, {2, 3, 2}}, "3 columns against 2 rows")
          .mixing_types(),
      Row{"einsum", PAIRS(gw::einsum("bix,iox->box", z(x[0]), z(x[1])))}.mixing_types(),
  };
}

std::vector<Row> transform_rows() {
  return {
      Row{"fft", PAIRS(fft::fft(z(x[0])))}.refusing({{0, 2}}, "the length must be 1 or more"),
      {"fft_of_real", PAIRS(fft::fft(wide(x[0]), {.n = 5, .dim = 0, .norm = "forward"}))},
      {"ifft", PAIRS(fft::ifft(z(x[0]), {.n = 3, .dim = 0, .norm = "ortho"}))},
      Row{"rfft", PAIRS(fft::rfft(wide(x[0])))}.refusing({{}}, "0-d"),
      Row{"irfft", PAIRS(fft::irfft(z(x[0])))}.refusing({{1, 2}}, "the length must be 1 or more"),
      {"irfft_odd", PAIRS(fft::irfft(z(x[0]), {.n = 5, .dim = 0}))},
      Row{"fft2", PAIRS(fft::fft2(z(x[0])) + fft::ifft2(z(x[0])))}.refusing({{3, 2}}, "out of range"),
      {"rfft2", PAIRS(fft::rfft2(wide(x[0]), {.s = {-1, 4}, .norm = "ortho"}))},
      {"irfft2", PAIRS(fft::irfft2(z(x[0])))},
      {"fftn", PAIRS(fft::fftn(z(x[0])) + fft::ifftn(z(x[0]), {.dim = {2, 0}}))},
      {"rfftn", PAIRS(fft::rfftn(wide(x[0]), {.s = {3, 4}, .dim = {2, 0}}))},
      {"irfftn", PAIRS(fft::irfftn(z(x[0]), {.s = {3, 3}, .norm = "forward"}))},
      {"fftshift", OP(flat(x, {fft::fftshift(x[0]), fft::ifftshift(x[0]), fft::fftshift(x[0], 1)}))},
      Row{"stft", PAIRS(gw::stft(wide(x[0]), 4, {.hop_length = 3, .window = wide(like(x, places({4}, 3) + 1))}))}
          .refusing({{2}}, "needs a longer signal"),
      Row{"stft_learnt_window",
          PAIRS(gw::stft(
              wide(x[0]), 5,
              {.hop_length = 2, .win_length = 3, .window = wide(x[1]), .pad_mode = "constant", .normalized = true}))}
          .refusing({{8}, {4}}, "the window must have shape [3]"),
      Row{"stft_complex", PAIRS(gw::stft(z(x[0]), 4, {.center = false}))}.refusing({{3, 2}}, "only 3 samples"),
      Row{"istft", PAIRS(gw::istft(z(x[0]), 4, {.hop_length = 2, .win_length = 3}))}.reading_values().refusing(
          {{5, 2, 2}}, "gives 3 frequencies"),
      Row{"istft_learnt_window",
          PAIRS(gw::istft(z(x[0]), 5, {.hop_length = 2, .window = wide(x[1]), .normalized = true, .length = 9}))}
          .reading_values(),
      Row{"istft_complex", PAIRS(gw::istft(z(x[0]), 3, {.hop_length = 2, .center = false, .return_complex = true}))}
          .reading_values(),
  };
}

#undef PAIRS

}  // namespace fourier_rows

TABLE_FAMILY(FftComplex, "complex.txt", fourier_rows::complex_rows());
TABLE_FAMILY(Fft, "fft.txt", fourier_rows::transform_rows());

}  // namespace op_table
