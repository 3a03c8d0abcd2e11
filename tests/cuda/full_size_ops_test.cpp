// Ops at the sizes of real models, which the emulator cannot afford. Only here do many blocks run at once, and cuBLAS
// and cuDNN choose the kernels that users get.
#include "cuda/full_size.hpp"

namespace {

using gw::AnyTensor;
using gw::DType;
using Inputs = std::vector<AnyTensor>;

/// Normally distributed values, or integers below `limit` if that is given.
struct Input {
  Shape shape;
  std::int64_t limit = 0;
};

struct Case {
  std::string name;
  std::function<AnyTensor(const Inputs&)> op;
  std::vector<Input> inputs;
};

#define OP(...) [=](const Inputs& x) -> AnyTensor { return __VA_ARGS__; }

AnyTensor channels_last(const AnyTensor& nhwc) { return nhwc.permute({0, 3, 1, 2}); }

Case conv(const std::string& name, const Shape& images, const Shape& weight, std::int64_t stride = 1) {
  const gw::ConvOptions options{.stride = stride, .padding = weight[2] / 2, .groups = images[1] / weight[1]};
  return {name, OP(gw::conv2d(x[0], x[1], x[2], options)), {{images}, {weight}, {{weight[0]}}}};
}

Case attention(const std::string& name, const Shape& query, const Shape& key, bool is_causal) {
  return {name,
          OP(gw::scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = is_causal, .enable_gqa = true})),
          {{query}, {key}, {key}}};
}

