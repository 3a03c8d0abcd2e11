// A folder of images as a data set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/data/dataset.hpp"
#include "gradwell/image/formats.hpp"
#include "gradwell/image/read.hpp"
#include "gradwell/ops/creation/from_values.hpp"

namespace gradwell::data {

/// A data set of image files, with one subfolder of `root` for each class. A class's images may be at any depth and
/// have any name. Classes and images are sorted by name. Each image is read on demand, and any number of threads may
/// read at once.
class ImageFolder {
 public:
  /// One image file and its class.
  struct Sample {
    std::filesystem::path path;  ///< starts with `root`
    std::int64_t label;          ///< an index into `classes`
  };

  /// Lists the images under `root`, without decoding them.
  /// @throws Error if a folder cannot be read, there are no class folders, a class has no image, or links form a cycle.
  ///     Unless `options.skip_unusable` is set, also for a broken link, an image in an unsupported format, or an image
  ///     outside the class folders.
  explicit ImageFolder(const std::filesystem::path& root, const ImageOptions& options = {}) : options_(options) {
    namespace fs = std::filesystem;
    detail::check_image_channels("ImageFolder", options.channels);
    try {
      const Listing top = list(root);
      if (top.folders.empty())
        detail::fail({"ImageFolder: \"", root.string(), "\" has no folders: it needs one for each class"});
      for (const fs::path& file : top.files) {
        if (!format_of(file).empty()) refuse_unless_skipping(file, "it is in no class's folder", "move it into one");
        other_files.push_back(file);
      }
      for (const fs::path& folder : top.folders) add_class(folder, fs::canonical(root));
    } catch (const fs::filesystem_error& error) {
      detail::fail({"ImageFolder: \"", error.path1().string(), "\" cannot be read: ", error.code().message()});
    }
    std::sort(other_files.begin(), other_files.end());
    std::sort(hidden_files.begin(), hidden_files.end());
  }

  /// The number of images.
  [[nodiscard]] std::int64_t size() const { return std::ssize(samples); }

  /// Reads one image with `read_image`.
  /// @return The image as [channels, height, width], and its label as a scalar.
  /// @throws Error if `index` is out of range, or `read_image` fails.
  [[nodiscard]] Example<std::uint8_t, std::int64_t> get(std::int64_t index) const {
    if (index < 0 || index >= size())
      detail::fail({"ImageFolder: index ", index, " is out of range for ", size(), " images"});
    return {read_image(samples[index].path, options_), tensor<std::int64_t>(samples[index].label)};
  }

  std::vector<std::string> classes;                 ///< the names of the class folders, indexed by label
  std::vector<Sample> samples;                      ///< every image, in the order of `get`'s indices
  std::vector<std::filesystem::path> other_files;   ///< files left out: not images, or skipped by `skip_unusable`
  std::vector<std::filesystem::path> hidden_files;  ///< hidden files and folders, which are left out unopened

 private:
  using Paths = std::vector<std::filesystem::path>;

  struct Listing {
    Paths folders;
    Paths files;
  };

  /// Such as the "._photo.jpg" that macOS leaves beside each photograph.
  static bool is_hidden(const std::filesystem::path& path) {
    return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
  }

  /// The name of the file's image format, or "" if it is not an image. A file with a supported extension is not opened,
  /// so that a million photographs are listed quickly. If the extension is wrong, `get` finds out.
  static std::string_view format_of(const std::filesystem::path& file) {
    const std::string_view by_ending = detail::image_format_by_ending(file);
    if (detail::is_readable_format(by_ending) || !std::filesystem::is_regular_file(file)) return by_ending;
    std::ifstream stream(file, std::ios::binary);
    if (!stream) detail::fail_system("ImageFolder: \"" + file.string() + '"', "read");
    std::string head(detail::image_signature_bytes, '\0');
    head.resize(stream.read(head.data(), std::ssize(head)).gcount());
    const std::string_view by_content = detail::image_format(head);
    return by_content.empty() ? by_ending : by_content;
  }

  void refuse_unless_skipping(const std::filesystem::path& file, const std::string& cause, const char* remedy) const {
    if (!options_.skip_unusable)
      detail::fail({"ImageFolder: \"", file.string(), "\" would be left out: ", cause, ": ", remedy,
                    ", or pass .skip_unusable = true"});
  }

  Listing list(const std::filesystem::path& folder) {
    Listing listing;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
      if (is_hidden(entry.path())) {
        hidden_files.push_back(entry.path());
      } else if (entry.is_symlink() && !entry.exists()) {  // its target may have been a whole class
        refuse_unless_skipping(entry.path(), "it is a broken link", "mend it");
        other_files.push_back(entry.path());
      } else {
        (entry.is_directory() ? listing.folders : listing.files).push_back(entry.path());
      }
    }
    std::sort(listing.folders.begin(), listing.folders.end());
    std::sort(listing.files.begin(), listing.files.end());
    return listing;
  }

  /// @param above  The canonical paths of the folders traversed so far, to detect cycles.
  void collect_files(const std::filesystem::path& folder, Paths above, Paths& files) {
    const std::filesystem::path real = std::filesystem::canonical(folder);
    if (std::find(above.begin(), above.end(), real) != above.end())
      detail::fail({"ImageFolder: \"", folder.string(), "\" leads back to \"", real.string(),
                    "\", whose images would repeat without end: remove the link"});
    above.push_back(real);
    const Listing listing = list(folder);
    files.insert(files.end(), listing.files.begin(), listing.files.end());
    for (const std::filesystem::path& inner : listing.folders) collect_files(inner, above, files);
  }

  void add_class(const std::filesystem::path& folder, const std::filesystem::path& real_root) {
    Paths files;
    collect_files(folder, {real_root}, files);
    std::sort(files.begin(), files.end());
    const std::size_t before = samples.size();
    for (const std::filesystem::path& file : files) {
      const std::string_view format = format_of(file);
      if (detail::is_readable_format(format)) {
        samples.push_back({file, std::ssize(classes)});
        continue;
      }
      if (!format.empty()) refuse_unless_skipping(file, detail::unreadable_format(format), "convert it to PNG");
      other_files.push_back(file);
    }
    if (samples.size() == before)
      detail::fail({"ImageFolder: \"", folder.string(), "\" has no JPEG, PNG, WebP or BMP image"});
    classes.push_back(folder.filename().string());
  }

  ImageOptions options_;
};

}  // namespace gradwell::data
