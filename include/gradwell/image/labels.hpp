// A 16-bit or palette image may be a picture, or a segmentation mask whose values are labels. These checks refuse to
// convert one to 8-bit colour if that would lose labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/image/colors.hpp"
#include "gradwell/image/raster.hpp"

namespace gradwell::detail {

inline bool is_16_bit_grey(const Raster& raster) { return raster.bits == 16 && raster.channels == 1; }

inline unsigned largest_sample(const Raster& raster) {
  unsigned largest = 0;
  for (std::int64_t pixel = 0; pixel < raster.width * raster.height; ++pixel) {
    for (int channel = 0; channel < raster.channels; ++channel)
      largest = std::max(largest, raster.sample(pixel, channel));
  }
  return largest;
}

/// Whether the converted image has few enough colours to be a mask, and two stored values map to the same colour. A
/// photograph exceeds the colour limit within its first pixels, so the check is cheap.
inline bool merges_labels(const Raster& raster) {
  constexpr std::size_t most_mask_colors = 32;
  const ByteColors colors(raster, false);
  std::vector<std::pair<Rgba, std::uint64_t>> seen;            // each colour, with the first stored value that gave it
  if (raster.bits == 16) seen.push_back({{0, 0, 0, 255}, 0});  // so that a mask of one label cannot turn into label 0
  const int color_channels = raster.model == ColorModel::rgb ? 3 : 1;
  bool has_merged = false;
  std::uint64_t previous = ~std::uint64_t{0};
  for (std::int64_t pixel = 0; pixel < raster.width * raster.height; ++pixel) {
    std::uint64_t stored = 0;
    for (int channel = 0; channel < color_channels; ++channel) stored = stored << 16U | raster.sample(pixel, channel);
    if (std::exchange(previous, stored) == stored) continue;
    const Rgba color = colors.at(pixel);
    const auto match = std::find_if(seen.begin(), seen.end(), [&](const auto& each) { return each.first == color; });
    if (match != seen.end()) {
      has_merged = has_merged || match->second != stored;
    } else if (seen.emplace_back(color, stored); seen.size() > most_mask_colors) {
      return false;
    }
  }
  return has_merged;
}

inline void refuse_to_lose_labels(const std::string& name, const Raster& raster) {
  const auto refuse = [&](const std::string& cause, const char* loss) {
    fail({name, ": ", cause, ": read_image_as_stored gives the stored values, and .allow_loss = true ", loss});
  };
  if (is_16_bit_grey(raster)) {
    // Pillow clips these at 255, which whitens a picture. The high byte alone would merge labels and depths.
    if (const unsigned largest = largest_sample(raster); largest > 255)
      refuse(join({"its 16-bit values go up to ", largest, ", which no byte holds"}), "keeps the high byte of each");
  } else if (raster.bits == 16 && merges_labels(raster)) {
    refuse("it looks like a 16-bit mask, whose labels 8 bits would merge", "keeps the high byte of each");
  } else if (raster.model == ColorModel::palette && merges_labels(raster)) {
    refuse("it looks like a mask, and its palette gives several labels one colour", "gives the colours");
  }
}

}  // namespace gradwell::detail