std::vector<Case> cases() {
  const Input matrix{{4099, 2051}};
  const Input tokens{{8, 1024, 768}};
  const Input images{{32, 64, 56, 56}};
  const Input nhwc{{32, 56, 56, 64}};
  const Input features{{768}};
  const Input channels{{64}};
  return {
      {"broadcast", OP(x[0] * x[1] + x[2]), {tokens, features, {{8, 1, 768}}}},
      {"gelu", OP(gw::gelu(x[0])), {tokens}},
      {"transposed_copy", OP(x[0].t().contiguous()), {matrix}},
      {"cat", OP(gw::cat(x, 1)), {matrix, matrix}},
      {"sum", OP(gw::sum(x[0].abs())), {matrix}},
      {"sum_of_columns", OP(gw::sum(x[0], 0)), {matrix}},
      {"mean_of_images", OP(gw::mean(x[0], {0, 2, 3})), {images}},
      {"amax", OP(gw::amax(x[0], 1)), {matrix}},
      {"var", OP(gw::var(x[0], 1)), {matrix}},
      {"cumsum", OP(gw::cumsum(x[0], 1)), {matrix}},
      {"cumsum_of_one_line", OP(gw::cumsum(x[0], 0)), {{{1'000'003}}}},
      {"sort", OP(gw::sort(x[0], 0).values), {{{1'000'003}}}},
      {"topk", OP(gw::topk(x[0], 50).values), {{{64, 50257}}}},
      {"softmax", OP(gw::softmax(x[0], 1)), {matrix}},
      {"log_softmax_of_columns", OP(gw::log_softmax(x[0], 0)), {matrix}},
      {"cross_entropy", OP(gw::cross_entropy(x[0], x[1].as<std::int64_t>())), {{{256, 50257}}, {{256}, 50257}}},
      {"mse_loss", OP(gw::mse_loss(x[0], x[1])), {matrix, matrix}},
      {"embedding", OP(gw::embedding(x[1].as<std::int64_t>(), x[0])), {{{10007, 768}}, {{8, 1024}, 10007}}},
      {"embedding_of_few", OP(gw::embedding(x[1].as<std::int64_t>(), x[0])), {{{2, 768}}, {{8, 1024}, 2}}},
      {"gather", OP(gw::gather(x[0], 1, x[1].as<std::int64_t>())), {matrix, {{4099, 500}, 2051}}},
      {"scatter_add",
       OP(gw::scatter_add(x[0], 0, x[1].as<std::int64_t>(), x[2])),
       {{{1000, 64}}, {{50'000, 64}, 1000}, {{50'000, 64}}}},
      {"masked_select", OP(gw::masked_select(x[0], x[0] > 1)), {matrix}},
      {"linear", OP(gw::linear(x[0], x[1], x[2])), {tokens, {{3072, 768}}, {{3072}}}},
      {"linear_of_odd_sizes", OP(gw::linear(x[0], x[1], x[2])), {{{255, 767}}, {{10007, 767}}, {{10007}}}},
      {"batched_matmul", OP(gw::matmul(x[0], x[1].transpose(1, 2))), {{{96, 256, 64}}, {{96, 256, 64}}}},
      {"layer_norm", OP(gw::layer_norm(x[0], {768}, x[1], x[2])), {tokens, features, features}},
      {"rms_norm", OP(gw::rms_norm(x[0], {768}, x[1])), {tokens, features}},
      {"group_norm", OP(gw::group_norm(x[0], 8, x[1], x[2])), {images, channels, channels}},
      {"batch_norm", OP(gw::batch_norm(x[0], {}, {}, x[1], x[2], {.training = true})), {images, channels, channels}},
      {"batch_norm_channels_last",
       OP(gw::batch_norm(channels_last(x[0]), {}, {}, x[1], x[2], {.training = true})),
       {nhwc, channels, channels}},
      {"max_pool", OP(gw::max_pool2d(x[0], 3, {.stride = 2, .padding = 1})), {images}},
      {"avg_pool", OP(gw::avg_pool2d(channels_last(x[0]), 2)), {nhwc}},
      {"global_pool", OP(gw::adaptive_avg_pool2d(x[0], 1)), {images}},
      {"bilinear", OP(gw::interpolate(x[0], {.scale_factor = 2, .mode = "bilinear"})), {{{16, 64, 56, 56}}}},
      conv("conv_stem", {16, 3, 224, 224}, {64, 3, 7, 7}, 2),
      conv("conv", images.shape, {64, 64, 3, 3}),
      conv("conv_of_one_channel", {32, 1, 28, 28}, {16, 1, 5, 5}),
      conv("conv_deep", {32, 512, 7, 7}, {512, 512, 3, 3}),
      conv("conv_pointwise", images.shape, {256, 64, 1, 1}, 2),
      conv("conv_depthwise", images.shape, {64, 1, 3, 3}),
      conv("conv_grouped", {32, 128, 28, 28}, {128, 4, 3, 3}),
      {"conv_channels_last", OP(gw::conv2d(channels_last(x[0]), x[1], {}, {.padding = 1})), {nhwc, {{64, 64, 3, 3}}}},
      {"conv_transposed",
       OP(gw::conv_transpose2d(x[0], x[1], {}, {.stride = 2, .padding = 1})),
       {{{32, 128, 28, 28}}, {{128, 64, 4, 4}}}},
      {"conv3d",
       OP(gw::conv3d(x[0], x[1], x[2], {.padding = 1})),
       {{{2, 16, 32, 32, 32}}, {{32, 16, 3, 3, 3}}, {{32}}}},
      {"conv_transposed3d",
       OP(gw::conv_transpose3d(x[0], x[1], {}, {.stride = 2})),
       {{{2, 32, 16, 16, 16}}, {{32, 16, 2, 2, 2}}}},
      {"max_pool3d", OP(gw::max_pool3d(x[0], 2)), {{{2, 16, 32, 32, 32}}}},
      attention("attention", {4, 12, 1024, 64}, {4, 12, 1024, 64}, true),
      attention("attention_of_grouped_heads", {2, 8, 701, 128}, {2, 2, 1031, 128}, false),
      attention("attention_of_one_query", {1, 12, 1, 64}, {1, 12, 900, 64}, false),
  };
}

/// The values are exact in bfloat16, so that every type starts from the same numbers.
AnyTensor draw(const Input& input) {
  if (input.limit > 0) return gw::randint(input.limit, input.shape);
  return gw::cast<gw::bfloat16>(gw::randn(input.shape));
}

