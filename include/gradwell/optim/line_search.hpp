// A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6), with PyTorch's constants
// and safeguards, so that it tries the same points.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell::detail {

/// The objective at a distance along the search direction.
struct LinePoint {
  double distance = 0;
  double loss = 0;
  double slope = 0;
  AnyTensor gradient = {};
};

/// The minimum of the cubic through two points, kept from `low` to `high`. Their middle if there is none.
inline double cubic_minimum(const LinePoint& a, const LinePoint& b, double low, double high) {
  const LinePoint& left = a.distance <= b.distance ? a : b;
  const LinePoint& right = a.distance <= b.distance ? b : a;
  const double width = right.distance - left.distance;
  const double d1 = left.slope + right.slope - 3 * (right.loss - left.loss) / width;
  const double d2 = std::sqrt(d1 * d1 - left.slope * right.slope);
  const double minimum = right.distance - width * ((right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2));
  return std::isnan(minimum) ? (low + high) / 2 : std::clamp(minimum, low, high);
}

/// Searches from `start`, trying `distance` first.
/// @param evaluate  Gives the LinePoint at a distance. It is called at most 1 + `retries` times.
/// @param resolution  The search ends when it has the distance to within this.
template <class Evaluate>
LinePoint strong_wolfe(const Evaluate& evaluate, const LinePoint& start, double distance, std::int64_t retries,
                       double resolution) {
  // A NaN counts as too high a loss, so that the search backs away from it.
  const auto probe = [&](double at) {
    LinePoint point = evaluate(at);
    if (std::isnan(point.loss)) point.loss = std::numeric_limits<double>::infinity();
    return point;
  };
  const auto falls_too_little = [&](const LinePoint& point) {
    return point.loss > start.loss + 1e-4 * point.distance * start.slope;
  };
  const auto is_flat = [&](const LinePoint& point) { return std::abs(point.slope) <= -0.9 * start.slope; };

  // Go further until two points enclose an acceptable one.
  LinePoint best = start;
  LinePoint other = probe(distance);
  std::int64_t tries = 0;
  for (;; ++tries) {
    if (tries >= retries) return start.loss <= other.loss ? start : other;
    if (falls_too_little(other) || (tries > 1 && other.loss >= best.loss)) break;
    if (is_flat(other)) return other;
    if (other.slope >= 0) break;
    const double last = other.distance;
    const double next = cubic_minimum(best, other, last + 0.01 * (last - best.distance), 10 * last);
    best = std::exchange(other, probe(next));
  }

  // Narrow them. A second try in a row near an end is moved a tenth of the way in.
  if (best.loss > other.loss) std::swap(best, other);
  for (bool was_near_end = false; tries < retries; ++tries) {
    const double low = std::min(best.distance, other.distance);
    const double high = std::max(best.distance, other.distance);
    if (high - low < resolution) break;
    const double margin = 0.1 * (high - low);
    double next = cubic_minimum(best, other, low, high);
    const bool is_near_end = std::min(high - next, next - low) < margin;
    const bool moves_in = is_near_end && (was_near_end || next >= high || next <= low);
    if (moves_in) next = high - next < next - low ? high - margin : low + margin;
    was_near_end = is_near_end && !moves_in;

    LinePoint point = probe(next);
    if (falls_too_little(point) || point.loss >= best.loss) {
      other = std::move(point);
      if (best.loss > other.loss) std::swap(best, other);
      continue;
    }
    if (is_flat(point)) return point;
    if (point.slope * (other.distance - best.distance) >= 0) other = best;
    best = std::move(point);
  }
  return best;
}

}  // namespace gradwell::detail
