// Convolution, pooling, interpolation and norms: chosen cases, and then seeded random ones.
#include <algorithm>
#include <random>

#include "ops/image_reference.hpp"
#include "ops/table.hpp"

namespace op_table {
namespace {

using reference::Pair;
using reference::Sliding;

gw::Size2 sized(Pair pair) { return {pair[0], pair[1]}; }

Array rectified(const Array& input) { return EACH(std::fmax(x[0], 0))({input}); }

Row conv_row(const std::string& name, const Sliding& how, const std::vector<Sample>& samples, bool relu = false) {
  const gw::ConvOptions options{sized(how.stride), sized(how.padding), sized(how.dilation), how.groups};
  return {"conv2d_" + name, [=](const Inputs& x) { return gw::detail::convolve(x[0], x[1], x[2], options, 2, relu); },
          [=](const Arrays& x) {
            return relu ? rectified(reference::convolve(x, how, false)) : reference::convolve(x, how, false);
          },
          samples};
}

Row transposed_row(const std::string& name, const Sliding& how, const std::vector<Sample>& samples) {
  const gw::ConvTransposeOptions options{sized(how.stride), sized(how.padding), sized(how.output_padding), how.groups,
                                         sized(how.dilation)};
  return {"conv_transpose2d_" + name, [=](const Inputs& x) { return gw::conv_transpose2d(x[0], x[1], x[2], options); },
          [=](const Arrays& x) { return reference::convolve(x, how, true); }, samples};
}

Row max_pool_row(const std::string& name, Pair kernel, const Sliding& how, bool ceil_mode,
                 const std::vector<Sample>& samples) {
  const gw::MaxPoolOptions options{sized(how.stride), sized(how.padding), sized(how.dilation), ceil_mode};
  const auto largest = [](const Values& x, double /*count*/) { return *std::max_element(x.begin(), x.end()); };
  return {"max_pool2d_" + name, [=](const Inputs& x) { return gw::max_pool2d(x[0], sized(kernel), options); },
          [=](const Arrays& x) { return reference::pool(x[0], kernel, how, ceil_mode, largest); }, samples};
}

Row avg_pool_row(const std::string& name, Pair kernel, const Sliding& how, bool ceil_mode, bool counts_padding,
                 const std::vector<Sample>& samples) {
  const gw::AvgPoolOptions options{sized(how.stride), sized(how.padding), ceil_mode, counts_padding};
  const auto mean = [=](const Values& x, double count) {
    return counts_padding ? reference::sum(x) / count : reference::mean(x);
  };
  return {"avg_pool2d_" + name, [=](const Inputs& x) { return gw::avg_pool2d(x[0], sized(kernel), options); },
          [=](const Arrays& x) { return reference::pool(x[0], kernel, how, ceil_mode, mean); }, samples};
}

Sample filtered(const Index& input, std::int64_t outputs, Pair kernel, std::int64_t groups = 1) {
  return {input, {outputs, input[1] / groups, kernel[0], kernel[1]}, {outputs}};
}

std::vector<Row> convolution_rows() {
  const Sliding padded{.padding = {1, 1}};
  return {
      conv_row("padded", padded,
               {filtered({1, 2, 3, 4}, 2, {3, 3}), filtered({0, 2, 3, 4}, 2, {3, 3}), filtered({2, 1, 1, 1}, 1, {3, 3}),
                filtered({2, 3, 20, 21}, 70, {3, 3})}),
      conv_row("pointwise", {.stride = {2, 2}},
               {filtered({2, 600, 5, 4}, 67, {1, 1}), filtered({1, 2, 3, 2100}, 9, {1, 1})}),
      conv_row("winograd", padded, {filtered({3, 24, 18, 21}, 20, {3, 3}), filtered({1, 33, 6, 150}, 70, {3, 3})}),
      conv_row("winograd_grouped", {.padding = {0, 3}, .groups = 2}, {filtered({3, 48, 18, 15}, 42, {3, 3}, 2)}, true),
      conv_row("relu", {}, {filtered({1, 2, 3, 3}, 2, {2, 2}), filtered({1, 140, 7, 8}, 64, {2, 2})}, true),
      conv_row("strided", {{2, 3}, {1, 2}, {2, 1}},
               {filtered({1, 2, 4, 4}, 2, {2, 2}), filtered({2, 5, 9, 8}, 19, {3, 2})}),
      conv_row("grouped", {.stride = {2, 2}, .groups = 2},
               {filtered({1, 4, 3, 3}, 2, {2, 2}, 2), filtered({2, 2, 7, 6}, 36, {3, 3}, 2)}),
      conv_row("depthwise", {{2, 2}, {1, 1}, {1, 1}, 19},
               {filtered({2, 19, 17, 6}, 19, {3, 3}, 19), filtered({1, 19, 4, 4}, 38, {3, 3}, 19)}),
      conv_row("depthwise_wide", {.padding = {2, 2}, .groups = 70}, {filtered({3, 70, 9, 11}, 70, {5, 5}, 70)}),
      conv_row("depthwise_sliding", {.padding = {1, 3}, .groups = 21}, {filtered({2, 21, 4, 19}, 21, {2, 7}, 21)},
               true),
      conv_row("depthwise_dilated", {{1, 2}, {0, 1}, {2, 2}, 5}, {filtered({1, 5, 6, 25}, 5, {2, 3}, 5)}),
      // Row-major, these go plane by plane.
      conv_row("planes", {.padding = {1, 2}, .groups = 9},
               {filtered({2, 9, 11, 21}, 9, {4, 3}, 9), filtered({1, 9, 70, 130}, 9, {3, 5}, 9)}, true),
      conv_row("planes_unpadded", {.dilation = {2, 3}, .groups = 3}, {filtered({2, 3, 13, 25}, 3, {3, 2}, 3)}),
      conv_row("planes_halved", {{2, 2}, {1, 1}, {1, 1}, 17},
               {filtered({2, 17, 18, 33}, 17, {3, 3}, 17), filtered({1, 17, 17, 36}, 17, {2, 1}, 17)}),
      conv_row("planes_pointwise", {.stride = {2, 2}, .groups = 2}, {filtered({2, 2, 17, 35}, 2, {1, 1}, 2)}),
      conv_row("planes_strided", {{2, 3}, {9, 4}, {2, 2}, 10}, {filtered({1, 10, 3, 50}, 10, {3, 4}, 10)}),
      conv_row("planes_long", {.padding = {3, 2}, .groups = 2},
               {filtered({2, 2, 37, 23}, 2, {7, 5}, 2), filtered({1, 2, 19, 20}, 2, {12, 3}, 2)}),
      conv_row("few_outputs", {.padding = {1, 2}},
               {filtered({3, 9, 21, 40}, 3, {3, 4}), filtered({1, 4, 2, 2500}, 7, {1, 5})}, true),
      conv_row("few_outputs_strided", {{2, 2}, {3, 1}, {1, 3}}, {filtered({2, 11, 33, 70}, 5, {5, 3})}),
      conv_row("few_outputs_sparse", {{3, 3}, {0, 1}}, {filtered({2, 6, 40, 50}, 1, {2, 4})}),
      conv_row("few_planes", {.groups = 2}, {filtered({2, 6, 9, 30}, 40, {1, 2}, 2)}),
      conv_row("lines", {.padding = {0, 1}},
               {filtered({2, 70, 1, 403}, 75, {1, 3}), filtered({3, 64, 5, 38}, 48, {1, 3})}, true),
      conv_row("lines_dilated", {.padding = {0, 9}, .dilation = {1, 7}}, {filtered({2, 48, 1, 500}, 48, {1, 3})}),
      conv_row("by_tap_rows", {.padding = {3, 5}, .dilation = {1, 2}},
               {filtered({3, 12, 6, 15}, 32, {7, 6}), filtered({2, 20, 4, 3}, 16, {7, 6})}),
      conv_row("in_place", {.dilation = {1, 2}},
               {filtered({3, 16, 9, 14}, 32, {1, 1}), filtered({1, 64, 3, 70}, 16, {2, 2})}),
      conv_row("by_taps", {.padding = {3, 2}},
               {filtered({3, 40, 5, 4}, 70, {7, 5}), filtered({1, 33, 4, 1}, 8, {7, 5})}, true),
      conv_row("by_taps_strided", {{2, 1}, {3, 6}, {1, 2}, 2}, {filtered({2, 64, 5, 7}, 66, {5, 3}, 2)}),
      conv_row("by_taps_long", {.padding = {1, 0}}, {filtered({1, 48, 1, 1100}, 8, {3, 2})}),
      conv_row("by_taps_tall", {.padding = {1, 1}}, {filtered({1, 48, 1100, 1}, 8, {2, 3})}),
      Row{"conv2d_same", OP(gw::conv2d(x[0], x[1], {}, {.padding = "same", .dilation = {3, 1}}))}
          .refusing({{1, 2, 5, 5}, {1, 3, 2, 2}}, "has 2 channels")
          .refusing({{5, 5}, {1, 1, 2, 2}}, "the input must be"),
      Row{"conv1d", OP(gw::conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 2, .dilation = 2, .groups = 2}))}
          .refusing({{1, 4, 9}, {3, 2, 3}, {3}}, "does not divide into 2 groups")
          .refusing({{1, 4, 9}, {2, 2, 3}, {3}}, "the bias [3]")
          .refusing({{1, 4, 1}, {2, 2, 9}, {2}}, "is larger than the input"),
      transposed_row("strided", {{2, 2}, {1, 1}, {1, 1}, 2, {1, 0}},
                     {{{1, 2, 2, 2}, {2, 1, 4, 3}, {2}}, {{2, 20, 5, 6}, {20, 17, 1, 3}, {34}}}),
      transposed_row("by_taps", {{2, 1}, {0, 5}}, {{{2, 40, 2, 9}, {40, 16, 7, 4}, {16}}}),
      transposed_row("dilated", {{1, 1}, {0, 3}, {3, 3}, 1, {2, 2}}, {{{1, 2, 2, 3}, {2, 1, 2, 3}, {1}}}),
  };
}

