// WebP, by libwebp. As in Pillow, an animation gives its first frame.
#pragma once

#include <webp/decode.h>
#include <webp/demux.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "gradwell/image/raster.hpp"
#include "gradwell/io/byte_fields.hpp"

namespace gradwell::detail {

inline std::string webp_chunk(const WebPDemuxer* demuxer, const char* type) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(demuxer, type, 1, &found) == 0) return {};
  const WebPData chunk = found.chunk;  // it points into the file
  WebPDemuxReleaseChunkIterator(&found);
  return {reinterpret_cast<const char*>(chunk.bytes), chunk.size};
}

/// Puts an animation's frame in its place on a transparent black canvas.
inline void extend_to_canvas(Raster& frame, std::int64_t left, std::int64_t top, std::int64_t width,
                             std::int64_t height) {
  const std::size_t size = width * height * frame.pixel_bytes();
  SampleBuffer canvas;
  std::uint8_t* const pixels = canvas.append(size);
  std::memset(pixels, 0, size);
  for (std::int64_t y = 0; y < frame.height; ++y)
    std::memcpy(pixels + ((top + y) * width + left) * frame.pixel_bytes(), frame.row(y), frame.row_bytes());
  frame.samples = std::move(canvas);
  frame.width = width;
  frame.height = height;
}

/// Avoids libwebp's animation decoder, which clears a whole canvas before it checks the frame's data.
inline Raster decode_webp(const EncodedImage& file) {
  const auto check = [&](bool is_sound, const char* part) {
    if (!is_sound) fail({file.name, ": the WebP image cannot be decoded: its ", part, " is corrupt or cut short"});
  };
  const std::uint64_t length = ByteReader(file.name, file.bytes.substr(4), "the WebP header").number(4) + 8;
  if (length > file.bytes.size())
    fail({file.name, ": the file is cut short: it has ", file.bytes.size(), " of its ", length, " bytes"});
  WebPBitstreamFeatures features{};
  check(WebPGetFeatures(file.data(), file.bytes.size(), &features) == VP8_STATUS_OK, "header");
  file.check_size(features.width, features.height);

  const WebPData data{file.data(), file.bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data), &WebPDemuxDelete);
  WebPIterator frame{};
  check(demuxer != nullptr && WebPDemuxGetFrame(demuxer.get(), 1, &frame) != 0, "container");
  const std::unique_ptr<WebPIterator, void (*)(WebPIterator*)> release(&frame, &WebPDemuxReleaseIterator);
  check(frame.x_offset + frame.width <= features.width && frame.y_offset + frame.height <= features.height,
        "container");

  Raster raster{.width = frame.width,
                .height = frame.height,
                .channels = features.has_alpha != 0 ? 4 : 3,
                .exif = webp_chunk(demuxer.get(), "EXIF"),
                .xmp = webp_chunk(demuxer.get(), "XMP ")};
  const std::size_t size = raster.height * raster.row_bytes();
  const auto decode = raster.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  check(decode(frame.fragment.bytes, frame.fragment.size, raster.samples.append(size), size,
               static_cast<int>(raster.row_bytes())) != nullptr,
        "pixel data");
  if (frame.width != features.width || frame.height != features.height)
    extend_to_canvas(raster, frame.x_offset, frame.y_offset, features.width, features.height);
  return raster;
}

}  // namespace gradwell::detail
