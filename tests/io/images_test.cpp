// Image files and folders. The fixtures' values are Pillow's; tests/interop compares many more files with it.
#include <sys/resource.h>

#include <gradwell/image.hpp>

#include "support/checks.hpp"
#include "support/scratch_folder.hpp"

namespace {

class ImageFiles : public InScratchFolder {
 protected:
  using Paths = std::vector<std::filesystem::path>;

  static std::filesystem::path fixture(const char* name) {
    return std::filesystem::path(GRADWELL_FIXTURES) / "faults" / name;
  }

  static std::string word(std::uint32_t value) { return gw::detail::little_endian(__builtin_bswap32(value), 4); }
  static std::string chunk(const std::string& body) {
    return word(body.size() - 4) + body + word(gw::detail::crc_of(body));
  }

  /// A zlib stream that unpacks to `bytes`, then to as many MiB of zeros. One packed MiB is repeated, which is quick.
  static std::string deflated(std::string bytes, int zero_mebibytes = 0) {
    z_stream stream{};
    deflateInit(&stream, Z_DEFAULT_COMPRESSION);
    const auto pack = [&](std::string& part) {
      std::string packed(8192, '\0');
      stream.next_in = reinterpret_cast<Bytef*>(part.data());
      stream.avail_in = part.size();
      stream.next_out = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_out = packed.size();
      deflate(&stream, Z_FULL_FLUSH);
      return packed.substr(0, packed.size() - stream.avail_out);
    };
    std::string whole = pack(bytes);
    uLong checksum = stream.adler;
    std::string zeros(std::size_t{1} << 20, '\0');
    const std::string packed_zeros = zero_mebibytes > 0 ? pack(zeros) : "";
    const uLong of_zeros = adler32(1, reinterpret_cast<Bytef*>(zeros.data()), zeros.size());
    for (int i = 0; i < zero_mebibytes; ++i) {
      whole += packed_zeros;
      checksum = adler32_combine(checksum, of_zeros, std::ssize(zeros));
    }
    deflateEnd(&stream);
    return whole + std::string("\3\0", 2) + word(checksum);  // an empty last block
  }

  struct Png {
    std::uint32_t width = 2;
    std::uint32_t height = 1;
    char bits = 8;
    char color_type = 0;
    char interlacing = 0;
    std::string other_chunks = {};
    std::string data = deflated({0, 10, '\xC8'});  ///< a filter byte, and the grey pixels 10 and 200
  };

  static std::string bytes_of(const Png& png) {
    const std::string header = word(png.width) + word(png.height) + std::string{png.bits, png.color_type, 0, 0};
    return "\x89PNG\r\n\x1A\n" + chunk("IHDR" + header + png.interlacing) + png.other_chunks +
           chunk("IDAT" + png.data) + chunk("IEND");
  }

  [[nodiscard]] Tensor<std::uint8_t> read(const std::string& bytes, const gw::data::ImageOptions& options = {}) const {
    return gw::data::read_image(file_with(bytes), options);
  }

