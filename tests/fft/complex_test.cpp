// Typed complex tensors, their extreme values, and the ops that must refuse them.
#include <complex>
#include <gradwell/fft.hpp>

#include "support/fixtures.hpp"

namespace complex_tests {

using namespace std::complex_literals;
using Single = std::complex<float>;
using Double = std::complex<double>;

Tensor<Single> on_device(const std::vector<Single>& values) { return gw::tensor(values, test_device()); }

TEST(FftComplex, AreMadeReadAndPrinted) {
  const auto z = gw::tensor<Single>({{1.0F + 2if, 3}, {-4if, 0.5}}, test_device());
  EXPECT_EQ(z.dtype(), gw::DType::complex64);
  EXPECT_EQ(z.t().to_vector(), (std::vector<Single>{{1, 2}, {0, -4}, 3, 0.5}));
  EXPECT_EQ(z.cast<Double>().t()[0][1].item(), Double(0, -4));
  EXPECT_EQ(to_string(z[0].cpu()), "tensor([1.+2.j, 3.+0.j])");
  EXPECT_EQ(to_string(z[1].cast<Double>().cpu()), "tensor([-0.0000-4.j,  0.5000+0.j], dtype=complex128)");
  EXPECT_EQ(gw::eye<Double>(2, test_device()).to_vector(), (std::vector<Double>{1, 0, 0, 1}));
  EXPECT_EQ(gw::full({2}, 1.0 - 1i, test_device()).to_vector(), (std::vector<Double>{{1, -1}, {1, -1}}));
  EXPECT_EQ(gw::arange<int>(2, test_device()).cast<Double>().to_vector(), (std::vector<Double>{0, 1}));
  EXPECT_EQ(gw::cast(gw::ones({}, test_device()), gw::DType::complex128).as<Double>().item(), Double(1));

  const auto noise = gw::view_as_real(gw::randn<Single>({4000}, test_device()));
  EXPECT_TRUE(all_close(values_of(noise.square().mean(0)), {0.5, 0.5}, 0.1));
}

TEST(FftComplex, MixWithRealTensorsAndNumbers) {
  const auto x = gw::tensor({1, 2}, test_device());
  const Tensor<Single> z = x * 1i + x;
  EXPECT_EQ((2.0if / z - x / z).to_vector(), (std::vector<Single>{{0.5, 1.5}, {0, 1}}));
  z *= x;
  z[0] -= 1i;
  z[x > 1] /= 4;
  EXPECT_EQ(z.to_vector(), (std::vector<Single>{1, {1, 1}}));
  EXPECT_EQ(z.mean().item(), Single(1, 0.5));
  EXPECT_FAILS("complex64 and complex128", gw::AnyTensor(z) + gw::AnyTensor(z.cast<Double>()));
  EXPECT_FAILS("complex64 and float64", gw::AnyTensor(z) * gw::AnyTensor(x.cast<double>()));
}

TEST(FftComplex, CompareBothParts) {
  const auto z = on_device({{1, 2}, {1, 0}, {0, 2}, {1, std::nanf("")}});
  EXPECT_HOLDS(z == z[0], {1, 0, 0, 0});
  EXPECT_HOLDS(z != 1, {1, 0, 1, 1});
  EXPECT_HOLDS(gw::AnyTensor(z) == 0.5, {0, 0, 0, 0});
  EXPECT_HOLDS(z.isnan(), {0, 0, 0, 1});
  EXPECT_HOLDS(gw::isclose(z, z + 0.15if, {.rtol = 0.1}), {1, 0, 1, 0});
  EXPECT_TRUE(gw::allclose(z, z * 1.000001, {.equal_nan = true}));
  EXPECT_FALSE(gw::equal(z[0], z[0].conj()));
}

TEST(FftComplex, AnAnomalyNamesTheComplexOp) {
  const auto z = on_device({{0, 1}});
  const gw::DetectAnomaly detect;
  EXPECT_FAILS("div", z / 1e-40);
}

TEST(FftComplex, AModulesParameterGetsAGradientButIsNotAveraged) {
  struct Filter : gw::nn::Module {
    Tensor<Single> gain = on_device({{3, 4}});
    [[nodiscard]] Tensor<Single> forward(const Tensor<Single>& z) const { return z * gain; }
    void members(gw::nn::Members& list) override { list.parameter("gain", gain); }
  };
  Filter filter;
  EXPECT_TRUE(filter.parameters()[0].requires_grad());
  filter.forward(on_device({1})).abs().sum().backward();
  EXPECT_HOLDS(gw::view_as_real(filter.gain.grad()), {0.6, 0.8});
  EXPECT_FAILS("cannot average complex64", gw::optim::AveragedModel(Filter()).update_parameters(filter));
}

TEST(FftComplex, GradientsFollowPyTorchsConvention) {
  const auto z = on_device({{3, 4}, 0}).requires_grad_();
  for (int pass = 0; pass < 2; ++pass) z.abs().sum().backward();
  EXPECT_HOLDS(gw::view_as_real(z.grad()), {1.2, 1.6, 0, 0});
  EXPECT_HOLDS(gw::view_as_real(gw::grad(z.cast<Double>().angle().sum(), z)), {-0.16, 0.12, 0, 0});
  EXPECT_FAILS("make it real", z.sum().backward());
}

TEST(FftComplex, SurviveExtremeValues) {
  const auto endless = static_cast<float>(inf);
  const auto z = on_device({{3e30F, 4e30F}, {3e-30F, -4e-30F}, {endless, std::nanf("")}});
  EXPECT_HOLDS(z.abs(), {5e30, 5e-30, inf});
  EXPECT_HOLDS((z / z).slice(0, 0, 2).real(), {1, 1});
  EXPECT_HOLDS(gw::view_as_real(on_device({{1, -1}}) / 0), {inf, -inf});
  EXPECT_HOLDS(gw::view_as_real(on_device({100}).exp()), {inf, 0});
}

TEST(FftComplex, AWriteThatPyTorchWouldShareThrows) {
  const auto z = on_device({1, 2});
  EXPECT_FAILS("fill_: the result of imag is a copy", z.imag().fill_(1));
  const auto parts = z.conj().real();
  EXPECT_FAILS("the result of conj is a copy", parts.add_(1));
  z.mul_(z.conj());
  EXPECT_FAILS("has missed a write", parts + 1);
  EXPECT_FAILS("has missed a write", parts.to_vector());
  const auto alone = z.clone().real();
  EXPECT_HOLDS(alone.add_(1), {2, 5});
  EXPECT_FAILS("make such copies too", gw::compile([](const Tensor<Single>& x) { return x.real().add_(1); })(z));
}

TEST(FftComplex, ReplayAsArgumentsResultsAndConstants) {
  for (const bool is_static : {false, true}) {
    const auto turned = gw::compile(
        [](const Tensor<Double>& z) {
          return z * gw::tensor<Double>({1i, 2}, z.device()) + 1;
        },
        {.assume_static = is_static});
    for (const double value : {1, 2, 3, 4}) {
      EXPECT_EQ(turned(gw::full<Double>({2}, value, test_device())).to_vector(),
                (std::vector<Double>{{1, value}, 2 * value + 1}));
    }
    EXPECT_TRUE(has_replayed(turned.explain()));
  }
}

TEST(FftComplex, OtherOpsRefuseThem) {
  using gw::AnyTensor;
  const AnyTensor z = gw::view_as_complex(patterned<float>({2, 2, 2})).clone().requires_grad_();
#define REFUSED(...) EXPECT_FAILS("complex64", __VA_ARGS__)
  REFUSED(z.cast<float>());
  REFUSED(z.cast<bool>());
  REFUSED(z[0][0].item());
  REFUSED(z.floor());
  REFUSED(z.sign());
  REFUSED(z.log());
  REFUSED(z.relu());
  REFUSED(z.pow(z));
  REFUSED(z.isfinite());
  REFUSED(gw::nan_to_num(z));
  REFUSED(z < 0.5);
  REFUSED(z.clamp(0, 1));
  REFUSED(z.amax());
  REFUSED(z.argmax());
  REFUSED(z.prod());
  REFUSED(z.var());
  REFUSED(z.norm());
  REFUSED(z.any());
  REFUSED(z.cumsum(0));
  REFUSED(z.cumprod(0));
  REFUSED(gw::nansum(z));
  REFUSED(z.pow(0.5));
  REFUSED(z.sort());
  REFUSED(z.softmax(0));
  REFUSED(gw::linear(z, z));
  REFUSED(gw::mse_loss(z, z));
  REFUSED(gw::randn_like(z));
  REFUSED(gw::optim::SGD({z}, {.lr = 0.1}));
  z.abs().sum().backward();
  REFUSED(gw::optim::clip_grad_norm_({z}, 1));
  REFUSED(gw::optim::clip_grad_value_({z}, 1));
#undef REFUSED
}

}  // namespace complex_tests
