// The image ops along one and three axes, the further modes of interpolation, sampling by a grid, and instance norm.
#include <algorithm>
#include <random>

#include "ops/compile_checks.hpp"
#include "ops/table.hpp"

namespace op_table {
namespace {

namespace nn = gw::nn;

gw::AnyTensor with_indices(const Inputs& x, const gw::ValuesAndIndices<gw::AnyType>& pooled) {
  return flat(x, {pooled.values, pooled.indices});
}

std::vector<Row> volume_window_rows() {
  return {
      Row{"conv3d", OP(gw::conv3d(x[0], x[1], x[2], {.padding = 1}))}
          .refusing({{2, 3, 3}, {1, 2, 3, 3, 3}, {1}}, "[batch, channels, depth, height, width]")
          .refusing({{1, 2, 1, 3, 3}, {1, 2, 4, 3, 3}, {1}}, "a window of (4, 3, 3) is larger"),
      {"conv3d_strided", OP(gw::conv3d(x[0], x[1], x[2], {{2, 1, 3}, {2, 0, 1}, {2, 1, 1}, 2}))},
      {"conv3d_same", OP(gw::conv3d(x[0], x[1], {}, {.padding = "same"}))},
      {"conv_transpose3d", OP(gw::conv_transpose3d(x[0], x[1], x[2], {{3, 2, 1}, {1, 0, 1}, {1, 1, 0}}))},
      {"conv_transpose1d", OP(gw::conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .groups = 2}))},
      {"max_pool1d", OP(with_indices(x, gw::max_pool1d_with_indices(x[0], 3, {2, 1, 1, true})))},
      {"max_pool3d",
       OP(with_indices(x, gw::max_pool3d_with_indices(x[0], {2, 3, 2}, {{1, 2, 3}, {1, 1, 0}, {2, 1, 1}, true})))},
      {"avg_pool1d", OP(gw::avg_pool1d(x[0], 5, {2, 1, true, false}))},
      Row{"avg_pool3d", OP(gw::avg_pool3d(x[0], {3, 2, 2}, {2, {1, 0, 1}, true}))}.refusing({{1, 1, 0, 2, 2}},
                                                                                            "has no pixels"),
      {"avg_pool3d_divisor", OP(gw::avg_pool3d(x[0], 2, {.divisor_override = 3}))},
      {"adaptive_avg_pools", OP(flat(x, {gw::adaptive_avg_pool3d(x[0], {2, 5, 3}), gw::adaptive_avg_pool3d(x[0], 1),
                                         gw::adaptive_avg_pool1d(x[0][0][0], 2)}))},
      {"adaptive_max_pool1d", OP(with_indices(x, gw::adaptive_max_pool1d_with_indices(x[0], 4)))},
      {"adaptive_max_pool2d", OP(with_indices(x, gw::adaptive_max_pool2d_with_indices(x[0], {3, 7})))},
      {"adaptive_max_pool3d", OP(with_indices(x, gw::adaptive_max_pool3d_with_indices(x[0], {2, 3, 2})))},
  };
}

/// Resizes to the options' size, and then by their factor.
Row resizing_row(std::string name, const gw::InterpolateOptions& options) {
  std::replace(name.begin(), name.end(), '-', '_');
  gw::InterpolateOptions to_size = options;
  gw::InterpolateOptions by_factor = options;
  to_size.scale_factor = {};
  by_factor.size = {};
  return {name, [=](const Inputs& x) {
            return flat(x, {gw::interpolate(x[0], to_size), gw::interpolate(x[0], by_factor)});
          }};
}

std::vector<Row> resizing_rows() {
  std::vector<Row> rows{
      resizing_row("volume_corners", {{5, 3, 7}, {1.7, 0.6, 2}, "trilinear", true})
          .refusing({{1, 1, 2, 2}}, "the mode must be"),
      resizing_row("image_nearest_exact", {{7, 3}, {1.2, 1.7}, "nearest-exact"})
          .refusing({{1, 1, 2, 2, 2}}, "or one for each axis, not 2"),
      resizing_row("bicubic", {{7, 3}, {1.2, 1.7}, "bicubic"}).refusing({{1, 1, 2}}, "the mode must be"),
      resizing_row("bicubic_corners", {{7, 3}, {1.2, 1.7}, "bicubic", true}),
      {"recomputed_factor",
       OP(gw::interpolate(x[0], {.scale_factor = 1.7, .mode = "linear", .recompute_scale_factor = true}))},
  };
  for (const std::string mode : {"nearest", "nearest-exact", "trilinear", "area"})
    rows.push_back(resizing_row("volume_" + mode, {{5, 3, 7}, {1.7, 0.6, 2}, mode}));
  for (const std::string mode : {"bilinear", "bicubic"})
    rows.push_back(resizing_row(mode + "_antialias", {{7, 3}, {0.6, 0.3}, mode, false, false, true}));
  return rows;
}