AnyTensor converted(const AnyTensor& tensor, DType dtype, gw::Device device) {
  AnyTensor moved = tensor.to(device);
  if (!moved.is_floating_point()) return moved;
  if (dtype == DType::bfloat16) return moved;
  return dtype == DType::float32 ? AnyTensor(moved.cast<float>()) : moved.cast<double>();
}

/// The output, and then the gradient of each floating input.
Inputs results_of(const Case& test, DType dtype, gw::Device device) {
  gw::manual_seed(5);
  Inputs inputs;
  for (const Input& input : test.inputs) {
    inputs.push_back(converted(draw(input), dtype, device));
    if (input.limit == 0) inputs.back().requires_grad_();
  }
  const AnyTensor output = test.op(inputs);
  output.backward(converted(draw({output.shape()}), dtype, device));
  Inputs results{output.detach()};
  for (const AnyTensor& input : inputs) {
    if (input.requires_grad()) results.push_back(input.grad());
  }
  return results;
}

class FullSize : public testing::TestWithParam<Case> {};

TEST_P(FullSize, AgreesWithTheCpuAndRepeatsItsBits) {
  const Inputs expected = results_of(GetParam(), DType::float64, gw::Device::cpu());
  // In bfloat16, the bound allows for the four roundings of an op that is composed of others.
  for (const auto& [dtype, tolerance] : {std::pair(DType::float32, 2e-5), std::pair(DType::bfloat16, 4 * 0x1p-8)}) {
    const Inputs first = results_of(GetParam(), dtype, test_device());
    const Inputs second = results_of(GetParam(), dtype, test_device());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE("result " + std::to_string(i) + " in " + to_string(dtype));
      EXPECT_LE(scaled_error(first[i], expected[i]), tolerance);
      EXPECT_TRUE(gw::equal(first[i], second[i]));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, FullSize, testing::ValuesIn(cases()), [](const auto& row) { return row.param.name; });

/// Each size is at or beside a multiple of 8, or small, or long, since those decide which kernel cuBLAS takes.
TEST(FullSizeProducts, InHalfTypesRoundOnce) {
  gw::manual_seed(5);
  for (const std::int64_t rows : {1, 23, 64, 1000}) {
    for (const std::int64_t depth : {1, 7, 64, 601, 1028, 16384}) {
      for (const std::int64_t columns : {1, 8, 70, 768, 1700}) {
        const AnyTensor x = draw({{rows, depth}}).to(test_device());
        const AnyTensor weight = draw({{columns, depth}}).to(test_device());
        const double spread = std::sqrt(depth);
        const AnyTensor bias = draw({{columns}}).to(test_device()) * spread;
        const auto expected = gw::linear(x.cast<double>(), weight.cast<double>(), bias.cast<double>());
        const auto excess = (gw::linear(x, weight, bias).cast<double>() - expected).abs() - 0x1p-8 * expected.abs();
        EXPECT_LE(excess.amax().item(), 1e-4 * spread) << Shape{rows, depth, columns};
      }
    }
  }
}

/// cuDNN's first choices for such layers are Winograd and FFT engines, which would spread it.
TEST(FullSizeConvolutions, KeepANaNToTheWindowsThatHoldIt) {
  for (const std::int64_t kernel : {3, 5}) {
    const auto weight = gw::ones({128, 128, kernel, kernel}, test_device());
    const auto x = gw::ones({32, 128, 28, 28}, test_device());
    x[1][2][9][10].fill_(not_a_number);
    EXPECT_EQ(gw::conv2d(x, weight, {}, {.padding = kernel / 2}).isnan().sum().item(), 128 * kernel * kernel);
    EXPECT_EQ(gw::conv_transpose2d(x, weight, {}, {.padding = kernel / 2}).isnan().sum().item(), 128 * kernel * kernel);
  }
}

}  // namespace
