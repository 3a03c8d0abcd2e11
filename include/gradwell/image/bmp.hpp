// Uncompressed BMP: palettes of 1 to 8 bits, and colours of 16, 24 or 32 bits with or without bit fields.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "gradwell/image/formats.hpp"
#include "gradwell/image/raster.hpp"
#include "gradwell/io/byte_fields.hpp"

namespace gradwell::detail {

class BmpDecoder {
 public:
  explicit BmpDecoder(const EncodedImage& file) : file_(file), reader_(file.name, file.bytes, "the BMP header") {}

  Raster decode() {
    read_header();
    Raster raster{.width = width_, .height = std::abs(height_)};
    file_.check_size(raster.width, raster.height);
    if (bits_ <= 8) {
      raster.model = ColorModel::palette;
      raster.channels = 1;
      read_palette(raster);
    } else {
      read_masks();
      raster.channels = masks_[3] != 0 ? 4 : 3;
    }

    // Some writers leave the pixel offset at 0, or do not include the palette in it.
    const std::size_t start = std::max<std::size_t>(offset_, file_.bytes.size() - reader_.rest().size());
    const std::uint64_t row_bytes = (raster.width * bits_ + 7) / 8;
    const std::uint64_t stride = (row_bytes + 3) / 4 * 4;
    if (start + row_bytes > file_.bytes.size() ||
        (file_.bytes.size() - start - row_bytes) / stride < static_cast<std::uint64_t>(raster.height - 1))
      file_.fail_too_short_for(raster.width, raster.height);
    for (std::int64_t y = 0; y < raster.height; ++y) {
      const std::uint8_t* const from = file_.data() + start + (height_ < 0 ? y : raster.height - 1 - y) * stride;
      std::uint8_t* const to = raster.samples.append(raster.row_bytes());
      bits_ <= 8 ? unpack_indices(from, to) : unpack_colors(from, to, raster.channels);
    }
    return raster;
  }

 private:
  enum Compression : std::uint32_t { none, rle8, rle4, bit_fields, jpeg, png, alpha_bit_fields };

  /// The size of the OS/2 1.x header. It has a 16-bit width and height, and palette entries of 3 bytes.
  static constexpr std::uint64_t core_header_size = 12;

  void read_header() {
    reader_.take(10);
    offset_ = reader_.number(4);
    header_size_ = reader_.number(4);
    const bool is_core = header_size_ == core_header_size;
    if (!is_core && header_size_ < 40)
      fail({file_.name, ": the BMP image cannot be decoded: its header has ", header_size_, " bytes"});
    ByteReader header(file_.name, reader_.take(header_size_ - 4), "the BMP header");
    if (offset_ != 0 && offset_ < 14 + header_size_)
      fail({file_.name, ": the BMP image cannot be decoded: its pixels start inside its header"});
    width_ = static_cast<std::int32_t>(header.number(is_core ? 2 : 4));
    height_ = static_cast<std::int32_t>(header.number(is_core ? 2 : 4));
    header.take(2);  // planes
    bits_ = static_cast<int>(header.number(2));
    if (!is_core) {
      compression_ = static_cast<Compression>(header.number(4));
      header.take(12);  // the data's size, and the resolution
      colors_ = header.number(4);
      header.take(4);  // the count of important colours
      header_masks_ = header.rest();
    }
    if (compression_ != none && !(has_bit_fields() && bits_ > 8)) {
      const char* const format = compression_ == rle8 || compression_ == rle4 ? "BMP with RLE compression"
                                 : compression_ == jpeg                       ? "BMP with JPEG compression"
                                 : compression_ == png                        ? "BMP with PNG compression"
                                                                              : "BMP with an unknown compression";
      fail({file_.name, ": ", unreadable_format(format), ": convert it to PNG"});
    }
    if (bits_ != 24 && (bits_ > 32 || !std::has_single_bit(static_cast<unsigned>(bits_))))
      fail({file_.name, ": the BMP image has ", bits_, " bits a pixel, and only 1, 2, 4, 8, 16, 24 or 32 are read"});
  }