std::vector<Row> sampling_rows() {
  std::vector<Row> rows{
      Row{"affine_grid", OP(gw::affine_grid(x[0], {2, 1, 3, 2}))}.refusing({{2, 3, 4}}, "expected [2, 2, 3]"),
      {"affine_grid_volume", OP(gw::affine_grid(x[0], {2, 1, 2, 3, 4}, {.align_corners = true}))},
  };
  for (const char* mode : {"bilinear", "nearest", "bicubic"}) {
    for (const char* border : {"zeros", "border", "reflection"}) {
      const auto op = [=](const Inputs& x) {
        return flat(
            x, {gw::grid_sample(x[0], x[1], {mode, border}), gw::grid_sample(x[0], 2 * x[1], {mode, border, true})});
      };
      rows.push_back(Row{gw::detail::join({"grid_", mode, "_", border}), op}.refusing({{2, 1, 3, 3}, {1, 2, 2, 2}},
                                                                                      "does not fit the input"));
    }
  }
  return rows;
}

gw::AnyTensor with_running_statistics(const Inputs& x, bool use_input_stats) {
  const gw::AnyTensor mean = like(x, patterned<double>({2}, 3, "mixed"));
  const gw::AnyTensor var = like(x, patterned<double>({2}, 4, "positive"));
  const gw::AnyTensor result = gw::instance_norm(x[0], mean, var, {}, {}, {use_input_stats, 0.3});
  return use_input_stats ? flat(x, {result, mean, var}) : result;
}

template <class... Layers>
gw::AnyTensor through(gw::AnyTensor x, const Layers&... layers) {
  ((x = layers.forward(x)), ...);
  return x;
}

std::vector<Row> volume_layer_rows() {
  return {
      Row{"instance_norm", OP(gw::instance_norm(x[0], {}, {}, x[1], x[2]))}
          .refusing({{2, 3, 1, 1}, {3}, {3}}, "more than one value")
          .refusing({{2, 3, 4}, {2}, {3}}, "instance_norm: the weight [2]"),
      {"instance_norm_tracked", OP(with_running_statistics(x, true))},
      {"instance_norm_eval", OP(with_running_statistics(x, false))},
      {"volume_padding",
       OP(through(x[0], nn::ReflectionPad3d({1, 0, 0, 1, 2, 0}), nn::CircularPad3d({0, 1, 0, 0, 0, 1}),
                  nn::ReplicationPad3d({0, 0, 1, 0, 0, 1}), nn::ConstantPad3d({1, 0, 0, 0, 0, 0}, 0.5),
                  nn::ZeroPad3d({0, 0, 0, 0, 1, -1}), nn::AvgPool3d(2), nn::Upsample({.size = {4, 3, 5}})))},
      {"line_padding", OP(through(x[0], nn::MaxPool1d(2), nn::ReflectionPad1d(2), nn::CircularPad1d({1, 0}),
                                  nn::ConstantPad1d(1, 3), nn::AvgPool1d(2)))},
  };
}

std::vector<Row> volume_rows() {
  std::vector<Row> rows;
  for (const auto& family : {volume_window_rows(), resizing_rows(), sampling_rows(), volume_layer_rows()})
    rows.insert(rows.end(), family.begin(), family.end());
  for (Row& row : rows) row.takes_images = true;
  return rows;
}

using Doubles = gw::Tensor<double>;

/// conv3d as a sum of conv2d over the taps along the depth.
Doubles by_layers(const Doubles& x, const Doubles& weight, const gw::ConvOptionsOf<gw::Size3>& how) {
  const Doubles padded = gw::pad(x, {0, 0, 0, 0, how.padding.depth, how.padding.depth});
  const std::int64_t reach = (weight.size(2) - 1) * how.dilation.depth;
  const gw::ConvOptions flat_options{{how.stride.height, how.stride.width},
                                     {how.padding.height, how.padding.width},
                                     {how.dilation.height, how.dilation.width},
                                     how.groups};
  Doubles total;
  for (std::int64_t tap = 0; tap < weight.size(2); ++tap) {
    const std::int64_t first = tap * how.dilation.depth;
    const Doubles layers = padded.slice(2, first, first + padded.size(2) - reach, how.stride.depth).transpose(1, 2);
    const Doubles part = gw::conv2d(layers.flatten(0, 1), weight.select(2, tap), {}, flat_options);
    total = tap == 0 ? part : total + part;
  }
  return total.reshape({x.size(0), -1, total.size(1), total.size(2), total.size(3)}).transpose(1, 2);
}

