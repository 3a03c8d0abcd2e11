// Identifies image formats by their first bytes. Unsupported formats are recognized too, so that errors can name them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "gradwell/base/text.hpp"

namespace gradwell::detail {

/// The most bytes that image_format looks at.
inline constexpr std::size_t image_signature_bytes = 512;

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

inline bool is_readable_format(std::string_view format) { return is_one_of(format, {"JPEG", "PNG", "WebP", "BMP"}); }

/// The name of the format that a file's first bytes identify, or "".
inline std::string_view image_format(std::string_view bytes) {
  using namespace std::string_view_literals;
  const std::string_view head = bytes.substr(0, image_signature_bytes);
  const auto has = [head](std::size_t offset, std::string_view text) {
    return offset <= head.size() && head.substr(offset).starts_with(text);
  };
  const auto contains = [head](std::string_view text) { return head.find(text) != std::string_view::npos; };

  struct Signature {
    std::string_view start;
    std::string_view format;
  };
  static constexpr Signature signatures[] = {{"\xFF\xD8", "JPEG"},
                                             {"\x89PNG\r\n\x1A\n", "PNG"},
                                             {"GIF87a", "GIF"},
                                             {"GIF89a", "GIF"},
                                             {"II*\0"sv, "TIFF"},
                                             {"MM\0*"sv, "TIFF"},
                                             {"II+\0"sv, "TIFF"},
                                             {"MM\0+"sv, "TIFF"},
                                             {"\xFF\x0A", "JPEG XL"},
                                             {"\0\0\0\x0CJXL "sv, "JPEG XL"},
                                             {"\xFF\x4F\xFF\x51", "JPEG 2000"},
                                             {"\0\0\0\x0CjP  "sv, "JPEG 2000"},
                                             {"8BPS", "PSD"},
                                             {"qoif", "QOI"},
                                             {"v/1\1", "OpenEXR"},
                                             {"#?RADIANCE", "Radiance HDR"},
                                             {"DDS |", "DDS"},
                                             {"SIMPLE  =", "FITS"}};
  for (const auto& [start, format] : signatures) {
    if (has(0, start)) return format;
  }
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  // Text may also start with "BM" or "P1", so check BMP's header size too, and that a width follows PNM's signature.
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return "BMP";
  if (has(0, "P") && head.find_first_of("1234567fF") == 1 && head.find_first_of(" \t\r\n") == 2) {
    const std::size_t next = head.find_first_not_of(" \t\r\n", 2);
    if (next < head.size() && (next == head.find_first_of("#0123456789", 2) || has(next, "WIDTH"))) return "PNM";
  }
  if (has(4, "ftyp")) {
    if (contains("avif") || contains("avis")) return "AVIF";
    if (has(8, "hei") || has(8, "hev") || has(8, "mif1") || has(8, "msf1")) return "HEIC";
  }
  if (has(0, "\0\0\1\0"sv) && !has(4, "\0"sv) && has(5, "\0"sv)) return "ICO";
  if (has(128, "DICM")) return "DICOM";
  if (has(0, "<svg") || (has(0, "<?xml") && contains("<svg"))) return "SVG";
  return {};
}

/// The name of the format that a file's extension indicates, or "". It covers formats that have no signature.
inline std::string_view image_format_by_ending(const std::filesystem::path& path) {
  const std::string ending = lower_case(path.extension().string());
  if (is_one_of(ending, {".jpg", ".jpeg", ".jpe", ".jfif"})) return "JPEG";
  if (ending == ".png") return "PNG";
  if (ending == ".webp") return "WebP";
  if (ending == ".bmp") return "BMP";
  if (ending == ".gif") return "GIF";
  if (is_one_of(ending, {".tif", ".tiff"})) return "TIFF";
  if (is_one_of(ending, {".heic", ".heif"})) return "HEIC";
  if (ending == ".avif") return "AVIF";
  if (is_one_of(ending, {".pbm", ".pgm", ".ppm", ".pnm", ".pam"})) return "PNM";
  if (ending == ".tga") return "TGA";
  if (ending == ".pcx") return "PCX";
  if (ending == ".dib") return "DIB";
  if (ending == ".icns") return "ICNS";
  if (ending == ".xbm") return "XBM";
  if (ending == ".xpm") return "XPM";
  if (ending == ".ras") return "Sun raster";
  if (is_one_of(ending, {".sgi", ".rgb"})) return "SGI";
  if (is_one_of(ending, {".jxr", ".wdp"})) return "JPEG XR";
  if (is_one_of(ending, {".svg", ".svgz"})) return "SVG";
  if (ending == ".dcm") return "DICOM";
  if (is_one_of(ending, {".cr3", ".crw", ".orf", ".raf", ".rw2", ".x3f"})) return "camera raw";  // others are TIFF
  return {};
}

/// The error text for an unsupported format.
inline std::string unreadable_format(std::string_view format) {
  return "its format is " + std::string(format) + ", and only JPEG, PNG, WebP and uncompressed BMP are read";
}

}  // namespace gradwell::detail
