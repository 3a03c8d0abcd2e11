// Reads an image's Exif or XMP orientation by Pillow's rules, and maps each stored pixel to its upright position.
#pragma once

#include <libexif/exif-data.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gradwell/image/raster.hpp"

namespace gradwell::detail {

/// libexif reads only the first 64 KiB, and an editor may have put the first directory (IFD0) after a large thumbnail.
/// The orientation is stored in the directory itself, so the data before the directory can be dropped.
inline std::string with_first_directory_at_front(std::string_view exif) {
  constexpr std::size_t header_size = 8;  // the byte order, the number 42, and the directory's offset
  if (exif.size() < header_size) return std::string(exif);
  const ExifByteOrder order = exif.starts_with("II") ? EXIF_BYTE_ORDER_INTEL : EXIF_BYTE_ORDER_MOTOROLA;
  const std::size_t offset = exif_get_long(reinterpret_cast<const unsigned char*>(exif.data()) + 4, order);
  if (offset < 32768 || offset > exif.size()) return std::string(exif);
  std::string moved = std::string(exif.substr(0, header_size)).append(exif.substr(offset));
  exif_set_long(reinterpret_cast<unsigned char*>(moved.data()) + 4, order, header_size);
  return moved;
}

/// Damaged Exif data is ignored, since the picture itself is intact.
inline std::optional<std::int64_t> exif_orientation(std::string_view exif) {
  constexpr std::string_view heading("Exif\0\0", 6);  // libexif needs exactly one, and files vary
  while (exif.starts_with(heading)) exif.remove_prefix(heading.size());
  if (exif.empty()) return {};
  const std::string block = std::string(heading) + with_first_directory_at_front(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), &exif_data_unref);
  if (!data) throw OutOfMemoryError("read_image: there is no memory for the Exif data");
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // it would add and remove tags
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()),
                      static_cast<unsigned>(block.size()));
  // The first directory only: the second describes the thumbnail.
  const ExifEntry* const entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return {};
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if ((entry->format == EXIF_FORMAT_SHORT || entry->format == EXIF_FORMAT_SSHORT) && entry->size >= 2)
    return exif_get_short(entry->data, order);
  if ((entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG) && entry->size >= 4)
    return exif_get_long(entry->data, order);
  return 1;
}

/// The property is either an attribute or an element.
inline std::optional<std::int64_t> xmp_orientation(std::string_view xmp) {
  constexpr std::string_view property = "tiff:Orientation";
  for (std::size_t at = 0; (at = xmp.find(property)) != std::string_view::npos;) {
    xmp.remove_prefix(at + property.size());
    const std::size_t digit = xmp.starts_with("=\"") ? 2 : xmp.starts_with('>') ? 1 : xmp.size();
    if (digit < xmp.size() && xmp[digit] >= '0' && xmp[digit] <= '9') return xmp[digit] - '0';
  }
  return {};
}

/// The Exif orientation, from 1 (upright) to 8. XMP is used only if Exif has no orientation.
inline int orientation_of(const Raster& raster) {
  std::optional<std::int64_t> found = exif_orientation(raster.exif);
  if (!found) found = xmp_orientation(raster.xmp);
  return found && *found >= 1 && *found <= 8 ? static_cast<int>(*found) : 1;
}

/// The upright image's size. In each of its planes, the stored pixel (y, x) lies at origin + y * y_step + x * x_step.
struct UprightLayout {
  std::int64_t height;
  std::int64_t width;
  std::int64_t origin = 0;
  std::int64_t y_step;
  std::int64_t x_step;

  UprightLayout(const Raster& raster, int orientation) {
    const bool is_transposed = orientation >= 5;
    height = is_transposed ? raster.width : raster.height;
    width = is_transposed ? raster.height : raster.width;
    const bool flips_left_right = orientation % 4 >= 2;
    const bool flips_top_bottom = orientation % 4 == 3 || orientation % 4 == 0;
    const std::int64_t across = flips_left_right ? -1 : 1;
    const std::int64_t down = flips_top_bottom ? -width : width;
    origin = (flips_left_right ? width - 1 : 0) + (flips_top_bottom ? (height - 1) * width : 0);
    y_step = is_transposed ? across : down;
    x_step = is_transposed ? down : across;
  }
};

}  // namespace gradwell::detail
