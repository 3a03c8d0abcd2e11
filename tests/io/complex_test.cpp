// Complex tensors in files and through DLPack.
#include <complex>
#include <gradwell/dlpack.hpp>
#include <gradwell/fft.hpp>
#include <gradwell/io.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

using ComplexFiles = InScratchFolder;
using Singles = std::vector<std::complex<float>>;

const Singles four_numbers{{1, -2}, {3, 4}, {-5, 6}, {7, 0.5}};

TEST_F(ComplexFiles, ComeBackWhereTheFormatHoldsThem) {
  const auto single = gw::tensor(four_numbers, {2, 2}).t();
  const gw::StateDict both{{"single", single}, {"double", single.cast<std::complex<double>>()}};
  gw::save(folder / "a.npz", both);
  const gw::StateDict loaded = gw::load(folder / "a.npz");
  for (const auto& [name, tensor] : both) {
    gw::save_npy(folder / "a.npy", tensor);
    for (const gw::AnyTensor& back : {loaded.at(name), gw::load_npy(folder / "a.npy")}) {
      EXPECT_EQ(back.dtype(), tensor.dtype());
      EXPECT_EQ(back.cast<std::complex<float>>().t().to_vector(), four_numbers);
    }
  }
  gw::save(folder / "a.safetensors", {{"byte", gw::ones<std::int8_t>({1})}, {"single", single}});
  EXPECT_FAILS("\"double\" holds complex128, which safetensors cannot store", gw::save(folder / "a.safetensors", both));
  EXPECT_EQ(gw::load(folder / "a.safetensors").get<std::complex<float>>("single").t().to_vector(), four_numbers);
}

TEST_F(ComplexFiles, BigEndianPartsAreSwappedOneByOne) {
  using namespace std::string_literals;
  const std::string header = "{'descr': '>c8', 'fortran_order': False, 'shape': (), }";
  const auto file =
      file_with("\x93NUMPY\1\0"s + gw::detail::little_endian(header.size(), 2) + header + "\x3F\xC0\0\0\x40\x20\0\0"s);
  EXPECT_EQ(gw::load_npy(file).as<std::complex<float>>().item(), std::complex<float>(1.5, 2.5));
}

TEST_F(ComplexFiles, LoadFromPyTorchUnlessLazilyConjugated) {
  const gw::StateDict state = gw::load(GRADWELL_FIXTURES "/pytorch/complex.pt");
  EXPECT_EQ(state.get<std::complex<float>>("0").to_vector(), (Singles{{3, -4}}));
  EXPECT_EQ(state.get<std::complex<double>>("1").cast<std::complex<float>>().to_vector(), (Singles{{1, 2}, {3, -4}}));
  EXPECT_FAILS("resolve_conj()", state.at("2"));
}

TEST(DLPack, SharesComplexTensors) {
  const auto z = gw::tensor(four_numbers).slice(0, 1, 4, 2);
  DLManagedTensor* const managed = gw::to_dlpack(z);
  EXPECT_EQ(managed->dl_tensor.dtype.code, kDLComplex);
  EXPECT_EQ(managed->dl_tensor.dtype.bits, 64);
  gw::from_dlpack(managed).mul_(2);
  EXPECT_EQ(z.to_vector(), (Singles{{6, 8}, {14, 1}}));
}

}  // namespace
