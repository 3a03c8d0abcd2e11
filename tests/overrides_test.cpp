// A layer that a user derives from ours runs its own forward, or throws.
#include "support/checks.hpp"

namespace overrides_test {
namespace {

/// Gives 1 for an input of 1.
struct Unit : nn::Linear<> {
  Unit() : Linear(1, 1, {.bias = false}) { nn::init::ones_(weight); }
};
struct Const : Unit {
  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const override { return Linear::forward(x) + 1; }
};
struct Plain : Unit {
  Tensor<float> forward(const Tensor<float>& x) override { return Linear::forward(x) + 1; }
};
struct Both : Unit {
  [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const override { return Linear::forward(x) + 1; }
  Tensor<float> forward(const Tensor<float>& x) override { return Linear::forward(x) + 1; }
};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
struct ByValue : Unit {
  Tensor<float> forward(Tensor<float> x) override { return Linear::forward(x += 1); }
};
/// Its `forward` leaves out the options.
template <class Input>
struct Short : nn::TransformerEncoderLayer<> {
  Short() : TransformerEncoderLayer(2, 1, {.dim_feedforward = 2}) {}
  [[nodiscard]] Tensor<float> forward(Input x) const override { return TransformerEncoderLayer::forward(x) * 0; }
};
#pragma GCC diagnostic pop

template <class Derived>
void expect_own_forward(bool has_const) {
  Derived layer;
  nn::Linear<>& base = layer;
  EXPECT_HOLDS(layer.forward(gw::ones({1})), {2});
  EXPECT_HOLDS(base(gw::ones({1})), {2});
  EXPECT_HOLDS(nn::Sequential{Derived(), nn::ReLU()}(gw::ones({1})), {2});
  if (has_const) {
    EXPECT_HOLDS(std::as_const(base)(gw::ones({1})), {2});
  } else {
    EXPECT_FAILS("called through a const reference, but its forward is not const", std::as_const(base)(gw::ones({1})));
  }

  nn::Linear<> sliced = Derived();
  EXPECT_FAILS("has lost that layer's own forward", sliced(gw::ones({1})));
  sliced = Unit();
  EXPECT_HOLDS(sliced(gw::ones({1})), {1});
  sliced = Derived();
  EXPECT_FAILS("has lost that layer's own forward", nn::Sequential{std::move(sliced), nn::ReLU()}(gw::ones({1})));
}

TEST(Overrides, RunOnceOrThrow) {
  expect_own_forward<Const>(true);
  expect_own_forward<Both>(true);
  expect_own_forward<Plain>(false);
  expect_own_forward<ByValue>(false);
}

TEST(Overrides, OfSequenceLayersRunToo) {
  struct Silent : nn::GRU<> {
    Silent() : GRU(1, 1) {}
    [[nodiscard]] std::pair<Tensor<float>, Tensor<float>> forward(const Tensor<float>& x,
                                                                  const Tensor<float>& state) const override {
      const auto [output, last] = GRU::forward(x, state);
      return {output * 0, last};
    }
  } layer;
  EXPECT_HOLDS(layer(gw::ones({2, 1})).first, {0, 0});
  const nn::GRU<> sliced = std::move(layer);
  EXPECT_FAILS("has lost that layer's own forward", sliced(gw::ones({2, 1})));

  struct Custom : nn::TransformerEncoderLayer<> {
    Custom() : TransformerEncoderLayer(2, 1, {.dim_feedforward = 2}) {}
  };
  EXPECT_FAILS("cannot copy a Custom", nn::TransformerEncoder<>(Custom(), 2));
}

template <class Derived>
void expect_short_forward() {
  const Tensor<float> x = gw::tensor({{1, 2}});
  Derived layer;
  EXPECT_HOLDS(layer(x), {0, 0});
  EXPECT_HOLDS(std::as_const(layer)(x), {0, 0});
  EXPECT_FAILS("which its own forward does not take", layer(x, {.is_causal = true}));
  const nn::TransformerEncoderLayer<> sliced = std::move(layer);
  EXPECT_FAILS("has lost that layer's own forward", sliced(x));
}

TEST(Overrides, MayLeaveOutTheOptionalArgument) {
  expect_short_forward<Short<const Tensor<float>&>>();
  expect_short_forward<Short<Tensor<float>>>();
}

TEST(Overrides, OfAStatelessLayerAreNeverSkipped) {
  struct Shifted : nn::ReLU {
    [[nodiscard]] static Tensor<float> forward(const Tensor<float>& x) { return x + 1; }
  } layer;
  EXPECT_FAILS("would run the forward of its base, ReLU", layer(gw::ones({1})));
  EXPECT_HOLDS(nn::call(layer, gw::ones({1})), {2});
}

TEST(Overrides, OfAUsersModuleRunOrThrow) {
  struct Fixed : nn::Callable<Fixed> {
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return x * factor; }
    float factor = 1;
  };
  struct Hiding : Fixed {
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const { return Fixed::forward(x) + 1; }
  };
  EXPECT_FAILS("declare the base's forward virtual", Hiding()(gw::ones({1})));

  struct Open : nn::Callable<Open> {
    [[nodiscard]] virtual Tensor<float> forward(const Tensor<float>& x) const { return x; }
  };
  struct Overriding : Open {
    [[nodiscard]] Tensor<float> forward(const Tensor<float>& x) const override { return x + 1; }
  };
  EXPECT_HOLDS(Overriding()(gw::ones({1})), {2});
}

}  // namespace
}  // namespace overrides_test
