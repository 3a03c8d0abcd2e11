// Finds Exif and XMP in a PNG's chunks. libpng would decompress every text chunk, which can take gigabytes for a small
// file. So it passes the chunks on raw, and only the two that can hold an orientation are decompressed.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "gradwell/base/error.hpp"

namespace gradwell::detail {

class PngMetadata {
 public:
  /// The types of chunk to add, in the form that libpng takes.
  static constexpr std::uint8_t chunk_types[] = "eXIf\0tEXt\0zTXt\0iTXt";

  /// `name` and the chunks must outlive it.
  explicit PngMetadata(const std::string& name) : name_(name) {}

  void add(std::string_view type, std::string_view data) {
    if (type == "eXIf") {
      exif_ = data;
      return;
    }
    const std::string_view keyword = take_until(data, '\0');
    if (keyword == "XML:com.adobe.xmp") xmp_ = {type, data};
    if (keyword == "Raw profile type exif") hex_exif_ = {type, data};
  }

  [[nodiscard]] std::string xmp() const { return text_of(xmp_); }

  [[nodiscard]] std::string exif() const {
    if (!exif_.empty()) return std::string(exif_);
    // ImageMagick writes three lines of heading, then lines of hexadecimal digits.
    const std::string text = text_of(hex_exif_);
    std::string_view rest = text;
    for (int line = 0; line < 3; ++line) take_until(rest, '\n');
    std::string bytes;
    while (!rest.empty()) {
      const std::string_view line = take_until(rest, '\n');
      for (std::size_t i = 0; i + 2 <= line.size(); i += 2) {
        std::uint8_t byte = 0;
        std::from_chars(line.data() + i, line.data() + i + 2, byte, 16);
        bytes += static_cast<char>(byte);
      }
    }
    return bytes;
  }

 private:
  struct TextChunk {
    std::string_view type;
    std::string_view after_keyword;
  };

  static constexpr std::size_t most_text_bytes = std::size_t{16} << 20;

  static std::string_view take_until(std::string_view& rest, char end) {
    const std::string_view field = rest.substr(0, rest.find(end));
    rest.remove_prefix(std::min(field.size() + 1, rest.size()));
    return field;
  }

  [[nodiscard]] std::string text_of(const TextChunk& chunk) const {
    std::string_view rest = chunk.after_keyword;
    if (chunk.type == "tEXt" || rest.size() < 2) return std::string(rest);
    if (chunk.type == "zTXt") return inflated(rest.substr(1));  // after the method
    const bool is_compressed = rest[0] != 0;
    rest.remove_prefix(2);
    take_until(rest, '\0');  // the language
    take_until(rest, '\0');  // the keyword in that language
    return is_compressed ? inflated(rest) : std::string(rest);
  }

  /// Decompresses text. Damaged text is ignored, since the picture itself is intact.
  [[nodiscard]] std::string inflated(std::string_view packed) const {
    for (std::size_t room = 65536; room <= most_text_bytes; room *= 4) {
      std::string text(room, '\0');
      uLongf size = room;
      const int status = uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                                    reinterpret_cast<const Bytef*>(packed.data()), packed.size());
      if (status == Z_BUF_ERROR) continue;
      text.resize(status == Z_OK ? size : 0);
      return text;
    }
    fail({name_, ": its Exif or XMP text unpacks to more than the limit of ", most_text_bytes, " bytes"});
  }

  const std::string& name_;
  std::string_view exif_;
  TextChunk hex_exif_;
  TextChunk xmp_;
};

}  // namespace gradwell::detail
