// The operators on boxes, which object detectors end with. Their choices are made on the host.
#pragma once

#include <numeric>

#include "gradwell/onnx/operators/shapes.hpp"

namespace gradwell::detail::onnx {

inline void run_non_max_suppression(Call& call) {
  const Shape n = call.peek(1).shape();
  if (n.ndim() != 3 || call.peek(0).shape() != Shape{n[0], n[2], 4})
    fail({"the boxes ", call.peek(0).shape(), " do not fit the scores ", n});
  const std::int64_t most = call.has(2) ? call.one_int(2) : 0;
  const auto most_overlap = static_cast<float>(call.has(3) ? call.one_real(3) : 0);
  const double least_score = call.has(4) ? call.one_real(4) : -infinity;
  const std::vector<float> corners = call.read<float>(call.value(0));
  const std::vector<float> all_scores = call.read<float>(call.value(1));
  const bool is_centred = call.flag("center_point_box");
  const auto span = [&](std::int64_t box, int axis) -> std::pair<float, float> {
    const float first = corners[static_cast<std::size_t>(box * 4 + axis)];
    const float second = corners[static_cast<std::size_t>(box * 4 + axis + 2)];
    if (is_centred) return {first - second / 2, first + second / 2};
    return std::minmax(first, second);
  };
  const auto shared_area = [&](std::int64_t a, std::int64_t b) {
    float area = 1;
    for (const int axis : {0, 1})
      area *= std::max(
          std::min(span(a, axis).second, span(b, axis).second) - std::max(span(a, axis).first, span(b, axis).first),
          0.0F);
    return area;
  };
  Ints chosen;
  for (std::int64_t row = 0; row < n[0] * n[1]; ++row) {
    const float* const scores = all_scores.data() + row * n[2];
    const std::int64_t first = row / n[1] * n[2];
    Ints order;
    for (std::int64_t box = 0; box < n[2]; ++box) {
      if (scores[box] > least_score) order.push_back(box);
    }
    std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) { return scores[a] > scores[b]; });
    Ints kept;
    for (auto box = order.begin(); box != order.end() && std::ssize(kept) < most; ++box) {
      const std::int64_t own = first + *box;
      const auto hides = [&](std::int64_t other) {
        const float shared = shared_area(own, other);
        return shared / (shared_area(own, own) + shared_area(other, other) - shared) > most_overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(own);
      chosen.insert(chosen.end(), {row / n[1], row % n[1], *box});
    }
  }
  call.give(tensor(chosen, {chosen.size() / 3, 3}, call.device));
}

/// The two inputs and their weights for each sample along one axis of a region: [bins, samples, 2].
inline std::pair<Indices, Tensor<double>> region_taps(const Call& call, double start, double end, std::int64_t bins,
                                                      std::int64_t size) {
  const bool is_centred = call.node.opset >= 16 && call.choice("coordinate_transformation_mode",
                                                               {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const double scale = call.number("spatial_scale", 1);
  const double bin =
      (is_centred ? (end - start) * scale : std::max((end - start) * scale, 1.0)) / static_cast<double>(bins);
  const double samples = call.integer("sampling_ratio", 0) > 0 ? static_cast<double>(call.positive("sampling_ratio"))
                                                               : std::max(std::ceil(bin), 1.0);
  const auto places = (arange<double>(static_cast<double>(bins) * samples) + 0.5) * (bin / samples) +
                      (start * scale - (is_centred ? 0.5 : 0));
  const auto inside = clamp(places, 0, size - 1);
  const auto lower = floor(inside);
  const auto weights =
      stack({1 - (inside - lower), inside - lower}, 1) * unsqueeze(cast<double>((places >= -1) & (places <= size)), 1);
  return {flatten(cast<std::int64_t>(stack({lower, clamp_max(lower + 1, size - 1)}, 1))).to(call.device),
          reshape(weights, {bins, -1, 2}).to(call.device)};
}

inline void run_roi_align(Call& call) {
  const AnyTensor& x = call[0];
  const std::int64_t height = call.has("output_height") ? call.positive("output_height") : 1;
  const std::int64_t width = call.has("output_width") ? call.positive("output_width") : 1;
  const std::vector<double> boxes = call.reals(1);
  std::vector<AnyTensor> regions{x.new_zeros({0, x.size(1), height, width})};
  for (std::size_t at = 0; const std::int64_t image : call.ints(2)) {
    const auto [rows, row_weights] = region_taps(call, boxes.at(at + 1), boxes.at(at + 3), height, x.size(2));
    const auto [columns, column_weights] = region_taps(call, boxes[at], boxes[at + 2], width, x.size(3));
    const AnyTensor weights = in(x.dtype(), outer(flatten(row_weights), flatten(column_weights)));
    const AnyTensor terms = reshape(index_select(index_select(narrow(x, 0, image, 1), 2, rows), 3, columns) * weights,
                                    {1, x.size(1), height, rows.numel() / height, width, columns.numel() / width});
    const bool is_mean = call.choice("mode", {"avg", "max"}) == "avg";
    regions.push_back(is_mean ? mean(terms, {3, 5}) * 4 : amax(terms, {3, 5}));
    at += 4;
  }
  call.give(cat(regions));
}

inline Operators detection_operators() {
  return {
      {"NonMaxSuppression", {&run_non_max_suppression, "center_point_box", 0, inputs<2, 3, 4>}},
      {"RoiAlign",
       {&run_roi_align, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
        0, inputs<1>}},
  };
}

}  // namespace gradwell::detail::onnx
