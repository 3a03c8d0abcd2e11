// Making, viewing, converting and printing tensors, and the errors of ops.
#include <bit>
#include <sstream>

#include "support/checks.hpp"

namespace {

TEST(Shapes, AreSmallRanges) {
  const std::vector<int> sizes{2, 3};
  EXPECT_EQ(Shape(sizes.begin(), sizes.end()), (Shape{sizes.size(), 3}));
  EXPECT_EQ(to_string(Shape(sizes)), "[2, 3]");
  EXPECT_NE(Shape{2}, (Shape{2, 1}));
  Shape grown{2, 3};
  grown.insert(-1, 7);
  grown.insert(3, 9);
  EXPECT_THROW(grown.insert(5, 1), gw::Error);
  EXPECT_EQ(grown, (Shape{2, 7, 3, 9}));
  EXPECT_FAILS("index 2 is out of range for [2, 3]", Shape(sizes)[2]);
  EXPECT_FAILS("at most 12 dimensions", gw::zeros(std::vector<int>(13, 1)));
}

TEST(Factories, FillAndCount) {
  EXPECT_HOLDS(gw::full<int>({2}, 7), {7, 7});
  EXPECT_HOLDS(gw::eye(2, 3), {1, 0, 0, 0, 1, 0});
  EXPECT_HOLDS(gw::eye<bool>(2), {1, 0, 0, 1});
  EXPECT_HOLDS(gw::arange(3), {0, 1, 2});
  EXPECT_HOLDS(gw::arange(1, 2.1, 0.5), {1, 1.5, 2});
  EXPECT_HOLDS(gw::arange<int>(5, 0, -2), {5, 3, 1});
  EXPECT_EQ(gw::arange<std::int64_t>(9007199254740993, 9007199254740994).item(), 9007199254740993);
  EXPECT_HOLDS(gw::linspace(0, 1, 5), {0, 0.25, 0.5, 0.75, 1}, 0);
  EXPECT_HOLDS(gw::linspace(3, 9, 1), {3});
  EXPECT_EQ(gw::linspace<double>(0.1, 0.7, 50)[-1].item(), 0.7);
  EXPECT_EQ(gw::ones_like(gw::empty({2, 3}).t()).strides(), (Shape{1, 3}));
  EXPECT_HOLDS(gw::randint_like(gw::zeros({2}), 4, 5), {4, 4});
}

TEST(Factories, TakeBracesAndVectors) {
  EXPECT_EQ(gw::tensor(5).shape(), Shape{});
  EXPECT_EQ(gw::tensor({5}, {}).shape(), Shape{});
  EXPECT_EQ(gw::tensor({5}).shape(), Shape{1});
  EXPECT_EQ(gw::tensor({}).shape(), Shape{0});
  EXPECT_EQ(gw::tensor({{1}, {3}}).shape(), (Shape{2, 1}));
  EXPECT_EQ(gw::tensor(std::vector<int>{1, 2}).dtype(), gw::DType::int32);
  EXPECT_HOLDS(gw::tensor<float>(std::vector<bool>{true, false}, {2, 1}), {1, 0});
  EXPECT_FAILS("uneven", gw::tensor({{1, 2}, {3}}));
  EXPECT_FAILS("shape [2, 2] needs 4 values, but got 3", gw::tensor({1, 2, 3}, {2, 2}));
}

TEST(Factories, RefuseImpossibleSizes) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_FAILS("zeros: shape [2, -1] has a negative size", gw::zeros({2, -1}));
  EXPECT_FAILS("overflows", gw::empty({huge, huge}));
  EXPECT_FAILS("overflows", gw::empty({0, huge, huge}));
  EXPECT_FAILS("overflows", gw::ones({1}).expand({huge, huge}));
  EXPECT_FAILS("overflows", gw::ones({1}).expand({huge, 1}) + gw::ones({1}).expand({huge}));
  EXPECT_FAILS("overflows", gw::ones({4}).reshape({huge, huge, -1}));
  EXPECT_FAILS("never arrives", gw::arange(0, 5, 0));
  EXPECT_FAILS("never arrives", gw::arange(inf));
  EXPECT_FAILS("too many elements", gw::arange(1e30));
  EXPECT_FAILS("does not give integers", gw::arange<int>(0, 1, 0.5));
  EXPECT_FAILS("300 does not fit in uint8", gw::full<std::uint8_t>({1}, 300));
  EXPECT_FAILS("out of memory on cpu: requested 1125899906842624 bytes", gw::empty({huge, 256}));
}