  const std::string picture = bytes_of({});
};

TEST_F(ImageFiles, PixelsAndOrientationArePillows) {
  EXPECT_HOLDS(gw::data::read_image(fixture("edge_422.jpg")).select(1, 0).select(1, 14), {51, 0, 178});
  for (const char* name : {"two_exif_blocks.jpg", "xmp_orientation.jpg"}) {
    const auto image = gw::data::read_image(fixture(name));
    EXPECT_EQ(image.shape(), (Shape{3, 16, 8}));
    EXPECT_HOLDS(image.select(1, 0).select(1, 0), {21, 212, 99});
    EXPECT_EQ(gw::data::read_image(fixture(name), {3, false}).shape(), (Shape{3, 8, 16}));
  }
}

TEST_F(ImageFiles, MasksKeepTheirLabels) {
  for (const char* name : {"mask16.png", "mask_palette.png"}) {
    const Tensor<std::int64_t> labels = gw::data::read_image_as_stored(fixture(name));
    EXPECT_EQ(labels.shape(), (Shape{1, 8, 16}));
    EXPECT_HOLDS(labels[0][7].slice(0, 0, 16, 4), {0, 1, 2, 3});
  }
  EXPECT_HOLDS(gw::data::read_image(fixture("mask16.png"))[2][0].slice(0, 0, 16, 4), {0, 1, 2, 3});
  EXPECT_HOLDS(gw::data::read_image(fixture("mask_palette.png"))[0][0].slice(0, 0, 16, 4), {0, 128, 0, 128});

  const auto deep = file_with(bytes_of({.bits = 16, .data = deflated({0, 0, 3, '\xFF', 1})}), "deep.png");
  EXPECT_FAILS("go up to 65281, which no byte holds: read_image_as_stored", gw::data::read_image(deep));
  EXPECT_HOLDS(gw::data::read_image(deep, {.channels = 1, .allow_loss = true}), {0, 255});
  EXPECT_HOLDS(gw::data::read_image_as_stored<float>(deep), {3, 65281});
  EXPECT_FAILS("wider type", gw::data::read_image_as_stored<std::int16_t>(deep));
  EXPECT_HOLDS(gw::data::read_image_as_stored<std::uint8_t>(file_with(picture)), {10, 200});
  EXPECT_FAILS("several labels one colour",
               read(bytes_of({.color_type = 3, .other_chunks = chunk("PLTE" + std::string(768, '\0'))})));
}

TEST_F(ImageFiles, ABadOneIsNamedWithItsCause) {
  EXPECT_FAILS("file: the file is cut short", read(picture.substr(0, 60)));
  EXPECT_FAILS("checksum is wrong", read(std::string(picture).replace(19, 1, "\1")));
  EXPECT_FAILS("cannot be decoded", read(bytes_of({.height = 2})));
  EXPECT_FAILS("not a JPEG, PNG, WebP or BMP image: it starts with \"<html>\"", read("<html>"));
  EXPECT_FAILS("it is empty", read(""));
  EXPECT_FAILS("channels must lie from 1 to 4", read(picture, {.channels = 5}));
  EXPECT_FAILS("100000 by 100000 pixels are more than the limit, max_pixels",
               gw::data::read_image(fixture("declares_100000.png")));
  for (const char* name : {"photos/cat/a.png", "photos/cat/b.webp", "photos/cat/c.bmp", "photos/cat/d.jfif"}) {
    EXPECT_FAILS("max_pixels = 127", gw::data::read_image(fixture(name), {.max_pixels = 127}));
    EXPECT_EQ(gw::data::read_image(fixture(name), {.max_pixels = 128}).numel(), 3 * 128);
  }
}

TEST_F(ImageFiles, AnotherFormatIsNamed) {
  using namespace std::string_literals;
  EXPECT_FAILS("its format is GIF", read("GIF89a"));
  EXPECT_FAILS("its format is TIFF", read("MM\0*"s));
  EXPECT_FAILS("its format is HEIC", read("\0\0\0\x18"s + "ftypheic"));
  EXPECT_FAILS("its format is AVIF", read("\0\0\0\x1C"s + "ftypmif1\0\0\0\0avif"s));
  EXPECT_FAILS("its format is JPEG XL", read("\xFF\x0A"));
  EXPECT_FAILS("its format is PNM", read("P5\n2 1\n255\nab"));
  EXPECT_FAILS("its format is SVG", read("<?xml version='1.0'?><svg/>"));
}

TEST_F(ImageFiles, WhatAFileOnlyClaimsTakesNoMemory) {
  const auto peak_bytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    return usage.ru_maxrss;
#else
    return usage.ru_maxrss * 1024;
#endif
  };
  const auto before = peak_bytes();
  std::string jpeg = content_of(fixture("declares_11000.jpg"));
  EXPECT_FAILS("cut short", read(jpeg));
  // The padding makes each file long enough to hold its pixels, so that the decoder has to find out.
  const std::string padding(std::size_t{1} << 20, '\0');
  EXPECT_FAILS("cut short", read(jpeg + padding));
  EXPECT_FAILS("cut short", read(jpeg.replace(jpeg.find("\xFF\xC0"), 2, "\xFF\xC2")));  // progressive
  for (const char interlacing : {'\0', '\1'}) {
    const std::string png = bytes_of({11000, 11000, 16, 6, interlacing, {}, deflated({}, 4)});
    EXPECT_FAILS("cut short", read(png));
    EXPECT_FAILS("Not enough image data", read(png + padding));
  }
  EXPECT_FAILS("cut short", read(bytes_of({1U << 27, 1, 16, 6})));
  const std::string sides = gw::detail::little_endian(11000, 4) + gw::detail::little_endian(11000, 4);
  EXPECT_FAILS("cut short", read(content_of(fixture("photos/cat/c.bmp")).replace(18, 8, sides)));
  EXPECT_FAILS("cut short", read(content_of(fixture("photos/cat/b.webp")).replace(26, 4, "\xF8\x2A\xF8\x2A")));

