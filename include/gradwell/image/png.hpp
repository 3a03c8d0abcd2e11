// PNG, by libpng. As in Pillow, gamma and colour profiles are not applied, and an animation gives its default image.
#pragma once

#include <png.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/image/long_jump.hpp"
#include "gradwell/image/png_metadata.hpp"
#include "gradwell/image/raster.hpp"

namespace gradwell::detail {

class PngDecoder {
 public:
  explicit PngDecoder(const EncodedImage& file) : file_(file), rest_(file.bytes) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Raster decode() {
    read_header();
    const int type = png_get_color_type(png_, info_);
    Raster raster{.width = png_get_image_width(png_, info_),
                  .height = png_get_image_height(png_, info_),
                  .model = type == PNG_COLOR_TYPE_PALETTE       ? ColorModel::palette
                           : (type & PNG_COLOR_MASK_COLOR) != 0 ? ColorModel::rgb
                                                                : ColorModel::grey,
                  .channels = png_get_channels(png_, info_),
                  .bits = png_get_bit_depth(png_, info_)};
    file_.check_size(raster.width, raster.height);
    // libpng is about to allocate rows of the claimed width. Deflate shrinks data 1,032 times at best.
    if (png_get_rowbytes(png_, info_) > 1032 * file_.bytes.size() / raster.height)
      file_.fail_too_short_for(raster.width, raster.height);
    read_colors(raster);

    call([&] {
      png_set_packing(png_);
      png_read_update_info(png_, info_);
    });
    png_get_interlace_type(png_, info_) == PNG_INTERLACE_NONE ? read_rows(raster) : read_interlaced(raster);
    call([&] { png_read_end(png_, info_); });
    read_metadata(raster);
    return raster;
  }

 private:
  template <class Call>
  void call(const Call& library_call) {
    if (!jump_.attempt(library_call)) fail({file_.name, ": ", jump_.message()});
  }

  void read_header() {
    call([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) jump_.leave("libpng did not start", "memory ran out, or png.h is of another version");
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // max_pixels decides
      png_set_chunk_malloc_max(png_, std::max(file_.bytes.size(), std::size_t{1} << 20));
      png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
      // Skip every chunk that the pixels do not need, then keep those of metadata unparsed.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, PngMetadata::chunk_types,
                                  sizeof PngMetadata::chunk_types / 5);
      png_read_info(png_, info_);
    });
  }

  void read_colors(Raster& raster) const {
    png_bytep alphas = nullptr;
    int alpha_count = 0;
    png_color_16p key = nullptr;
    png_get_tRNS(png_, info_, &alphas, &alpha_count, &key);
    if (raster.model == ColorModel::palette) {
      png_colorp colors = nullptr;
      int count = 0;
      png_get_PLTE(png_, info_, &colors, &count);
      for (int i = 0; i < count; ++i)
        raster.palette.push_back(
            {colors[i].red, colors[i].green, colors[i].blue, i < alpha_count ? alphas[i] : png_byte{255}});
    } else if (key != nullptr && raster.model == ColorModel::grey) {
      raster.transparent_color = {key->gray, key->gray, key->gray};
    } else if (key != nullptr) {
      raster.transparent_color = {key->red, key->green, key->blue};
    }
  }

  void read_rows(Raster& raster) {
    for (std::int64_t y = 0; y < raster.height; ++y) {
      std::uint8_t* const row = raster.samples.append(raster.row_bytes());
      call([&] { png_read_row(png_, row, nullptr); });
    }
  }

  /// Reads all seven Adam7 passes before interleaving them. Writing the first pass in place would touch the whole
  /// image's memory before the file has proved to hold that much data.
  void read_interlaced(Raster& raster) {
    const std::size_t pixel = raster.pixel_bytes();
    const auto for_each_row = [&](const auto& visit) {
      for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; ++pass) {
        const std::int64_t columns = PNG_PASS_COLS(raster.width, pass);
        if (columns == 0) continue;
        for (std::int64_t y = PNG_PASS_START_ROW(pass); y < raster.height; y += PNG_PASS_ROW_OFFSET(pass))
          visit(pass, y, columns);
      }
    };
    SampleBuffer passes;
    std::vector<std::uint8_t> row(raster.row_bytes());  // libpng writes a whole row's length in every pass
    for_each_row([&](int /*pass*/, std::int64_t /*y*/, std::int64_t columns) {
      call([&] { png_read_row(png_, row.data(), nullptr); });
      std::memcpy(passes.append(columns * pixel), row.data(), columns * pixel);
    });
    std::uint8_t* const image = raster.samples.append(raster.height * raster.row_bytes());
    const std::uint8_t* next = passes.data();
    for_each_row([&](int pass, std::int64_t y, std::int64_t columns) {
      for (std::int64_t i = 0; i < columns; ++i, next += pixel)
        std::memcpy(image + (y * raster.width + PNG_COL_FROM_PASS_COL(i, pass)) * pixel, next, pixel);
    });
  }

  void read_metadata(Raster& raster) const {
    PngMetadata metadata(file_.name);
    png_unknown_chunkp chunks = nullptr;
    for (int i = 0, count = png_get_unknown_chunks(png_, info_, &chunks); i < count; ++i) {
      metadata.add({reinterpret_cast<const char*>(chunks[i].name), 4},
                   {reinterpret_cast<const char*>(chunks[i].data), chunks[i].size});
    }
    raster.exif = metadata.exif();
    raster.xmp = metadata.xmp();
  }

  static void on_read(png_structp png, png_bytep to, std::size_t count) {
    PngDecoder& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    if (count > self.rest_.size()) self.jump_.leave("the file is cut short", "it ends before its last PNG chunk does");
    self.rest_.remove_prefix(self.rest_.copy(reinterpret_cast<char*>(to), count));
  }

  static void on_error(png_structp png, png_const_charp text) {
    const bool is_checksum = std::string_view(text).ends_with("CRC error");
    static_cast<PngDecoder*>(png_get_error_ptr(png))
        ->jump_.leave(is_checksum ? "the image is corrupt: a checksum is wrong" : "the PNG image cannot be decoded",
                      text);
  }

  const EncodedImage& file_;
  std::string_view rest_;
  LongJump jump_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace gradwell::detail
