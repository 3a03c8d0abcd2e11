// What is particular to tensors whose type is known only at run time. The op table runs every op on them.
#include <set>

#include "support/checks.hpp"

namespace any_tensor_test {
namespace {

using gw::AnyTensor;
using gw::DType;

TEST(Untyped, ParametersChangeInPlace) {
  nn::Linear layer(2, 1);
  const gw::NoGrad no_grad;
  for (auto& p : layer.parameters()) p.fill_(3).mul_(0.5).clamp_(-1, 1.25) += 1;
  EXPECT_HOLDS(layer.weight, {2.25, 2.25});
  EXPECT_HOLDS(layer.bias, {2.25});
}

TEST(Untyped, InitializersAndLossesTakeThem) {
  nn::Linear layer(3, 2, {.bias = false});
  const AnyTensor weight = layer.parameters()[0];
  nn::init::eye_(weight);
  EXPECT_HOLDS(layer.weight, {1, 0, 0, 0, 1, 0});
  EXPECT_NEAR(gw::distillation_loss(weight, weight + 1).item(), 0, 1e-5);  // a shift leaves the softmax as it is
}

TEST(Untyped, ALoaderGathersThemWithoutStacking) {
  struct Mixed {
    [[nodiscard]] static std::size_t size() { return 2; }
    [[nodiscard]] static std::pair<AnyTensor, int> get(std::size_t i) {
      return {gw::cast(gw::ones({2}), i == 0 ? DType::float64 : DType::uint8), 0};
    }
  };
  gw::data::DataLoader loader(Mixed{}, {.batch_size = 2});
  const std::vector<AnyTensor> items = std::get<0>(*loader.begin());
  EXPECT_HOLDS(items.at(0).as<double>(), {1, 1});
  EXPECT_HOLDS(items.at(1).as<std::uint8_t>(), {1, 1});
}

TEST(Untyped, ALayerChecksTheirType) {
  const auto layer = nn::Linear<>::from_pretrained(gw::ones({1, 2}));
  EXPECT_HOLDS(layer(AnyTensor(gw::ones({2}))), {2});
  EXPECT_FAILS("float64", layer(AnyTensor(gw::ones<double>({2}))));
}

TEST(Untyped, AnotherTypeAssignedThroughOneIsCaught) {
  nn::Linear layer(1, 1);
  AnyTensor& weight = layer.weight;
  weight = gw::ones<double>({1, 1});
  EXPECT_FAILS("declared as float32 holds float64", layer.weight.to_vector());
  EXPECT_FAILS("declared as float32 holds float64", layer.weight.item());
  EXPECT_FAILS("float32 and float64", layer(gw::ones({1})));
}

TEST(Untyped, BackwardGivesGradients) {
  const AnyTensor x = gw::tensor<double>({1, 2, 3}).requires_grad_();
  const AnyTensor loss = (x * x).sum();
  loss.backward();
  EXPECT_EQ(loss.item(), 14);
  EXPECT_HOLDS(x.grad().as<double>(), {2, 4, 6});
  // With untyped arguments, `grad` gives a list.
  EXPECT_HOLDS(gw::grad(x.sum(), x).at(0).as<double>(), {1, 1, 1});
}

TEST(Untyped, ResultsHaveTheTypesOfTheTypedOps) {
  const AnyTensor whole = gw::tensor<std::int16_t>({1, 2, 3});
  EXPECT_EQ((whole * 2).dtype(), DType::int16);
  EXPECT_EQ((whole * 0.5).dtype(), DType::float32);
  EXPECT_EQ((whole / whole).dtype(), DType::float32);
  EXPECT_EQ(whole.exp().dtype(), DType::float32);
  EXPECT_EQ(whole.sum().dtype(), DType::int64);
  EXPECT_EQ(gw::where(whole > 1, whole, 0.5).dtype(), DType::float32);
  EXPECT_EQ(gw::cast(whole, DType::float16).dtype(), DType::float16);
  const Tensor<std::int16_t> mixed = whole + gw::ones<std::int16_t>({3});
  EXPECT_HOLDS(mixed, {2, 3, 4});
  const AnyTensor mask = whole > 1;
  EXPECT_HOLDS(whole[mask & ~(whole > 2)].as<std::int16_t>(), {2});
}

TEST(Untyped, WrongTypesAreErrors) {
  const AnyTensor single = gw::ones({2, 2});
  const AnyTensor wide = gw::ones<double>({2, 2});
  const AnyTensor whole = gw::ones<std::int32_t>({2, 2});
  const AnyTensor mask = single > 0;
  const char* const differ = "different element types, float32 and float64";
  EXPECT_FAILS(differ, single + wide);
  EXPECT_FAILS(differ, gw::ones({2}) * wide);
  EXPECT_FAILS(differ, single.add_(wide));
  EXPECT_FAILS(differ, single.copy_(wide));
  EXPECT_FAILS(differ, gw::equal(single, wide));
  EXPECT_FAILS("int32 and float32", whole / single);
  EXPECT_FAILS("float32 and int32", gw::clamp(whole, 0.5, whole.as<std::int32_t>()));
  EXPECT_FAILS("float32 and int32", gw::clamp(single, whole, 0.5));
  EXPECT_FAILS("float32 and int32", single.clamp_(0.5, whole));
  EXPECT_FAILS(differ, gw::distillation_loss(single, wide));
  EXPECT_FAILS("einsum: it needs numbers", gw::einsum("ij->ji", mask));
  EXPECT_FAILS("float64", single.clone().requires_grad_().exp().backward(wide));
  EXPECT_FAILS("mul_: only a floating tensor can hold this result in place", whole.mul_(0.5));
  EXPECT_FAILS("div_: only a floating tensor", whole.div_(2));
  EXPECT_FAILS("clamp_: only a floating tensor", whole.clamp_(0.5));
  EXPECT_FAILS("normal_: it needs a floating type, but the tensor holds int32", whole.normal_());
  EXPECT_FAILS("add: there is no kernel for bool: convert the tensor with cast", mask + mask);
  EXPECT_FAILS("square: it needs numbers", gw::square(mask));
  EXPECT_FAILS("sign: it needs numbers", gw::sign(mask));
  EXPECT_FAILS("rand_like: it needs a floating type", gw::rand_like(mask));
  EXPECT_FAILS("randn_like: it needs a floating type", gw::randn_like(mask));
  EXPECT_FAILS("where: a mask must hold bool", gw::where(single, single, 0));
  EXPECT_FAILS("bitwise_and: it needs integers", single & single);
  EXPECT_FAILS("gather: indices must be int64 or int32", single.gather(0, single));
  EXPECT_FAILS("class labels must be int64", gw::cross_entropy(single, whole[0]));
  EXPECT_FAILS("a double would round the integer", AnyTensor(gw::tensor<std::int64_t>((1LL << 53) + 1)).item());
  EXPECT_HOLDS(single.as<float>(), {1, 1, 1, 1});
}

#if defined(__GNUC__) && !defined(__clang__)
TEST(OpDefs, ParametersHaveNoPadding) {
  gw::detail::for_each_op([]<class Op>(Op /*op*/) {
    if constexpr (requires { requires !std::is_empty_v<typename Op::Parameters>; }) {
      typename Op::Parameters parameters{};
      std::memset(static_cast<void*>(&parameters), 1, sizeof(parameters));
      __builtin_clear_padding(&parameters);
      EXPECT_EQ(std::memchr(&parameters, 0, sizeof(parameters)), nullptr) << Op::def.name;
    }
  });
}
#endif

TEST(OpDefs, EachTypeHasACpuKernel) {
  std::set<std::string> names;
  gw::detail::for_each_op([&]<class Op>(Op /*op*/) {
    EXPECT_TRUE(names.insert(Op::def.name).second) << Op::def.name << " is there twice";
    for (int number = 0; number <= static_cast<int>(DType::int64); ++number) {
      const auto dtype = static_cast<DType>(number);
      const bool has_kernel = gw::detail::cpu_kernel<Op, gw::AnyType>(dtype) != nullptr;
      EXPECT_EQ(has_kernel, Op::def.types.contains(dtype)) << Op::def.name << " for " << dtype;
    }
  });
  EXPECT_TRUE(names.contains("cumsum") && names.contains("add"));
}

}  // namespace
}  // namespace any_tensor_test