/// All three passes in float.
void check_by_layers(const Doubles& x, const Doubles& weight, const gw::ConvOptionsOf<gw::Size3>& how) {
  SCOPED_TRACE(gw::detail::join({x.shape(), weight.shape(), how.stride, gw::Size3(how.padding), how.dilation}));
  const std::vector<Doubles> exact{x.detach().requires_grad_(), weight.detach().requires_grad_()};
  const std::vector<gw::Tensor<float>> given{gw::cast<float>(x).requires_grad_(),
                                             gw::cast<float>(weight).requires_grad_()};
  const Doubles expected = by_layers(exact[0], exact[1], how);
  const gw::Tensor<float> result = gw::conv3d(given[0], given[1], {}, how);
  ASSERT_EQ(result.shape(), expected.shape());
  const Doubles seed = gw::randn<double>(expected.shape());
  expected.backward(seed);
  result.backward(gw::cast<float>(seed));
  const auto is_near = [](const gw::Tensor<float>& found, const Doubles& wanted) {
    return (gw::cast<double>(found) - wanted).abs().max().item() <= 2e-5 * wanted.abs().max().item();
  };
  EXPECT_TRUE(is_near(result, expected));
  EXPECT_TRUE(is_near(given[0].grad(), exact[0].grad()));
  EXPECT_TRUE(is_near(given[1].grad(), exact[1].grad()));
}

TEST(Conv3d, IsASumOfConv2dOverItsLayers) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "it is about the CPU's kernels";
  const Threads threads(3);
  gw::manual_seed(3);
  std::mt19937 engine(3);
  const auto from = [&](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine() % (high - low + 1));
  };
  for (int i = 0; i < 36; ++i) {
    // Every third has a filter that Winograd's transforms take, and every sixth is depthwise.
    const bool is_plain = i % 3 == 0;
    const auto sizes = [&](std::int64_t low, std::int64_t high, std::int64_t plain) {
      return gw::Size3{from(low, high), is_plain ? plain : from(low, high), is_plain ? plain : from(low, high)};
    };
    const gw::ConvOptionsOf<gw::Size3> how{sizes(1, 3, 1), sizes(0, 2, 1), sizes(1, 2, 1),
                                           i % 6 == 1 ? 18 : from(1, 2)};
    const gw::Size3 kernel = sizes(1, 4, 3);
    const std::int64_t inputs = i % 6 == 1 ? 1 : from(is_plain ? 16 : 1, 24);
    const std::int64_t outputs = i % 6 == 1 ? 1 : from(is_plain ? 16 : 1, 24);
    check_by_layers(gw::randn<double>({from(1, 3), how.groups * inputs, from(7, 9), from(7, 12), from(7, 12)}),
                    gw::randn<double>({how.groups * outputs, inputs, kernel.depth, kernel.height, kernel.width}), how);
  }
}

TEST(Conv3d, KeepsANaNWithinItsWindows) {
  if (!test_device().is_cpu()) GTEST_SKIP() << "it is about Winograd's transforms";
  const auto x = gw::randn({3, 16, 12, 12, 12});
  const auto weight = gw::randn({16, 16, 3, 3, 3});
  const auto clean = gw::conv3d(x, weight, {}, {.padding = 1});
  x[1][2][10][5][5].fill_(not_a_number);
  const auto spoiled = gw::conv3d(x, weight, {}, {.padding = 1});
  EXPECT_EQ(gw::isnan(spoiled).sum().item(), 16 * 27);
  EXPECT_LT(gw::where(gw::isnan(spoiled), 0, spoiled - clean).abs().max().item(), 1e-3);
}

