// The input and output of every image decoder: a file's bytes, and its samples as they are stored.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "gradwell/base/error.hpp"

namespace gradwell::detail {

struct EncodedImage {
  std::string name;
  std::string_view bytes;
  std::int64_t max_pixels;

  [[nodiscard]] const std::uint8_t* data() const { return reinterpret_cast<const std::uint8_t*>(bytes.data()); }

  /// Each side is below 2^32, as in every format.
  void check_size(std::int64_t width, std::int64_t height) const {
    if (width < 1 || height < 1) fail({name, ": the image is corrupt: it has ", width, " by ", height, " pixels"});
    if (width > max_pixels / height)
      fail({name, ": its ", width, " by ", height, " pixels are more than the limit, max_pixels = ", max_pixels});
  }

  [[noreturn]] void fail_too_short_for(std::int64_t width, std::int64_t height) const {
    fail(
        {name, ": the file is cut short: its ", bytes.size(), " bytes cannot hold ", width, " by ", height, " pixels"});
  }
};

/// A buffer that grows as rows are decoded, so that a false size in a header costs no memory. Unlike a vector, it
/// neither clears new bytes nor holds two copies of a large block while it grows.
class SampleBuffer {
 public:
  /// Adds uninitialized bytes, and returns the first. Earlier pointers into the buffer become invalid.
  std::uint8_t* append(std::size_t count) {
    if (size_ + count > capacity_) grow(std::max({size_ + count, 2 * capacity_, std::size_t{1} << 20}));
    size_ += count;
    return bytes_.get() + size_ - count;
  }

  [[nodiscard]] const std::uint8_t* data() const { return bytes_.get(); }

 private:
  struct Free {
    void operator()(std::uint8_t* bytes) const { std::free(bytes); }
  };

  void grow(std::size_t capacity) {
    void* const grown = std::realloc(bytes_.get(), capacity);
    if (grown == nullptr)
      throw OutOfMemoryError(join({"read_image: ", capacity, " bytes for the pixels could not be allocated"}));
    std::ignore = bytes_.release();  // realloc has taken it
    bytes_.reset(static_cast<std::uint8_t*>(grown));
    capacity_ = capacity;
  }

  std::unique_ptr<std::uint8_t, Free> bytes_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

enum class ColorModel : std::uint8_t { grey, rgb, cmyk, palette };

using Rgba = std::array<std::uint8_t, 4>;

struct Raster {
  std::int64_t width = 0;
  std::int64_t height = 0;
  ColorModel model = ColorModel::rgb;
  int channels = 3;                ///< with alpha, if there is any
  int bits = 8;                    ///< of a sample. Up to 8 take a byte each, and 16 take two, the high one first.
  SampleBuffer samples = {};       ///< as [height, width, channels]
  std::vector<Rgba> palette = {};  ///< an index may lie past its end
  std::optional<std::array<unsigned, 3>> transparent_color = {};  ///< in stored values; grey has three equal ones
  std::string exif = {};
  std::string xmp = {};

  [[nodiscard]] std::size_t pixel_bytes() const { return static_cast<std::size_t>(channels) * (bits == 16 ? 2 : 1); }
  [[nodiscard]] std::size_t row_bytes() const { return static_cast<std::size_t>(width) * pixel_bytes(); }
  [[nodiscard]] const std::uint8_t* row(std::int64_t y) const { return samples.data() + y * row_bytes(); }

  /// @param pixel  Counted from the top left, row by row.
  [[nodiscard]] unsigned sample(std::int64_t pixel, int channel) const {
    const std::int64_t index = pixel * channels + channel;
    return bits == 16 ? samples.data()[2 * index] * 256U + samples.data()[2 * index + 1] : samples.data()[index];
  }
};

}  // namespace gradwell::detail
