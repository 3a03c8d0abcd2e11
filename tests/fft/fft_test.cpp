// What the rows of fft_rows.cpp leave out: every path of the transform against its definition, and the windows.
#include <complex>
#include <gradwell/fft.hpp>
#include <numbers>

#include "support/fixtures.hpp"

namespace fft_tests {

using Double = std::complex<double>;
namespace fft = gw::fft;

template <class T>
Tensor<std::complex<T>> complex_pattern(const Shape& shape) {
  return gw::complex(patterned<T>(shape, 1), patterned<T>(shape, 2));
}

template <class T>
double largest_gap(const Tensor<T>& a, const Tensor<T>& b) {
  return gw::abs(a - b).amax().item();
}

/// Some frequencies of the last of the lines [lines, n], by the definition.
template <class T>
void check_spectrum(const Tensor<std::complex<T>>& spectra, const Tensor<std::complex<T>>& lines, double tolerance) {
  const auto line = lines[-1].to_vector();
  const auto spectrum = spectra[-1].to_vector();
  const std::size_t n = line.size();
  for (const std::size_t k : {std::size_t{0}, n / 3, n / 2, spectrum.size() - 1}) {
    Double expected = 0;
    for (std::size_t j = 0; j < n; ++j)
      expected += Double(line[j]) *
                  std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(j * k % n) / static_cast<double>(n));
    EXPECT_LE(std::abs(Double(spectrum[k]) - expected), 4 * tolerance * std::sqrt(n)) << "frequency " << k;
  }
}

/// In rows, and in columns.
template <class T>
void check_length(std::int64_t lines, std::int64_t n) {
  SCOPED_TRACE(std::to_string(lines) + " lines of " + std::to_string(n));
  constexpr double tolerance = sizeof(T) == 4 ? 5e-6 : 2e-14;
  const double of_spectrum = 4 * tolerance * std::sqrt(n);
  const auto z = complex_pattern<T>({lines, n});
  const auto spectra = fft::fft(z);
  check_spectrum(spectra, z, tolerance);
  EXPECT_LE(largest_gap(fft::ifft(spectra), z), tolerance);
  EXPECT_LE(largest_gap(fft::fft(z.t().contiguous(), {.dim = 0}).t(), spectra), of_spectrum);

  const Tensor<T> x = z.real();
  const auto half = fft::rfft(x);
  EXPECT_LE(largest_gap(half, fft::fft(x).narrow(1, 0, n / 2 + 1)), of_spectrum);
  EXPECT_LE(largest_gap(fft::irfft(half, {.n = n}), x), tolerance);
  const auto columns = fft::rfft(x.t().contiguous(), {.dim = 0});
  EXPECT_LE(largest_gap(columns.t(), half), of_spectrum);
  EXPECT_LE(largest_gap(fft::irfft(columns, {.n = n, .dim = 0}).t(), x), tolerance);
}

TEST(Fft, EveryPathAgreesWithTheDefinition) {
  const Threads threads(3);
  // cuFFT has one path for all lengths.
  const std::int64_t most = test_device().is_cpu() ? 36 : 4;
  for (std::int64_t n = 1; n <= most; ++n) n % 2 == 0 ? check_length<float>(19, n) : check_length<double>(9, n);
  if (!test_device().is_cpu()) return;
  // Large radices, four steps, Bluestein's algorithm, and each of those inside an odd and an even real transform.
  for (const std::int64_t n : {121, 366, 400, 512, 67, 134, 1001, 1009, 2018}) {
    check_length<float>(1, n);
    check_length<float>(17, n);
    check_length<double>(2, n);
  }
  check_length<float>(8, 8400);
  check_length<float>(1, 1 << 16);
  check_length<double>(1, 20011);
}

TEST(Fft, KeepsLinesApart) {
  const auto x = gw::ones({3, 8}, test_device());
  const auto before = fft::rfft(x)[2].to_vector();
  x[1].fill_(not_a_number);
  EXPECT_EQ(fft::rfft(x)[2].to_vector(), before);
  EXPECT_EQ(fft::rfft(gw::zeros({0, 8}, test_device())).shape(), (Shape{0, 5}));
  EXPECT_HOLDS(fft::fft(gw::ones<int>({2}, test_device())).real(), {2, 0});
}