TEST(FromBlob, BorrowsWithStrides) {
  std::vector<double> mine{1, 2, 3, 4};
  const auto columns = gw::from_blob(mine.data(), {2, 2}, {1, 2});
  columns[0] += 10;
  EXPECT_EQ(mine, (std::vector<double>{11, 2, 13, 4}));
  EXPECT_FAILS("null", gw::from_blob<float>(nullptr, {1}));
  EXPECT_FAILS("strides [-1]", gw::from_blob(mine.data(), {2}, {-1}));
}

TEST(Views, ShareTheirData) {
  const auto x = gw::zeros({2, 3});
  x.t()[2].fill_(1);
  x.reshape({6}).slice(0, 0, 6, 3) -= 2;
  x.clone().fill_(9);
  x.t().reshape({6}).fill_(9);  // no strides can show this, so it is a copy
  EXPECT_HOLDS(x, {-2, 0, 1, -2, 0, 1});
  EXPECT_TRUE(x.contiguous().is_same(x));
  EXPECT_HOLDS(x.view({-1}).sub(1).mul(2).lt(-1), {1, 1, 0, 1, 1, 0});
  EXPECT_FAILS("use reshape", x.t().view({6}));
}

TEST(Views, TakeNegativeDimensions) {
  const auto x = gw::zeros({2, 3, 4}).requires_grad_();
  const auto y = x.permute({-1, 0, -2});
  EXPECT_EQ(y.shape(), (Shape{4, 2, 3}));
  (y * gw::arange(24).reshape({4, 2, 3})).sum().backward();
  EXPECT_HOLDS(x.grad()[0][1], {1, 7, 13, 19});
  EXPECT_HOLDS(gw::tensor(5).sum(-1), {5});
  EXPECT_FAILS("sum: dimension 1 is out of range for shape []", gw::tensor(5).sum(1));
}

TEST(InPlace, ReadsOverlappingSourcesFirst) {
  const auto x = gw::arange(40);
  x.slice(0, 1).copy_(x.slice(0, 0, -1));
  EXPECT_HOLDS(x.slice(0, -3), {36, 37, 38});
  const auto m = gw::tensor({{1, 2}, {3, 4}});
  EXPECT_HOLDS(m += m.t(), {2, 5, 5, 8});
  EXPECT_HOLDS(m -= m[0], {0, 0, 3, 3});
  EXPECT_FAILS("one element in several places", m[0].expand({2, 2}) += 1);
  EXPECT_FAILS("add_: [2, 2] does not broadcast", m[0] += m);
  EXPECT_HOLDS(m, {0, 0, 3, 3});
}

TEST(Types, NumbersAdaptWithoutLoss) {
  const auto bytes = gw::tensor<std::uint8_t>({2, 3, 200});
  EXPECT_HOLDS(bytes * 0.5, {1, 1.5, 100});
  EXPECT_HOLDS(bytes / 2, {1, 1.5, 100});
  EXPECT_HOLDS(bytes < 2.5, {1, 0, 0});
  EXPECT_HOLDS(bytes < 300, {1, 1, 1});
  EXPECT_HOLDS(bytes == -56, {0, 0, 0});
  EXPECT_HOLDS(gw::where(bytes > 2, 1, 0), {0, 1, 1});
  EXPECT_HOLDS(gw::sqrt(gw::tensor<int>({4})), {2});
  EXPECT_FAILS("add: 256 does not fit in uint8", bytes + 256);
  EXPECT_FAILS("negative exponent", gw::tensor<int>({2}).pow(-1));
}

TEST(Types, CastsAreDefinedEverywhere) {
  const auto x = gw::tensor({-1.9, 0.5, not_a_number, inf});
  EXPECT_HOLDS(x.cast<std::int64_t>(), {-1, 0, 0, 0x1p63});
  EXPECT_HOLDS(x.cast<bool>(), {1, 1, 1, 1});
  const gw::AnyTensor any = gw::tensor<std::int8_t>({-3});
  EXPECT_HOLDS(any.cast<double>(), {-3});
  EXPECT_FAILS("holds int8, not float32", any.as<float>());
}

TEST(Types, HalvesRoundToNearestEven) {
  const auto x = gw::tensor({1.00390625F, 1.01171875F, std::bit_cast<float>(0x7F800001)});
  EXPECT_HOLDS(x.cast<gw::bfloat16>().cast<float>(), {1, 1.015625, not_a_number}, 0);
  // IEEE 754 binary16: 11 significant bits, a largest value of 65504, and subnormals 2^-24 apart.
  const auto y =
      gw::tensor({1 + 0x1p-11, 1 + 0x3p-11, 65519, -65520, 0x1p-25, 0x3p-25, 0x1p-14 - 0x1p-26, not_a_number});
  EXPECT_HOLDS(y.cast<gw::float16>().cast<float>(), {1, 1 + 0x1p-9, 65504, -inf, 0, 0x1p-23, 0x1p-14, not_a_number}, 0);

  const auto w = leaf({1, 2});
  const auto half = w.cast<gw::float16>();
  (half.cast<float>() + half.expand({3, 2}).cast<float>()).sum().backward();
  EXPECT_HOLDS(w.grad(), {6, 6});
}

