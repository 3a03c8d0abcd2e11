// Where an op answers in another memory order than PyTorch's, a program gets PyTorch's answer or an error.
#include "support/checks.hpp"

namespace memory_order_test {
namespace {

const char* const missed_write = "the other would miss this write";

/// [1, 2, 2, 2] with the values 0 to 7, channels-last.
Tensor<float> convolved() { return gw::conv2d(gw::arange(8).reshape({1, 2, 2, 2}), gw::eye(2).reshape({2, 2, 1, 1})); }

// The strides are PyTorch's.
TEST(MemoryOrder, AnExpandedOperandLeavesItToTheNext) {
  const auto last = gw::ones({2, 4, 5, 3}).permute({0, 3, 1, 2});
  EXPECT_EQ((gw::ones({2, 3, 1, 1}).expand({2, 3, 4, 5}) * last).stride(3), 3);
  EXPECT_EQ((gw::ones({3, 4}).expand({2, 3, 4}) * gw::ones({2, 4, 3}).transpose(1, 2)).stride(2), 1);
}

TEST(MemoryOrder, DataThrowsWhereItWouldDiffer) {
  const Tensor<float> y = convolved();
  const auto turned = gw::arange(24).reshape({2, 4, 3}).transpose(1, 2);
  for (const Tensor<float>& each :
       {y, y[0], y.detach(), y.clone(), y.relu() * 2, gw::cat({y, y}, 1), y.flip(3), gw::pad(y, {1, 1}),
        gw::pad(y, {1, 1, 1, 1}, {.mode = "reflect"}), gw::max_pool2d(y, 1), gw::interpolate(y, {.scale_factor = 2}),
        nn::BatchNorm2d(2)(y), nn::Conv1d(3, 2, 1)(turned), nn::BatchNorm1d(3)(turned), turned.tril(),
        turned.masked_fill(turned > 3, 0), gw::einsum("ij,jk->ki", {turned[0], turned[0].t()})}) {
    EXPECT_FAILS("call contiguous() first", each.data());
  }
  EXPECT_EQ(y.contiguous().data()[1], 1);
  // PyTorch has these in the same order.
  EXPECT_EQ((turned * 1).data()[1], 1);
  EXPECT_EQ(gw::relu(gw::arange(8).reshape({1, 2, 2, 2}).permute({0, 3, 1, 2})).data()[1], 1);
}

TEST(MemoryOrder, JoinedTransposesAreRowMajor) {
  const auto turned = gw::arange(6).reshape({2, 3}).t();
  for (const Tensor<float>& joined : {gw::cat({turned, turned}), gw::stack({turned, turned})}) {
    EXPECT_EQ(joined.data()[1], 3);
    joined.flatten().zero_();
    EXPECT_EQ(joined.sum().item(), 0);
  }
}

TEST(MemoryOrder, AWriteIsNeverLost) {
  const Tensor<float> y = convolved();
  EXPECT_FAILS(missed_write, y.flatten(1).zero_());
  EXPECT_FAILS(missed_write, y.contiguous().view({-1})[0] += 1);
  EXPECT_FAILS(missed_write, y.detach()[0].reshape({-1}) += 1);
  {
    const Tensor<float> flat = y.view({-1});
    EXPECT_FAILS(missed_write, y.zero_());
    EXPECT_HOLDS(flat, {0, 1, 2, 3, 4, 5, 6, 7});
  }
  y.flatten(2)[0][0] += 10;  // a view in either order
  EXPECT_HOLDS(y, {10, 11, 12, 13, 4, 5, 6, 7});

  // With the original gone, nothing can miss the write, and nothing keeps its memory.
  const std::int64_t before = gw::memory_stats().allocated;
  const Tensor<float> alone = convolved().flatten();
  EXPECT_LE(gw::memory_stats().allocated - before, 64);
  EXPECT_HOLDS(alone += 1, {1, 2, 3, 4, 5, 6, 7, 8});
}

TEST(MemoryOrder, ThePointerToAContiguousCopyLastsAsLongAsTheOriginal) {
  const std::int64_t before = gw::memory_stats().allocated;
  {
    const Tensor<float> y = convolved();
    const float* const values = y.contiguous().data();
    const Tensor<float> next = gw::full({8}, 9);
    EXPECT_EQ(values[1], 1);
    EXPECT_EQ(y.add_(1).sum().item(), 36);
  }
  EXPECT_EQ(gw::memory_stats().allocated, before);
}

TEST(MemoryOrder, AWriteThroughACopysPointerIsNotLostSilently) {
  const char* const lost = "did not reach the original";
  const Tensor<float> y = convolved();
  float* const values = y.contiguous().data();
  EXPECT_EQ(y.sum().item(), 28);
  values[1] = 9;
  EXPECT_FAILS(lost, y.sum());
  EXPECT_FAILS(lost, y[0][0][0][1].item());
  EXPECT_FAILS(lost, gw::compile([](const Tensor<float>& x) { return x * 2; })(y));

  const Tensor<float> z = convolved();
  Tensor<float> first = z.flatten();
  Tensor<float> second = z.flatten();
  float* const earlier = first.data();
  EXPECT_EQ(second.data()[1], 1);
  EXPECT_FAILS("would miss a write through the pointer", z[0][0][0][0].data());
  earlier[0] = 9;
  EXPECT_FAILS(lost, z.to_vector());

  Tensor<float> replaced = convolved();
  replaced = replaced.contiguous();
  replaced.data()[0] = 9;
  EXPECT_EQ(replaced.sum().item(), 37);
}

TEST(MemoryOrder, WhatPyTorchCopiesIsACopy) {
  const Tensor<float> y = convolved();
  y.permute({0, 2, 3, 1}).reshape({-1}).zero_();
  y.permute({0, 2, 3, 1}).contiguous().zero_();
  y.transpose(2, 3).flatten().zero_();
  EXPECT_HOLDS(y, {0, 1, 2, 3, 4, 5, 6, 7});
  const auto image = gw::ones({2, 2, 3}).permute({2, 0, 1});
  EXPECT_EQ((image * 2).flatten().div_(2).sum().item(), 12);
}

TEST(MemoryOrder, HoldsForGradientsAndCompiledResults) {
  const auto x = gw::ones({1, 2, 2, 2}).requires_grad_();
  const auto convolve = [](const Tensor<float>& input) { return gw::conv2d(input, gw::ones({2, 2, 1, 1})); };
  EXPECT_FAILS("call contiguous() first", gw::grad(convolve(x).sum(), x).data());
  const auto fast = gw::compile(convolve);
  for (int call = 0; call < 3; ++call) {
    EXPECT_FAILS(missed_write, fast(x.detach()).flatten().zero_());
    const Tensor<float> flat = fast(x.detach()).flatten();
    EXPECT_EQ(flat.add_(1).sum().item(), 24);
  }
}

}  // namespace
}  // namespace memory_order_test
