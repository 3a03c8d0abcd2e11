// Converts stored samples to 8-bit grey or RGB, with or without alpha, by the arithmetic of Pillow's `convert`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "gradwell/image/raster.hpp"

namespace gradwell::detail {

class ByteColors {
 public:
  /// @param keeps_low_byte  Reduce 16-bit samples to their low byte instead of their high byte.
  ByteColors(const Raster& raster, bool keeps_low_byte) : raster_(raster), shift_(keeps_low_byte ? 0 : 8) {}

  /// @param pixel  Counted from the top left, row by row.
  [[nodiscard]] Rgba at(std::int64_t pixel) const {
    std::array<unsigned, 4> stored{};
    for (int channel = 0; channel < raster_.channels; ++channel) stored[channel] = raster_.sample(pixel, channel);
    if (raster_.model == ColorModel::palette)
      return stored[0] < raster_.palette.size() ? raster_.palette[stored[0]] : Rgba{0, 0, 0, 255};
    if (raster_.model == ColorModel::cmyk) {
      const unsigned white = 255 - stored[3];
      const auto light = [white](unsigned ink) { return static_cast<std::uint8_t>(white - (ink * white + 127) / 255); };
      return {light(stored[0]), light(stored[1]), light(stored[2]), 255};
    }
    if (raster_.model == ColorModel::grey) stored = {stored[0], stored[0], stored[0], stored[1]};
    Rgba color{byte_of(stored[0]), byte_of(stored[1]), byte_of(stored[2]), 255};
    if (raster_.channels % 2 == 0) color[3] = byte_of(stored[3]);
    if (raster_.transparent_color == std::array{stored[0], stored[1], stored[2]}) color[3] = 0;
    return color;
  }

  /// Row `y`, as [width, channels]. The pointer is valid until the next call.
  const std::uint8_t* row(std::int64_t y, int channels) {
    const bool is_plain = raster_.bits == 8 && (raster_.model == ColorModel::grey || raster_.model == ColorModel::rgb);
    if (is_plain && channels == raster_.channels) return raster_.row(y);
    row_.resize(raster_.width * channels);
    if (is_plain && channels % 2 == 1) {  // the common cases, which need no alpha
      const std::uint8_t* const from = raster_.row(y);
      const std::int64_t step = raster_.channels;
      const std::int64_t next = raster_.model == ColorModel::rgb ? 1 : 0;
      fill_row(channels, [=](std::int64_t x) {
        return Rgba{from[x * step], from[x * step + next], from[x * step + 2 * next], 255};
      });
    } else {
      fill_row(channels, [&](std::int64_t x) { return at(y * raster_.width + x); });
    }
    return row_.data();
  }

 private:
  /// ITU-R BT.601's weights, in 16-bit fixed point.
  static std::uint8_t luma(const Rgba& color) {
    return (color[0] * 19595 + color[1] * 38470 + color[2] * 7471 + 32768) >> 16;
  }

  [[nodiscard]] std::uint8_t byte_of(unsigned sample) const {
    return raster_.bits == 16  ? sample >> shift_
           : raster_.bits == 8 ? sample
                               : sample * 255 / ((1U << raster_.bits) - 1);
  }

  template <class ColorAt>
  void fill_row(int channels, const ColorAt& color_at) {
    std::uint8_t* to = row_.data();
    for (std::int64_t x = 0, width = raster_.width; x < width; ++x, to += channels) {
      const Rgba color = color_at(x);
      channels <= 2 ? void(to[0] = luma(color)) : void(std::copy_n(color.begin(), 3, to));
      if (channels % 2 == 0) to[channels - 1] = color[3];
    }
  }

  const Raster& raster_;
  int shift_;
  std::vector<std::uint8_t> row_;
};

}  // namespace gradwell::detail