TEST(VolumeLayers, HavePyTorchsStateAndOrderInMemory) {
  nn::Sequential model{nn::Conv3d(2, 4, {3, 1, 3}, {.padding = "same", .padding_mode = "circular"}),
                       nn::BatchNorm3d(4),
                       nn::ReLU(),
                       nn::MaxPool3d(2),
                       nn::ConvTranspose3d(4, 3, 2, {.stride = 2, .bias = false}),
                       nn::InstanceNorm3d(3),
                       nn::InstanceNorm3d(3, {.track_running_stats = true})};
  model.to(test_device());
  const auto y = model(gw::randn({2, 2, 4, 2, 6}, test_device()));
  EXPECT_EQ(y.view({2, -1}).shape(), (gw::Shape{2, 3 * 4 * 2 * 6}));
  const gw::StateDict state = model.state_dict();
  EXPECT_EQ(state.size(), 11);
  EXPECT_EQ(state.at("4.weight").shape(), (gw::Shape{4, 3, 2, 2, 2}));
  EXPECT_HOLDS(state.get<std::int64_t>("1.num_batches_tracked"), {1});
  EXPECT_HOLDS(state.get<std::int64_t>("6.num_batches_tracked"), {0});
  EXPECT_FAILS("BatchNorm3d: the input must be [batch, 3, depth, height, width]", nn::BatchNorm3d(3)(y[0]));
  EXPECT_FAILS("ZeroPad3d: expected 1 or 6 amounts", nn::ZeroPad3d({1, 2, 3, 4}));
}

TEST(VolumeLayers, CompileForTrainingAndForInference) {
  using namespace compile_test;
  gw::manual_seed(0);
  nn::Sequential model{nn::Conv3d(2, 4, 3, {.padding = 1}),
                       nn::BatchNorm3d(4),
                       nn::ReLU(),
                       nn::MaxPool3d(2),
                       nn::ConvTranspose3d(4, 3, 2, {.stride = 2}),
                       nn::BatchNorm3d(3),
                       nn::SiLU(),
                       nn::InstanceNorm3d(3, {.affine = true}),
                       nn::SiLU()};
  model.to(test_device());
  const Shape shape{2, 2, 2, 4, 2};
  const Unary gradient = [&](const Floats& x) {
    return gw::grad(model(x).square().mean(), model[0].as<nn::Conv3d<>>().weight)[0];
  };
  expect_as_eager(compiled(gradient), gradient, shape);
  // Now each batch norm is folded into the convolution before it.
  model.eval();
  const gw::NoGrad no_grad;
  const Unary forward = [&](const Floats& x) { return model(x); };
  expect_as_eager(compiled(forward, as_static), forward, shape);
}

TEST(VolumeLayers, DropWholeChannels) {
  gw::manual_seed(0);
  const auto ones = gw::ones({40, 2, 1, 3}, test_device());
  // Neither input has a batch.
  for (const auto& kept : {gw::dropout3d(ones).flatten(1), gw::dropout1d(ones.flatten(1))}) {
    EXPECT_TRUE(gw::equal(kept.amax(1), kept.amin(1)));
    EXPECT_HOLDS(gw::stack({kept.min(), kept.max()}), {0, 2});
  }
  EXPECT_FAILS("dropout1d: the input must be [batch, channels, length]", gw::dropout1d(ones));
}

TEST(AdaptiveMaxPool, PicksTheFirstOfEqualValuesAndAnyNaN) {
  std::vector<double> values(160, 1);
  values[21] = values[3] = values[19] = 2;
  values[70] = not_a_number;
  std::fill_n(values.begin() + 80, 40, -inf);
  values[141] = inf;
  const auto [largest, indices] =
      gw::adaptive_max_pool1d_with_indices(gw::tensor<float>(values, {1, 160}, test_device()), 4);
  EXPECT_HOLDS(largest, {2, not_a_number, -inf, inf});
  EXPECT_HOLDS(indices, {3, 70, 80, 141});
}

TEST(GridSample, TakesAnyCoordinate) {
  const auto image = gw::tensor<float>({1, 2, 3, 4}, {1, 1, 2, 2}, test_device());
  const auto grid =
      gw::tensor<float>(std::vector<double>{1e30, -1e30, -inf, inf, not_a_number, 0}, {1, 1, 3, 2}, test_device());
  for (const char* mode : {"nearest", "bilinear", "bicubic"}) {
    EXPECT_HOLDS(gw::grid_sample(image, grid, {mode}), {0, 0, not_a_number});
    EXPECT_HOLDS(gw::grid_sample(image, grid, {mode, "border"}), {2, 3, not_a_number});
    EXPECT_HOLDS(gw::isnan(gw::grid_sample(image, grid, {mode, "reflection"})), {0, 1, 1});
  }
}

}  // namespace

TABLE_FAMILY(Volumes, "volumes.txt", volume_rows());

}  // namespace op_table