std::vector<Row> pooling_rows() {
  const std::vector<Sample> images{{{1, 2, 4, 5}}, {{0, 2, 4, 5}}, {{2, 1, 3, 3}}, {{3, 19, 21, 30}}};
  std::vector<Row> rows{
      max_pool_row("plain", {2, 2}, {{2, 2}}, false, images),
      max_pool_row("ceil", {3, 2}, {{2, 3}, {1, 1}, {1, 2}}, true, images),
      Row{"max_pool2d_indices",
          [](const Inputs& x) {
            const auto [values, indices] = gw::max_pool2d_with_indices(x[0], 3, {.stride = 2, .padding = 1});
            return flat(x, {values, indices});
          }}
          .refusing({{4, 4}}, "the input must be"),
      avg_pool_row("plain", {2, 2}, {{2, 2}}, false, true, images),
      avg_pool_row("ceil", {3, 2}, {{2, 3}, {1, 1}}, true, true, images),
      avg_pool_row("unpadded", {3, 3}, {{2, 2}, {1, 1}}, true, false, images),
      Row{"avg_pool2d_divisor", OP(gw::avg_pool2d(x[0], 2, {.divisor_override = 3}))}.refusing(
          {{1, 1, 1, 1}}, "is larger than the input"),
      Row{"adaptive_avg_pool2d", OP(flat(x, {gw::adaptive_avg_pool2d(x[0], {3, 7}), gw::adaptive_avg_pool2d(x[0], 1)}))}
          .refusing({{1, 1, 0, 2}}, "has no pixels"),
  };
  const auto add = [&](const std::string& name, const gw::InterpolateOptions& options) {
    rows.push_back({name, [=](const Inputs& x) { return gw::interpolate(x[0], options); }});
  };
  for (const std::string mode : {"nearest", "bilinear", "area"}) {
    add(mode + "_to_size", {.size = {7, 3}, .mode = mode});
    add(mode + "_by_factor", {.scale_factor = {0.6, 1.7}, .mode = mode});
  }
  add("bilinear_corners", {.scale_factor = 2, .mode = "bilinear", .align_corners = true});
  add("interpolate_lines", {.size = 7, .mode = "linear"});
  return rows;
}