  EXPECT_HOLDS(read(bytes_of({.width = 1, .data = deflated({0, 10}, 768)})), {10, 10, 10});
  const std::string text = std::string(2, '\0') + deflated("a", 768);
  EXPECT_EQ(read(bytes_of({.other_chunks = chunk("zTXtComment" + text)})).numel(), 6);
  EXPECT_FAILS("unpacks to more than", read(bytes_of({.other_chunks = chunk("zTXtXML:com.adobe.xmp" + text)})));
  EXPECT_LT(peak_bytes() - before, 200 << 20);
}

TEST_F(ImageFiles, AFolderIsADataSet) {
  for (const char* name : {"dog/b.PNG", "dog/more/a.jpeg", "cat/z.png", "cat/._z.png", ".git/x.png"})
    (void)file_with(picture, name);
  const Paths texts{file_with("P1 is a cat", "README"), file_with("BMW's cat, on the bonnet", "cat/notes.txt")};
  const gw::data::ImageFolder images(folder);
  EXPECT_EQ(images.classes, (std::vector<std::string>{"cat", "dog"}));
  EXPECT_EQ(images.other_files, texts);
  EXPECT_EQ(images.hidden_files, (Paths{folder / ".git", folder / "cat/._z.png"}));
  gw::data::DataLoader loader(images, {.batch_size = 4});
  const auto [x, y] = *loader.begin();
  EXPECT_EQ(x.shape(), (Shape{3, 3, 1, 2}));
  EXPECT_HOLDS(x[2], {10, 200, 10, 200, 10, 200});
  EXPECT_HOLDS(y, {0, 1, 1});
  EXPECT_FAILS("has no folders", gw::data::ImageFolder(folder / "cat"));
  EXPECT_FAILS("absent\" cannot be read", gw::data::ImageFolder(folder / "absent"));
  (void)file_with("text", "empty/notes.txt");
  EXPECT_FAILS("empty\" has no JPEG", gw::data::ImageFolder(folder));
}

TEST_F(ImageFiles, WorkersReadEveryFormat) {
  const gw::data::ImageFolder photos(fixture("photos"));
  gw::data::DataLoader loader(photos, {.batch_size = 1, .num_workers = 3});
  std::vector<std::int64_t> sums;
  for (const auto& [x, y] : loader) sums.push_back(x.cast<std::int64_t>().sum().item());
  EXPECT_EQ(sums, (std::vector<std::int64_t>{41216, 41361, 41216, 41382, 41361}));
}

TEST_F(ImageFiles, AFolderFindsImagesUnderAnyNameAndBehindLinks) {
  for (const char* name : {"cat/no ending", "cat/a.jpg_large", "cat/b.gif", ".store/c.png"})
    (void)file_with(picture, name);
  std::filesystem::create_directory_symlink(folder / ".store", folder / "cat/linked");
  std::filesystem::create_directory_symlink(folder / ".store", folder / "dog");
  std::filesystem::create_symlink(folder / ".store/c.png", folder / "cat/link");
  const gw::data::ImageFolder images(folder);
  EXPECT_EQ(images.size(), 6);
  EXPECT_EQ(images.other_files, Paths{});

  std::filesystem::create_directory_symlink(folder / "cat", folder / ".store/back");
  EXPECT_FAILS("back\" leads back to", gw::data::ImageFolder(folder));
}

TEST_F(ImageFiles, AFolderLeavesOutNoImageSilently) {
  (void)file_with(picture, "cat/a.png");
  const auto check = [&](const std::filesystem::path& path, const char* cause) {
    EXPECT_FAILS(path.string() + "\" would be left out: " + cause, gw::data::ImageFolder(folder));
    const gw::data::ImageFolder rest(folder, {.skip_unusable = true});
    EXPECT_EQ(rest.size(), 1);
    EXPECT_EQ(rest.other_files, Paths{path});
    std::filesystem::remove(path);
  };
  check(file_with("GIF89a", "cat/deep/down/no ending"), "its format is GIF");
  check(file_with("it has no signature", "cat/b.TGA"), "its format is TGA");
  check(file_with(picture, "stray"), "it is in no class's folder");
  std::filesystem::create_directory_symlink(folder / "unmounted", folder / "dog");
  check(folder / "dog", "it is a broken link");

  (void)file_with("GIF89a", "cat/b.jpg");
  EXPECT_FAILS("b.jpg: its format is GIF", gw::data::ImageFolder(folder).get(1));
}

}  // namespace
