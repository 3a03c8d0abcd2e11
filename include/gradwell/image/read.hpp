// An image file as a tensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string_view>
#include <system_error>

#include "gradwell/image/bmp.hpp"
#include "gradwell/image/colors.hpp"
#include "gradwell/image/formats.hpp"
#include "gradwell/image/jpeg.hpp"
#include "gradwell/image/labels.hpp"
#include "gradwell/image/orientation.hpp"
#include "gradwell/image/png.hpp"
#include "gradwell/image/webp.hpp"
#include "gradwell/io/file_bytes.hpp"
#include "gradwell/ops/creation/factories.hpp"

namespace gradwell::data {

/// Options of `read_image` and `ImageFolder`.
struct ImageOptions {
  std::int64_t channels = 3;                        ///< 1 for grey, 3 for RGB, or 2 and 4 with alpha
  bool apply_exif_orientation = true;               ///< turn a photograph upright by its Exif or XMP, as a viewer does
  std::int64_t max_pixels = std::int64_t{1} << 27;  ///< a larger image is refused before it is decoded
  /// Converts to 8-bit colour even if that merges a mask's labels: 16-bit samples keep their high byte, and palette
  /// indices become their colours.
  bool allow_loss = false;
  /// For `ImageFolder`: lists unsupported images, images outside the class folders and broken links in `other_files`,
  /// instead of throwing.
  bool skip_unusable = false;
};

/// Options of `read_image_as_stored`.
struct StoredImageOptions {
  bool apply_exif_orientation = true;                   ///< turn the image upright by its Exif or XMP
  std::int64_t max_pixels = ImageOptions{}.max_pixels;  ///< a larger image is refused before it is decoded
};

}  // namespace gradwell::data

namespace gradwell::detail {

/// The content decides the format, whatever the file's name.
inline Raster decode_image(const EncodedImage& file) {
  std::string_view format = image_format(file.bytes);
  if (format == "JPEG") return JpegDecoder(file).decode();
  if (format == "PNG") return PngDecoder(file).decode();
  if (format == "WebP") return decode_webp(file);
  if (format == "BMP") return BmpDecoder(file).decode();
  if (format.empty() && !file.bytes.empty()) format = image_format_by_ending(file.name);
  if (!format.empty() && !is_readable_format(format))
    fail({file.name, ": ", unreadable_format(format), ": convert it to PNG"});
  fail({file.name, ": this is not a JPEG, PNG, WebP or BMP image: ",
        file.bytes.empty() ? "it is empty" : "it starts with " + excerpt(file.bytes.substr(0, 16))});
}

inline Raster read_raster(const std::filesystem::path& path, std::int64_t max_pixels) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 30;
  std::error_code has_no_size;  // ignored: FileBytes reports the error, or reads the pipe
  if (std::filesystem::file_size(path, has_no_size) > most_bytes && !has_no_size)
    fail({path.string(), ": it is larger than the 1 GiB that an image file may have"});
  const FileBytes file(path, most_bytes);
  return decode_image({file.name(), file.bytes(), max_pixels});
}

/// Builds [channels, height, width] from `row_at(y)`, which points to a stored row as [width, channels].
template <class T, class RowAt>
Tensor<T> upright_planes(const Raster& raster, int channels, bool applies_orientation, const RowAt& row_at) {
  const UprightLayout layout(raster, applies_orientation ? orientation_of(raster) : 1);
  Tensor<T> image = empty<T>({channels, layout.height, layout.width});
  T* const planes = image.data();
  const std::int64_t width = raster.width;
  const std::int64_t x_step = layout.x_step;
  for (std::int64_t y = 0; y < raster.height; ++y) {
    const T* const from = row_at(y);
    for (int channel = 0; channel < channels; ++channel) {
      T* const to = planes + channel * layout.height * layout.width + layout.origin + y * layout.y_step;
      for (std::int64_t x = 0; x < width; ++x) to[x * x_step] = from[x * channels + channel];
    }
  }
  return image;
}

inline void check_image_channels(const char* caller, std::int64_t channels) {
  if (channels < 1 || channels > 4) fail({caller, ": channels must lie from 1 to 4, but is ", channels});
}

}  // namespace gradwell::detail

namespace gradwell::data {

/// Reads a JPEG, PNG, WebP or uncompressed BMP file. The pixels match those of Pillow's `exif_transpose` and `convert`.
/// @return Bytes, as [channels, height, width].
/// @throws Error if the file is of another format, truncated, corrupt or too large, or if conversion to 8-bit colour
///     would lose the values of a 16-bit or palette mask.
inline Tensor<std::uint8_t> read_image(const std::filesystem::path& path, const ImageOptions& options = {}) {
  detail::check_image_channels("read_image", options.channels);
  const detail::Raster raster = detail::read_raster(path, options.max_pixels);
  if (!options.allow_loss) detail::refuse_to_lose_labels(path.string(), raster);
  detail::ByteColors colors(raster, !options.allow_loss && detail::is_16_bit_grey(raster));
  const auto channels = static_cast<int>(options.channels);
  return detail::upright_planes<std::uint8_t>(raster, channels, options.apply_exif_orientation,
                                              [&](std::int64_t y) { return colors.row(y, channels); });
}

/// Reads the samples that an image file stores, with no scaling and no change of colour: a palette image gives its
/// indices, and a 16-bit PNG values up to 65,535. For masks of labels, depth maps and measurements.
/// @return [channels, height, width], with the file's own channels.
/// @throws Error if a value does not fit in `T`, or the file is of another format, cut short, corrupt or too large.
template <class T = std::int64_t>
Tensor<T> read_image_as_stored(const std::filesystem::path& path, const StoredImageOptions& options = {}) {
  static_assert(std::integral<T> || std::floating_point<T>,
                "read_image_as_stored: half precision would round the values: use float, double or an integer type");
  const detail::Raster raster = detail::read_raster(path, options.max_pixels);
  if constexpr (sizeof(T) <= 2) {
    if (const unsigned largest = detail::largest_sample(raster); largest > unsigned{std::numeric_limits<T>::max()})
      detail::fail(
          {path.string(), ": its values go up to ", largest, ": read them into a wider type, such as int32_t"});
  }
  const auto row = std::make_unique<T[]>(raster.width * raster.channels);
  return detail::upright_planes<T>(raster, raster.channels, options.apply_exif_orientation, [&](std::int64_t y) {
    for (std::int64_t x = 0; x < raster.width; ++x) {
      for (int channel = 0; channel < raster.channels; ++channel)
        row[x * raster.channels + channel] = static_cast<T>(raster.sample(y * raster.width + x, channel));
    }
    return row.get();
  });
}

}  // namespace gradwell::data