  [[nodiscard]] bool has_bit_fields() const { return compression_ == bit_fields || compression_ == alpha_bit_fields; }

  void read_palette(Raster& raster) {
    const std::size_t entry = header_size_ == core_header_size ? 3 : 4;
    const std::size_t start = file_.bytes.size() - reader_.rest().size();
    std::uint64_t count = std::min<std::uint64_t>(colors_ != 0 ? colors_ : 256, std::uint64_t{1} << bits_);
    if (offset_ > start) count = std::min<std::uint64_t>(count, (offset_ - start) / entry);  // it ends at the pixels
    for (std::uint64_t i = 0; i < count; ++i) {
      const auto* const bgr = reinterpret_cast<const std::uint8_t*>(reader_.take(entry).data());
      raster.palette.push_back({bgr[2], bgr[1], bgr[0], 255});
    }
  }

  void read_masks() {
    if (has_bit_fields()) {
      // Newer header versions contain the masks. In files with the 40-byte header, the masks follow it.
      const std::string_view masks =
          header_masks_.size() >= 12 ? header_masks_ : reader_.take(compression_ == bit_fields ? 12 : 16);
      std::memcpy(masks_.data(), masks.data(), masks.size() >= 16 ? 16 : 12);
    }
    if (masks_ == Masks{}) {
      const std::uint32_t alpha = has_bit_fields() && bits_ == 32 ? 0xFF000000 : 0;
      masks_ = bits_ == 16 ? Masks{0x7C00, 0x3E0, 0x1F, 0} : Masks{0xFF0000, 0xFF00, 0xFF, alpha};
    }
    const std::uint64_t pixel = (std::uint64_t{1} << bits_) - 1;
    masks_[3] &= pixel;  // 24-bit files may carry the alpha mask of 32-bit ones
    for (int channel = 0; channel < 4; ++channel) {
      const std::uint64_t mask = masks_[channel];
      if (mask == 0 ? channel < 3 : mask > pixel || !std::has_single_bit((mask >> std::countr_zero(mask)) + 1))
        fail({file_.name, ": the BMP image cannot be decoded: the mask of channel ", channel + 1, " is corrupt"});
    }
  }

  void unpack_indices(const std::uint8_t* from, std::uint8_t* to) const {
    for (std::int64_t x = 0, bit = 0; x < width_; ++x, bit += bits_)
      to[x] = from[bit / 8] >> (8 - bits_ - bit % 8) & ((1 << bits_) - 1);
  }

  void unpack_colors(const std::uint8_t* from, std::uint8_t* to, int channels) const {
    const int bytes = bits_ / 8;
    for (int channel = 0; channel < channels; ++channel) {
      const int shift = std::countr_zero(masks_[channel]);
      const std::uint64_t largest = masks_[channel] >> shift;
      if (largest == 255 && shift % 8 == 0) {
        for (std::int64_t x = 0; x < width_; ++x) to[x * channels + channel] = from[x * bytes + shift / 8];
        continue;
      }
      for (std::int64_t x = 0; x < width_; ++x) {
        std::uint32_t pixel = 0;
        std::memcpy(&pixel, from + x * bytes, bytes);
        to[x * channels + channel] = (pixel >> shift & largest) * 255 / largest;
      }
    }
  }

  using Masks = std::array<std::uint32_t, 4>;  // red, green, blue, alpha

  const EncodedImage& file_;
  ByteReader reader_;
  std::uint64_t offset_ = 0;
  std::uint64_t header_size_ = 0;
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;  ///< negative if the rows run from the top
  int bits_ = 0;
  Compression compression_ = none;
  std::uint64_t colors_ = 0;
  std::string_view header_masks_;
  Masks masks_{};
};

}  // namespace gradwell::detail