/// Normalizes each row of x[0], or each of a sample's two groups of channels. Then scales by x[1] and adds x[2].
Array standardized(const Arrays& x, bool by_groups, bool centers) {
  Array result = x[0];
  const std::size_t weights = x[1].values.size();
  const std::size_t length = by_groups ? result.values.size() / x[0].shape[0] / 2 : weights;
  for (std::size_t first = 0; first < result.values.size(); first += length) {
    double mean = 0;
    double variance = 0;
    for (std::size_t i = first; centers && i < first + length; ++i)
      mean += x[0].values[i] / static_cast<double>(length);
    for (std::size_t i = first; i < first + length; ++i)
      variance += std::pow(x[0].values[i] - mean, 2) / static_cast<double>(length);
    for (std::size_t i = first; i < first + length; ++i) {
      const std::size_t place = (by_groups ? i / (2 * length / weights) : i) % weights;
      result.values[i] = (x[0].values[i] - mean) / std::sqrt(variance + 1e-5) * x[1].values[place] + x[2].values[place];
    }
  }
  return result;
}

std::vector<Row> norm_rows() {
  std::vector<Sample> channels;
  for (const Index& shape :
       std::vector<Index>{{2, 3, 2, 3}, {0, 2, 3}, {1, 1, 5}, {2, 2, 4200}, {2, 300, 3, 2}, {3, 24, 23, 21}}) {
    channels.push_back({shape, {shape[1]}, {shape[1]}});
  }
  std::vector<Sample> groups;
  for (const Index& shape : std::vector<Index>{{2, 4, 2, 3}, {3, 6}, {1, 2, 4200}, {1, 20, 31, 37}, {14, 6, 20, 21}})
    groups.push_back({shape, {shape[1]}, {shape[1]}});
  std::vector<Sample> rows;
  for (const Index& shape : std::vector<Index>{{2, 3}, {2, 3, 17}, {2, 4200}, {600, 45}})
    rows.push_back({shape, {shape.back()}, {shape.back()}});
  return {
      {"group_norm_sizes", OP(gw::group_norm(x[0], 2, x[1], x[2])),
       [](const Arrays& x) { return standardized(x, true, true); }, groups},
      {"layer_norm_sizes", OP(gw::layer_norm(x[0], x[1].shape(), x[1], x[2])),
       [](const Arrays& x) { return standardized(x, false, true); }, rows},
      {"rms_norm_sizes", OP(gw::rms_norm(x[0], x[1].shape(), x[1], {.eps = 1e-5}) + x[2]),
       [](const Arrays& x) { return standardized(x, false, false); }, rows},
      Row{"batch_norm", OP(gw::batch_norm(x[0], {}, {}, x[1], x[2], {.training = true})), reference::batch_norm,
          channels}
          .refusing({{1, 3}, {3}, {3}}, "more than one value per channel")
          .refusing({{2, 3}, {4}, {3}}, "the weight [4]"),
      {"batch_norm_relu",
       OP(gw::detail::batch_norm_layer<gw::AnyType>(x[0], {}, {}, x[1], x[2], {.training = true}, true)),
       [](const Arrays& x) { return rectified(reference::batch_norm(x)); }, channels},
      {"batch_norm_eval", OP(gw::batch_norm(x[0], like(x, patterned<double>({3}, 3, "mixed")),
                                            like(x, patterned<double>({3}, 4, "positive")), x[1], x[2], {.eps = 0.1}))},
      Row{"layer_norm", OP(gw::layer_norm(x[0], x[1].shape(), x[1], x[2]))}.refusing({{2, 3}, {4}, {4}},
                                                                                     "does not end in"),
      {"layer_norm_plain", OP(gw::layer_norm(x[0], {4}, {}, {}, {.eps = 0.1}))},
      Row{"group_norm", OP(gw::group_norm(x[0], 2, x[1], x[2]))}.refusing({{2, 3}, {3}, {3}}, "divide into 2 groups"),
  };
}