TEST(Fft, RefusesBadArguments) {
  const auto x = gw::ones({4, 8}, test_device());
  EXPECT_FAILS("n must be 1 or more, but is 0", fft::fft(x, {.n = 0}));
  EXPECT_FAILS("norm must be", fft::fft(x, {.norm = "none"}));
  EXPECT_FAILS("one length for each of dim", fft::fft2(x, {.s = {3}}));
  EXPECT_FAILS("more lengths than", fft::fftn(x, {.s = {1, 2, 3}}));
  EXPECT_FAILS("fftn", fft::fftn(x, {.dim = {0, -2}}));
  EXPECT_FAILS("needs a real tensor", fft::rfft(fft::fft(x)));
  EXPECT_FAILS("bfloat16", fft::fft(gw::AnyTensor(x.cast<gw::bfloat16>())));
  EXPECT_FAILS("hop_length must be 1 or more, but is 0", gw::stft(x, 3));
  EXPECT_FAILS("win_length must be", gw::stft(x, 4, {.win_length = 5}));
  EXPECT_FAILS("float32 and float64", gw::stft(x, 4, {.window = gw::ones<double>({4}, test_device())}));
  EXPECT_FAILS("no one-sided spectrum", gw::stft(fft::fft(x), 4, {.onesided = true}));
  const auto window = gw::hann_window(4, {}, test_device());
  EXPECT_FAILS("is therefore lost", gw::istft(gw::stft(x, 4), 4, {.window = window, .center = false}));
  EXPECT_FAILS("as an AnyTensor", gw::istft(gw::stft(x, 4), 4, {.return_complex = true}));
}

TEST(Fft, IstftUndoesStft) {
  const Threads threads(3);
  const std::int64_t length = test_device().is_cpu() ? 30001 : 1001;
  const auto x = patterned<float>({2, length});
  for (const std::int64_t n_fft : {400, 134}) {
    const auto window = gw::hann_window(n_fft, {}, test_device());
    const auto spectra = gw::stft(x, n_fft, {.hop_length = 50, .window = window});
    EXPECT_LE(largest_gap(gw::istft(spectra, n_fft, {.hop_length = 50, .window = window, .length = length}), x), 5e-6);
  }
}

TEST(Fft, WindowsAndFrequenciesArePyTorchs) {
  const fixtures::Case& expected = fixtures::case_in("fft_values.txt", "values");
  const gw::Device device = test_device();
  const std::vector<std::pair<std::string, Tensor<double>>> results{
      {"hann", gw::hann_window<double>(8, {}, device)},
      {"hann_symmetric", gw::hann_window<double>(7, {.periodic = false}, device)},
      {"hamming", gw::hamming_window<double>(7, {}, device)},
      {"hamming_symmetric", gw::hamming_window<double>(6, {.periodic = false, .alpha = 0.6, .beta = 0.4}, device)},
      {"kaiser", gw::kaiser_window<double>(7, {}, device)},
      {"kaiser_symmetric", gw::kaiser_window<double>(8, {.periodic = false, .beta = 40}, device)},
      {"fftfreq_odd", fft::fftfreq<double>(5, {.d = 0.25}, device)},
      {"fftfreq_even", fft::fftfreq<double>(6, {}, device)},
      {"rfftfreq", fft::rfftfreq<double>(7, {.d = 0.5}, device)}};
  for (const auto& [key, result] : results) EXPECT_TRUE(fixtures::agrees(result, expected.at(key))) << key;
  EXPECT_HOLDS(gw::cat({gw::hann_window(1), gw::kaiser_window(1), gw::hamming_window(0)}), {1, 1});
  EXPECT_FAILS("window_length must be 0 or more", gw::hann_window(-1));
}

}  // namespace fft_tests
