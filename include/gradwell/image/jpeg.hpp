// JPEG, by libjpeg-turbo with the settings that Pillow uses.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>  // jpeglib.h needs it first
#include <exception>
#include <string>
#include <string_view>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "gradwell/image/long_jump.hpp"
#include "gradwell/image/raster.hpp"
#include "gradwell/io/byte_fields.hpp"

#ifndef LIBJPEG_TURBO_VERSION
#error "gradwell/image.hpp needs libjpeg-turbo, but this jpeglib.h is of another libjpeg, which gives other pixels"
#endif

namespace gradwell::detail {

class JpegDecoder {
 public:
  explicit JpegDecoder(const EncodedImage& file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Raster decode() {
    call([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, file_.data(), file_.bytes.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_metadata);
      jpeg_read_header(&jpeg_, TRUE);
    });
    Raster raster{.width = jpeg_.image_width,
                  .height = jpeg_.image_height,
                  .model = color_model(),
                  .channels = jpeg_.num_components,
                  .exif = exif_,
                  .xmp = std::string(xmp_)};
    file_.check_size(raster.width, raster.height);
    check_length();

    call([&] { jpeg_start_decompress(&jpeg_); });
    check_scans();
    for (std::int64_t y = 0; y < raster.height; ++y) {
      JSAMPROW row = raster.samples.append(raster.row_bytes());
      call([&] { jpeg_read_scanlines(&jpeg_, &row, 1); });
      if (raster.model != ColorModel::cmyk) continue;
      for (std::size_t i = 0; i < raster.row_bytes(); ++i) row[i] = 255 - row[i];  // stored inverted, as Adobe does
    }
    call([&] { jpeg_finish_decompress(&jpeg_); });
    return raster;
  }

 private:
  /// Encoders write about ten scans. Each costs a pass over the image, however few bytes it has, so they are limited.
  static constexpr int most_scans = 500;

  template <class Call>
  void call(const Call& library_call) {
    if (!jump_.attempt(library_call)) fail({file_.name, ": ", jump_.message()});
  }

  [[nodiscard]] ColorModel color_model() const {
    if (jpeg_.out_color_space == JCS_GRAYSCALE) return ColorModel::grey;
    if (jpeg_.out_color_space == JCS_RGB) return ColorModel::rgb;
    if (jpeg_.out_color_space == JCS_CMYK) return ColorModel::cmyk;
    fail({file_.name, ": the JPEG image has ", jpeg_.num_components, " components, and only 1, 3 or 4 are read"});
  }

  /// Rejects a file too short for its claimed size, before libjpeg allocates every block of a progressive image at
  /// once. Huffman coding takes at least one bit for each block.
  void check_length() const {
    std::uint64_t blocks = 0;
    for (int i = 0; i < jpeg_.num_components; ++i)
      blocks += std::uint64_t{jpeg_.comp_info[i].width_in_blocks} * jpeg_.comp_info[i].height_in_blocks;
    if (jpeg_.arith_code == FALSE && blocks / 8 > file_.bytes.size())
      file_.fail_too_short_for(jpeg_.image_width, jpeg_.image_height);
  }

  /// A file may have lost whole scans and still end properly. libjpeg would show a missing component as grey, and guess
  /// at a progressive image's ten lowest frequencies.
  void check_scans() const {
    for (int i = 0; i < jpeg_.num_components; ++i) {
      const bool has_scan = jpeg_.comp_info[i].quant_table != nullptr;
      const auto is_exact = [](int missing_bits) { return missing_bits == 0; };
      if (!has_scan ||
          (jpeg_.coef_bits != nullptr && !std::all_of(jpeg_.coef_bits[i], jpeg_.coef_bits[i] + 10, is_exact)))
        fail({file_.name, ": the file is cut short: component ", i + 1, " lacks a scan"});
    }
  }

  static JpegDecoder& of(void* client_data) { return *static_cast<JpegDecoder*>(client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    jpeg->err->format_message(jpeg, text.data());
    const int code = jpeg->err->msg_code;
    of(jpeg->client_data)
        .jump_.leave(code == JWRN_JPEG_EOF     ? "the file is cut short"
                     : code == JWRN_HIT_MARKER ? "the file is cut short or corrupt"
                                               : "the JPEG image cannot be decoded",
                     text.data());
  }

  /// On missing or corrupt data libjpeg only warns, and invents the pixels, so warnings are treated as errors. The
  /// exceptions are quirks of cameras and phones that affect no pixel.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                             code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegDecoder& self = of(jpeg->client_data);
    if (self.jpeg_.input_scan_number > most_scans)
      self.jump_.leave("the JPEG image cannot be decoded", "it has more than 500 scans");
  }

  bool append_exif(std::string_view part) noexcept try {
    exif_ += part;
    return true;
  } catch (const std::exception&) {
    return false;
  }

  /// Reads an APP1 segment. As in Pillow, Exif segments are concatenated, and the last XMP segment wins.
  static boolean on_metadata(j_decompress_ptr jpeg) {
    using namespace std::string_view_literals;
    JpegDecoder& self = of(jpeg->client_data);
    const std::string_view rest(reinterpret_cast<const char*>(jpeg->src->next_input_byte), jpeg->src->bytes_in_buffer);
    const std::uint32_t length = std::max(big_endian(rest.substr(0, 2)), 2U);
    if (length > rest.size()) self.jump_.leave("the file is cut short", "it ends inside its metadata");
    const std::string_view segment = rest.substr(2, length - 2);
    if (segment.starts_with("Exif\0\0"sv) && !self.append_exif(segment.substr(6)))
      self.jump_.leave("the JPEG image cannot be decoded", "there is no memory for its Exif data");
    if (segment.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) self.xmp_ = segment;
    jpeg->src->skip_input_data(jpeg, length);
    return TRUE;
  }

  const EncodedImage& file_;
  LongJump jump_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
  std::string exif_;
  std::string_view xmp_;
};

}  // namespace gradwell::detail