std::vector<Row> random_window_rows() {
  std::mt19937 engine(11);
  const auto from = [&](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine() % (high - low + 1));
  };
  const auto pair = [&](std::int64_t low, std::int64_t high) { return Pair{from(low, high), from(low, high)}; };
  std::vector<Row> rows;
  for (int i = 0; i < 24; ++i) {
    const std::string name = "random" + std::to_string(i);
    const Pair kernel = pair(1, 4);
    Sliding how{pair(1, 3), pair(0, 3), pair(1, 3), from(1, 3)};
    const Index image{from(1, 3), how.groups * from(1, 9), from(10, 13), from(10, 16)};
    const std::int64_t outputs = how.groups * from(1, i % 4 == 0 ? 40 : 10);
    if (i % 3 != 0) {
      rows.push_back(conv_row(name, how, {filtered(image, outputs, kernel, how.groups)}));
      continue;
    }
    how.output_padding = {from(1, how.stride[0]) - 1, from(1, how.dilation[1]) - 1};
    rows.push_back(
        transposed_row(name, how, {{image, {image[1], outputs / how.groups, kernel[0], kernel[1]}, {outputs}}}));
    how.padding = {from(0, kernel[0] / 2), from(0, kernel[1] / 2)};
    rows.push_back(max_pool_row(name, kernel, how, i % 2 == 0, {{image}}));
    how.dilation = {1, 1};
    rows.push_back(avg_pool_row(name, kernel, how, i % 2 == 0, i % 4 < 2, {{image}}));
  }
  return rows;
}

}  // namespace

std::vector<Row> image_rows() {
  std::vector<Row> rows;
  for (const auto& family : {convolution_rows(), pooling_rows(), norm_rows(), random_window_rows()})
    rows.insert(rows.end(), family.begin(), family.end());
  for (Row& row : rows) row.takes_images = true;
  return rows;
}

TABLE_FAMILY(Images, "ops.txt", image_rows());

}  // namespace op_table