TEST(Printing, FollowsPyTorchsLayout) {
  EXPECT_EQ(to_string(gw::tensor({{1, -2.5}, {30, not_a_number}})),
            "tensor([[ 1.0000, -2.5000],\n        [30.0000,     nan]])");
  EXPECT_EQ(to_string(gw::arange<std::int64_t>(2000)),
            "tensor([   0,    1,    2,  ..., 1997, 1998, 1999], dtype=int64)");
  EXPECT_EQ(to_string(leaf({1e-6, 1})), "tensor([1.0000e-06, 1.0000e+00], requires_grad=true)");
  EXPECT_EQ(to_string(gw::ones({2, 1, 1})), "tensor([[[1.]],\n\n        [[1.]]])");
  EXPECT_EQ(to_string(gw::tensor<bool>(true)), "tensor(true, dtype=bool)");
  EXPECT_EQ(to_string(gw::zeros({0, 3})), "tensor([], shape=[0, 3])");
  EXPECT_EQ(to_string(Tensor<float>()), "tensor(undefined)");
}

TEST(Errors, NameTheOpAndTheValues) {
  const auto x = gw::ones({2, 3});
  EXPECT_FAILS("matmul: [2, 3] and [2, 3] do not fit: 3 columns against 2 rows", gw::matmul(x, x));
  EXPECT_FAILS("batch size 2 against 3", gw::matmul(gw::ones({2, 1, 1}), gw::ones({3, 1, 1})));
  EXPECT_FAILS("linear: the input [2, 3] does not fit the weight [3, 2]", gw::linear(x, x.t()));
  EXPECT_FAILS("linear: the bias [3]", gw::linear(x, x, x[0]));
  EXPECT_FAILS("mul: [2, 3] and [2] do not broadcast", x * gw::ones({2}));
  EXPECT_FAILS("reshape: shape [4, -1] does not fit the 6 elements", x.reshape({4, -1}));
  EXPECT_FAILS("only one size may be -1", x.reshape({-1, -1}));
  EXPECT_FAILS("permute: dimension 0 appears twice", x.permute({0, -2}));
  EXPECT_FAILS("expand: shape [2, 3] cannot become [2, 4]", x.expand({2, 4}));
  EXPECT_FAILS("index 2 is out of range for dimension 0", x[2]);
  EXPECT_FAILS("slice: the step", x.slice(0, 0, 1, 0));
  EXPECT_FAILS("softmax: dimension 2 is out of range", x.softmax(2));
  EXPECT_FAILS("item: the tensor has shape [2, 3]", x.item());
  EXPECT_FAILS("undefined", x + x.grad());
  EXPECT_FAILS("undefined", gw::relu(x.grad()));
}

TEST(Errors, LossesCheckTheirTargets) {
  const auto x = gw::ones({2, 3});
  const auto labels = gw::tensor<std::int64_t>({0, 3});
  EXPECT_FAILS("label 3 at position 1 is out of range for 3 classes", gw::cross_entropy(x, labels));
  EXPECT_FAILS("label -3", gw::cross_entropy(x, -labels));
  EXPECT_FAILS("the target [2, 1] does not fit the input [2, 3]", gw::cross_entropy(x, labels.unsqueeze(1)));
  EXPECT_FAILS("for class labels use int64", gw::cross_entropy(x, labels.cast<float>()));
  EXPECT_FAILS("weight [2] does not fit", gw::cross_entropy(x, labels, {.weight = gw::ones({2})}));
  EXPECT_FAILS("weight holds float64", gw::cross_entropy(x, labels, {.weight = gw::ones<double>({3})}));
  EXPECT_FAILS("label_smoothing", gw::cross_entropy(x, labels, {.label_smoothing = 2}));
  EXPECT_FAILS("the input [2, 1] and the target [2]", gw::mse_loss(gw::ones({2, 1}), gw::ones({2})));
  EXPECT_FAILS("from 0 to 1, but one is 2", gw::binary_cross_entropy(x * 2, x));
  EXPECT_FAILS("got \"avg\"", gw::mse_loss(x, x, {.reduction = "avg"}));
}

}  // namespace
